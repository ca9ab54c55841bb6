"""A function as steps over buffers: what fusion produces and code generation prints."""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from symgraph.compiler.function_graph import FunctionGraph
from symgraph.graph import Node, Origin, Shape, Size, sizes
from symgraph.graph.records import record
from symgraph.graph.sizes import Atom
from symgraph.loops.instructions import Buffer
from symgraph.loops.kernel import Bundle, Kernel
from symgraph.ops.exchange import Meeting


@record
class Operand:
    """A buffer under some shape, or a part of it that begins `offset` elements in."""

    buffer: Buffer
    shape: Shape
    offset: Size = 0


@record
class OpCall:
    """A node whose op is written in section files."""

    node: Node
    inputs: Sequence[Operand]
    outputs: Sequence[Operand]

    @property
    def reads(self) -> list[Buffer]:
        return [operand.buffer for operand in self.inputs]

    @property
    def writes(self) -> list[Buffer]:
        return [operand.buffer for operand in self.outputs]

    @property
    def origins(self) -> tuple[Origin, ...]:
        return (self.node.origin,)

    can_fault, is_commit = True, False


@record
class Repeat:
    """Runs `body` for each position below `length`, or below the int64 in `limit`.

    Each of `carries` is a buffer and its spare, which trade places after each run. If that leaves
    them crossed in the end, `settling` copies the spares. With `stops`, it ends as soon as the
    first carry is false.
    """

    body: Sequence[Step]
    settling: Sequence[Step]
    length: Size
    reverse: bool
    limit: Buffer | None
    stops: bool
    carries: Sequence[tuple[Buffer, Buffer]]
    stacks: Sequence[Buffer]
    origin: Origin

    is_commit = False

    @cached_property
    def reads(self) -> list[Buffer]:
        """What it needs from earlier steps."""
        limit, own = [self.limit] if self.limit else [], set(self.writes)
        outer = [buffer for step in self.body for buffer in step.reads if buffer not in own]
        return list(dict.fromkeys([*limit, *outer, *(c for c, _ in self.carries), *self.stacks]))

    @cached_property
    def writes(self) -> list[Buffer]:
        written = (buffer for step in self.body for buffer in step.writes)
        carries = (buffer for pair in self.carries for buffer in pair)
        return list(dict.fromkeys([*carries, *self.stacks, *written]))

    @property
    def origins(self) -> tuple[Origin, ...]:
        return tuple(dict.fromkeys([self.origin, *(o for s in self.body for o in s.origins)]))

    @property
    def can_fault(self) -> bool:
        return any(step.can_fault for step in self.body)


Step = Kernel | Bundle | OpCall | Repeat


def flattened(steps: Iterable[Step]) -> Iterator[Step]:
    """The steps in the order of a module's table, where those of a loop follow it."""
    for step in steps:
        yield step
        if isinstance(step, Repeat):
            yield from flattened([*step.body, *step.settling])


def meeting_of(step: Step) -> int:
    """The number of a step that all ranks take together, and 0 for any other."""
    op = step.node.op if isinstance(step, OpCall) else None
    return op.number if isinstance(op, Meeting) else 0


class Place(enum.Enum):
    """Where a buffer lives. The values are those of `sg::Place`."""

    ARGUMENT, STATE, CONSTANT, RESULT, ARENA = range(5)


@record
class Placement:
    """`index` counts within the place; for a constant it is a byte offset."""

    place: Place
    index: int = 0
    stage: int = 0
    first_step: int = 0
    last_step: int = 0


@dataclass(frozen=True)
class Program:
    """Stages run in order. Between two, the host reads back sizes that the next depends on."""

    graph: FunctionGraph
    stages: Sequence[Sequence[Step]]
    arguments: Sequence[Buffer]
    state: Sequence[Buffer]
    constants: dict[Buffer, np.ndarray]
    results: Sequence[Operand]
    updates: dict[Buffer, Buffer]  # For a buffer of state, the buffer with its new value.
    measured: dict[Atom, Buffer]
    known_from: dict[Atom, int]  # The first stage that knows each measured size.
    placements: dict[Buffer, Placement] = field(default_factory=dict)

    @property
    def steps(self) -> list[Step]:
        return [step for stage in self.stages for step in stage]

    def with_steps(self, change: Callable[[Sequence[Step]], Sequence[Step]]) -> Program:
        """The program with `change` applied to each stage, and to the body of each loop."""

        def changed(steps: Sequence[Step]) -> Sequence[Step]:
            return change(
                [
                    replace(step, body=changed(step.body), settling=change(step.settling))
                    if isinstance(step, Repeat)
                    else step
                    for step in steps
                ]
            )

        return replace(self, stages=[changed(stage) for stage in self.stages])

    def stage_of(self, *needed: Size) -> int:
        return max((self.known_from.get(atom, 0) for atom in sizes.symbols(*needed)), default=0)
