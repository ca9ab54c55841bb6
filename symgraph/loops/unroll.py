"""Reshapes a kernel's loops, so that one iteration does the work of several.

The copies share what they have in common, and their indices simplify: a window that slides along
an unrolled axis loads each cell once, and `(2 * i + 1) // 2` is just `i`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import reduce
from typing import TypeVar

import numpy as np

from symgraph.graph import dtypes, sizes
from symgraph.graph.sizes import Atom, Expr, Size, Substitution
from symgraph.loops.index import Counter, Loaded, counter, unravel
from symgraph.loops.instructions import (
    Compute,
    Effect,
    Fold,
    Holds,
    Instruction,
    Literal,
    Load,
    Ref,
    Statement,
)
from symgraph.loops.kernel import Kernel
from symgraph.loops.ranges import NEVER, Ranges

S = TypeVar("S", bound=Statement)


class Copy:
    """Carries a kernel's statements over to another kernel, with counters replaced."""

    def __init__(self, positions: Mapping[Atom, Size], guards: tuple[Size, ...] = ()) -> None:
        self.guards = guards  # Where this copy lies inside the old loops.
        self.refs: dict[Ref, Ref] = {}
        self._substitution = Substitution(positions)

    def define(self, old: Ref, new: Ref) -> None:
        self.refs[old] = new
        self._substitution.define(Loaded(old), Expr.of(Loaded(new)))

    def of(self, statement: S) -> S:
        if statement.values:
            statement = statement.with_values([self.refs[ref] for ref in statement.values])
        return statement.reindexed(self._substitution)


class _Rewriter:
    """Builds a kernel over `axes` from copies of an old one. Equal statements are kept once."""

    def __init__(self, kernel: Kernel, axes: dict[int, Size], copies: Sequence[Copy]) -> None:
        self._kernel, self._axes, self._copies = kernel, axes, copies
        self._ranges = Ranges(axes)
        self._numbers: dict[Instruction, Ref] = {}

    def kernel(self, unrolled: int | None = None) -> Kernel:
        varying: set[Ref] = set()

        def varies(statement: Statement) -> bool:
            is_own = unrolled is not None and Counter(unrolled) in sizes.symbols(*statement.indices)
            return is_own or not varying.isdisjoint(statement.operands)

        for ref, instruction in self._kernel.live.items():
            if isinstance(instruction, Fold) and unrolled in self._kernel.reduced:
                new = [self._joint_fold(instruction)] * len(self._copies)
            elif varies(instruction):
                varying.add(ref)
                new = [self._add(copy.of(instruction), copy.guards) for copy in self._copies]
            else:
                new = [self._add(self._copies[0].of(instruction))] * len(self._copies)
            for copy, found in zip(self._copies, new, strict=True):
                copy.define(ref, found)

        effects: list[Effect] = []
        for effect in self._kernel.effects:
            for copy in self._copies if varies(effect) else self._copies[:1]:
                moved = copy.of(effect)
                inside = copy.guards if varies(effect) else ()
                if (guards := self._ranges.simplified((*moved.guards, *inside))) != NEVER:
                    effects.append(replace(moved, guards=guards))
        return replace(
            self._kernel,
            axes=self._axes,
            instructions=tuple(self._numbers),
            effects=tuple(effects),
            reduced=self._kernel.reduced & self._axes.keys(),
        )

    def _add(self, instruction: Instruction, inside: tuple[Size, ...] = ()) -> Ref:
        if isinstance(instruction, (Load, Holds)) and (instruction.guards or inside):
            guards = self._ranges.simplified((*instruction.guards, *inside))
            zero = Literal(instruction.dtype, np.zeros((), instruction.dtype).tobytes())
            instruction = zero if guards == NEVER else replace(instruction, guards=guards)
        return self._numbers.setdefault(instruction, len(self._numbers))

    def _joint_fold(self, fold: Fold) -> Ref:
        """The fold of what the copies give together."""
        combiner = f"{fold.combiner}<{{T}}>"

        def term(copy: Copy) -> Ref:
            if not self._ranges.simplified(copy.guards):
                return copy.refs[fold.value]
            inside = self._add(Holds(dtypes.BOOL, copy.guards))
            code = f"{{0}} ? {{1}} : {combiner}::identity()"
            return self._add(Compute(fold.dtype, code, (inside, copy.refs[fold.value])))

        def combined(a: Ref, b: Ref) -> Ref:
            return self._add(Compute(fold.dtype, f"{combiner}::combine({{0}}, {{1}})", (a, b)))

        return self._add(replace(fold, value=reduce(combined, map(term, self._copies))))


def pruned(kernel: Kernel) -> Kernel:
    """The kernel without the guards that its extents decide."""
    return _Rewriter(kernel, kernel.axes, [Copy({})]).kernel()


def unrolled(kernel: Kernel, axis: int, count: int) -> Kernel:
    """Each iteration takes `count` neighbours along `axis`."""
    extent = sizes.ceil_divide(kernel.axes[axis], count)
    return _with_copies(kernel, axis, extent, [counter(axis) * count + n for n in range(count)])


def strided(kernel: Kernel, axis: int, count: int, spacing: Size | None = None) -> Kernel:
    """Each iteration takes `count` positions `spacing` apart, so neighbours stay neighbours."""
    extent = sizes.ceil_divide(kernel.axes[axis], count) if spacing is None else spacing
    return _with_copies(kernel, axis, extent, [counter(axis) + extent * n for n in range(count)])


def _with_copies(kernel: Kernel, axis: int, extent: Size, positions: list[Size]) -> Kernel:
    old = kernel.axes[axis]
    if extent == old:
        return kernel
    is_exact = extent * len(positions) == old
    copies = [Copy({Counter(axis): p}, () if is_exact else (old - 1 - p,)) for p in positions]
    return _Rewriter(kernel, {**kernel.axes, axis: extent}, copies).kernel(axis)


def with_one_reduced_axis(kernel: Kernel) -> Kernel:
    """The same kernel, with one counter along each row."""
    *outer, last = (axis for axis in kernel.axes if axis in kernel.reduced)
    if not outer:
        return kernel
    extents = kernel.extents(kernel.reduced)
    positions = zip((*outer, last), unravel(counter(last), extents), strict=True)
    axes = {axis: extent for axis, extent in kernel.axes.items() if axis not in outer}
    copy = Copy({Counter(axis): position for axis, position in positions})
    return _Rewriter(kernel, {**axes, last: sizes.product(extents)}, [copy]).kernel()


def written_out(kernel: Kernel) -> Kernel:
    """A map with one iteration for each row of a kernel whose rows have a known length."""
    kernel = with_one_reduced_axis(kernel)
    [axis], [length] = kernel.reduced, kernel.extents(kernel.reduced)
    assert isinstance(length, int)
    copies = [Copy({Counter(axis): position}) for position in range(length)]
    rows = _Rewriter(kernel, {a: kernel.axes[a] for a in kernel.kept}, copies).kernel(axis)

    def without_fold(item: Instruction) -> Instruction:
        if not isinstance(item, Fold):
            return item
        combiner = f"{item.combiner}<{{T}}>"
        return Compute(
            item.dtype, f"{combiner}::combine({combiner}::identity(), {{0}})", item.values
        )

    return replace(rows, instructions=tuple(map(without_fold, rows.instructions)))
