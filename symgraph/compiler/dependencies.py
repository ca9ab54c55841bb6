"""Says which steps must wait for which. A GPU runs the others side by side."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from symgraph.compiler.program import OpCall, Step, flattened, meeting_of
from symgraph.loops.instructions import Buffer
from symgraph.ops.c_op import COp
from symgraph.ops.exchange import Agree


def dependencies(steps: Sequence[Step], only_for_data: bool = False) -> list[list[int]]:
    """For each step, the earlier ones that it waits for, less those that the others imply.

    A plan adds to these where buffers share memory in its arena.
    """
    ancestors: list[int] = []  # A bit for each.
    direct: list[list[int]] = []
    for needed in _conflicts(steps, only_for_data):
        direct.append([])
        implied = 0
        while remaining := needed & ~implied:
            direct[-1].append(number := remaining.bit_length() - 1)
            implied |= ancestors[number] | 1 << number
        ancestors.append(implied)
    return direct


def flat_dependencies(steps: Sequence[Step]) -> list[list[int]]:
    """The same for the flattened steps. Those of a loop run one after another."""
    found: list[list[int]] = []
    ends: list[int] = []
    for step, awaited in zip(steps, dependencies(steps), strict=True):
        found.append([ends[earlier] for earlier in awaited])
        for _ in list(flattened([step]))[1:]:
            found.append([len(found) - 1])
        ends.append(len(found) - 1)
    return found


def _conflicts(steps: Sequence[Step], only_for_data: bool) -> Iterator[int]:
    """For each step, a bit for each earlier one that it must follow."""
    writer: dict[Buffer, int] = {}
    readers: dict[Buffer, list[int]] = defaultdict(list)  # Since the last write.
    faulting = 0
    last_in: dict[str, int] = {}  # For each lane.
    for number, step in enumerate(steps):
        reads, writes = step.reads, step.writes
        needed = {writer[buffer] for buffer in (*reads, *writes) if buffer in writer}
        for buffer in writes:
            needed.update(readers.pop(buffer, ()))
            writer[buffer] = number
        for buffer in reads:
            readers[buffer].append(number)

        if not only_for_data and (lane := _lane(step)):
            needed.update([last_in[lane]] if lane in last_in else [])
            last_in[lane] = number
        reads_faults = step.is_commit or meeting_of(step) == Agree.number
        yield sum(1 << earlier for earlier in needed) | (faulting if reads_faults else 0)
        faulting |= step.can_fault << number


def _lane(step: Step) -> str | None:
    """The steps in one lane keep their order."""
    if meeting_of(step):
        return "ranks"
    ops = [inner.node.op for inner in flattened([step]) if isinstance(inner, OpCall)]
    return "exclusive" if any(isinstance(op, COp) and not op.concurrent for op in ops) else None
