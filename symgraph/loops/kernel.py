"""A kernel: one nest of loops, and the statements in it."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property, partial

from symgraph.graph import Origin, sizes
from symgraph.graph.memo import remembered
from symgraph.graph.records import record
from symgraph.graph.sizes import Shape, Size, Substitution
from symgraph.loops.index import Counter, counter, ravel
from symgraph.loops.instructions import (
    Buffer,
    Effect,
    Entry,
    Fold,
    Instruction,
    Load,
    Ref,
    Require,
    Statement,
    Store,
    Tally,
)


@record
class Kernel:
    """Runs `effects` for each index of `axes`; instructions that they do not need are dead.

    With no `reduced` axes this is a map. Otherwise each index of the other axes is a row, and
    `Fold`s run over it. With `parts`, each row is folded in so many shares; or in a kernel that
    `tallies`, the rows are whole, and dealt out to so many parts. `colliding` are axes along which
    stores may hit the same place.
    """

    axes: dict[int, Size]  # The extent of each counter, outermost first.
    instructions: tuple[Instruction, ...]
    effects: tuple[Effect, ...]
    reduced: frozenset[int] = frozenset()
    parts: Size | None = None
    colliding: frozenset[int] = frozenset()
    is_commit: bool = False  # It writes shared storage, so it does nothing after a fault.
    only_if: Size = 0  # It is left out of the plans in which this is negative.
    origins: tuple[Origin, ...] = ()  # The user's operations that it computes, for profiles.

    @property
    def tallies(self) -> bool:
        return any(isinstance(effect, Tally) for effect in self.effects)

    @property
    def kept(self) -> list[int]:
        return [axis for axis in self.axes if axis not in self.reduced]

    @property
    def is_column(self) -> bool:
        """Whether neighbours in memory belong to different rows."""
        return bool(self.reduced) and list(self.axes)[-1] not in self.reduced

    @property
    def is_row(self) -> bool:
        return bool(self.reduced) and not self.is_column

    @property
    def row_length(self) -> Size:
        return sizes.product(self.extents(self.reduced))

    @property
    def place_in_row(self) -> Size:
        along = [counter(axis) for axis in self.axes if axis in self.reduced]
        return ravel(along, self.extents(self.reduced))

    def is_transposed(self, axis: int, inner: int) -> bool:
        """Whether some access is dense along `axis`, and jumps along `inner`."""
        dense = (access for access in self.accesses if access.is_dense(axis))
        return any(Counter(inner) in sizes.symbols(access.offset) for access in dense)

    def extents(self, axes: Iterable[int]) -> Shape:
        return tuple(self.axes[axis] for axis in self.axes if axis in axes)

    def needed_by(self, statements: Iterable[Statement]) -> list[Ref]:
        needed = {ref for statement in statements for ref in statement.operands}
        for ref in reversed(range(len(self.instructions))):
            if ref in needed:
                needed.update(self.instructions[ref].operands)
        return sorted(needed)

    @cached_property
    def live(self) -> dict[Ref, Instruction]:
        return {ref: self.instructions[ref] for ref in self.needed_by(self.effects)}

    @property
    def statements(self) -> list[Statement]:
        return [*self.live.values(), *self.effects]

    @property
    def products(self) -> list[Entry]:
        """One entry of each of the kernel's matrix products."""
        return list({i.node: i for i in self.live.values() if isinstance(i, Entry)}.values())

    @property
    def is_map(self) -> bool:
        return not self.reduced and not self.colliding and not self.products

    @property
    def folds(self) -> list[Fold]:
        return [statement for statement in self.statements if isinstance(statement, Fold)]

    @property
    def loads(self) -> list[Load]:
        return [statement for statement in self.statements if isinstance(statement, Load)]

    @property
    def stores(self) -> list[Store]:
        return [effect for effect in self.effects if isinstance(effect, Store)]

    @cached_property
    def reads(self) -> list[Buffer]:
        factors = (factor for entry in self.products for factor in entry.factors)
        return list(dict.fromkeys([*factors, *(load.buffer for load in self.loads)]))

    @cached_property
    def writes(self) -> list[Buffer]:
        return list(dict.fromkeys(store.buffer for store in self.stores))

    @property
    def can_fault(self) -> bool:
        return any(isinstance(effect, Require) for effect in self.effects)

    @property
    def accesses(self) -> list[Load | Store]:
        return [*self.loads, *self.stores]

    def is_per_element(self, statement: Statement) -> bool:
        """Whether the statement's own indices change along a row."""
        symbols = sizes.symbols(*statement.indices)
        return any(Counter(axis) in symbols for axis in self.reduced)

    def collapsed(self) -> Kernel:
        """The same kernel with neighbouring axes joined wherever all indices allow it."""
        kernel = self
        axes = list(self.axes)
        for outer, inner in zip(axes, axes[1:], strict=False):  # noqa: RUF007
            roles = [(axis in self.reduced, axis in self.colliding) for axis in (outer, inner)]
            if roles[0] == roles[1]:
                kernel = kernel._joined(outer, inner) or kernel
        return kernel

    def _joined(self, outer: int, inner: int) -> Kernel | None:
        indices = {index for statement in self.statements for index in statement.indices}
        if not all(_allows_joining(index, outer, inner, self.axes[inner]) for index in indices):
            return None
        join = partial(_without_axis, outer)
        axes = {**self.axes, inner: self.axes[outer] * self.axes[inner]}
        del axes[outer]
        return replace(
            self,
            axes=axes,
            instructions=tuple(instruction.reindexed(join) for instruction in self.instructions),
            effects=tuple(effect.reindexed(join) for effect in self.effects),
            reduced=self.reduced - {outer},
            colliding=self.colliding - {outer},
        )


@remembered
def _without_axis(axis: int, index: Size) -> Size:
    return Substitution({Counter(axis): 0})(index)


@remembered
def _allows_joining(index: Size, outer: int, inner: int, inner_extent: Size) -> bool:
    split = Substitution({Counter(inner): counter(outer) * inner_extent + counter(inner)})
    return split(_without_axis(outer, index)) == index


@record
class Bundle:
    """Maps that do not depend on each other, for one launch."""

    kernels: tuple[Kernel, ...]

    @property
    def reads(self) -> list[Buffer]:
        return list(dict.fromkeys(buffer for kernel in self.kernels for buffer in kernel.reads))

    @property
    def writes(self) -> list[Buffer]:
        return list(dict.fromkeys(buffer for kernel in self.kernels for buffer in kernel.writes))

    @property
    def origins(self) -> tuple[Origin, ...]:
        return tuple(dict.fromkeys(origin for kernel in self.kernels for origin in kernel.origins))

    @property
    def can_fault(self) -> bool:
        return any(kernel.can_fault for kernel in self.kernels)

    @property
    def is_commit(self) -> bool:
        return self.kernels[0].is_commit
