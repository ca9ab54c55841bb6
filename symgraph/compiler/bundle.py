"""Gives neighbouring maps that do not depend on each other one launch on a GPU.

All of an optimizer's updates thus make one, as do small preparations such as transposed filters.
"""

from collections.abc import Sequence

from symgraph.compiler.program import Program, Step
from symgraph.graph.sizes import product
from symgraph.loops.kernel import Bundle, Kernel

_MOST_KERNELS, _MOST_BUFFERS = 64, 256  # A kernel's parameters take at most 4 KB.
_LARGEST = 1 << 20  # Elements. A larger map gains nothing, and may lose registers to the others.


def bundle_maps(program: Program) -> Program:
    return program.with_steps(_with_bundles)


def _with_bundles(given: Sequence[Step]) -> list[Step]:
    steps: list[Step] = []
    for step in given:
        if steps and (bundle := _bundled(steps[-1], step)):
            steps[-1] = bundle
        else:
            steps.append(step)
    return steps


def _bundled(earlier: Step, later: Step) -> Bundle | None:
    members = earlier.kernels if isinstance(earlier, Bundle) else _as_member(earlier)
    if not members or not (new := _as_member(later)) or new[0].is_commit != members[0].is_commit:
        return None
    reads, writes = set(earlier.reads), set(earlier.writes)
    is_independent = writes.isdisjoint(later.reads) and (reads | writes).isdisjoint(later.writes)
    has_room = len(members) < _MOST_KERNELS and (
        len({*reads, *writes, *later.reads, *later.writes}) <= _MOST_BUFFERS
    )
    return Bundle((*members, *new)) if is_independent and has_room else None


def _as_member(step: Step) -> tuple[Kernel, ...]:
    if not isinstance(step, Kernel) or not step.is_map:
        return ()
    count = product(step.axes.values())
    return (step,) if step.is_commit or (isinstance(count, int) and count <= _LARGEST) else ()
