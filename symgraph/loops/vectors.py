"""Joins loads and stores of adjacent elements into accesses of up to 16 bytes.

Every buffer starts at a multiple of 16 bytes, so an offset alone shows whether one is aligned.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

from symgraph.graph import sizes
from symgraph.loops.index import without_constant
from symgraph.loops.instructions import Effect, Element, Instruction, Load, Ref, Store
from symgraph.loops.kernel import Kernel
from symgraph.loops.unroll import Copy

VECTOR_BYTES = 16
Access = TypeVar("Access", Load, Store)


def with_vectors(kernel: Kernel) -> Kernel:
    places = {
        load: (run, n) for run in _runs(_evenly_guarded(kernel.loads)) for n, load in enumerate(run)
    }
    numbers: dict[Instruction, Ref] = {}
    copy = Copy({})
    for ref, instruction in kernel.live.items():
        if isinstance(instruction, Load) and instruction in places:
            run, position = places[instruction]
            vector = numbers.setdefault(replace(copy.of(run[0]), width=len(run)), len(numbers))
            new: Instruction = Element(instruction.dtype, vector, position)
        else:
            new = copy.of(instruction)
        copy.define(ref, numbers.setdefault(new, len(numbers)))

    runs = list(_runs(store for store in kernel.stores if store.combiner is None))
    joined = {store for run in runs for store in run}
    effects: list[Effect] = [effect for effect in kernel.effects if effect not in joined]
    effects += [run[0].with_values([store.value for store in run]) for run in runs]
    return replace(kernel, instructions=tuple(numbers), effects=tuple(map(copy.of, effects)))


def _evenly_guarded(loads: Sequence[Load]) -> list[Load]:
    """All but those from one base whose guards change within an aligned vector.

    Once a vector shows it the alignment, NVIDIA's assembler widens the neighbours' loads past their
    guards. That does no harm, but a memory checker rightly reports it at the end of a buffer.
    """
    taken: dict[tuple[Hashable, int], dict[Hashable, set[int]]] = defaultdict(dict)
    bases = [(load.buffer, without_constant(load.offset)[0]) for load in loads]
    for load, base in zip(loads, bases, strict=True):
        vector, position = divmod(without_constant(load.offset)[1], _widest(load))
        taken[base, vector].setdefault(frozenset(load.guards), set()).add(position)
    uneven = {
        base for (base, _), found in taken.items() if len(set(map(frozenset, found.values()))) > 1
    }
    return [load for load, base in zip(loads, bases, strict=True) if base not in uneven]


def _widest(access: Load | Store) -> int:
    """The longest vector for which the symbolic part of the offset is aligned."""
    base, width = without_constant(access.offset)[0], VECTOR_BYTES // access.buffer.dtype.itemsize
    while base != 0 and sizes.divide_exactly(base, width) is None:
        width //= 2
    return width


def _runs(accesses: Iterable[Access]) -> Iterator[list[Access]]:
    """Aligned runs of adjacent elements under the same guards, the longest first."""
    neighbours: dict[Hashable, dict[int, Access]] = defaultdict(dict)
    for access in accesses:
        base, constant = without_constant(access.offset)
        neighbours[access.buffer, base, frozenset(access.guards)][constant] = access
    for found in neighbours.values():
        width = _widest(next(iter(found.values())))
        while width > 1 and len(found) > 1:
            for start in [start for start in found if start % width == 0]:
                if all(start + n in found for n in range(width)):
                    yield [found.pop(start + n) for n in range(width)]
            width //= 2
