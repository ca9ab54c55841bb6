"""The loops that pieces need, and whether one kernel can have those of several."""

from __future__ import annotations

from dataclasses import replace

from symgraph.graph import Shape, Size
from symgraph.graph.records import record
from symgraph.graph.sizes import product
from symgraph.loops.body import Piece
from symgraph.loops.index import Index, counter

# The lengths of the rows that fit, beside a tally for each element, in a GPU's registers or a
# CPU's cache.
_TALLIED_LENGTHS = range(256, 8192 + 1)
MOST_PRODUCTS = 4  # In one kernel. Each needs shared memory.


@record
class Nest:
    """Loops by their extents. Whole reductions run over `reduced`, and split ones over `split`."""

    extents: Shape
    reduced: frozenset[int] = frozenset()
    split: frozenset[int] = frozenset()
    parts: Size | None = None
    colliding: frozenset[int] | None = None  # Set if it scatters.
    products: int = 0

    @staticmethod
    def of(piece: Piece) -> Nest:
        axes = _looped_axes(piece)
        nest = Nest(tuple(piece.shape[axis] for axis in axes), products=int(piece.multiplies))
        if piece.scattered is not None:
            colliding = (loop for loop, axis in enumerate(axes) if axis < piece.scattered)
            return replace(nest, colliding=frozenset(colliding))
        folded = frozenset(map(axes.index, piece.reduced))
        if piece.parts is None:
            return replace(nest, reduced=folded)
        return replace(nest, split=folded, parts=piece.parts)

    @property
    def is_map(self) -> bool:
        return self == Nest(self.extents)

    @property
    def tallies(self) -> bool:
        """Whether it reduces along its rows, and also across them."""
        return bool(self.reduced and self.split)

    @property
    def tallied_length(self) -> int:
        """That of its rows if it tallies and they are known, else 0."""
        length = product(self.extents[len(self.split) :])
        return length if self.tallies and isinstance(length, int) else 0

    @property
    def _kept(self) -> list[int]:
        return [loop for loop in range(len(self.extents)) if loop not in self.reduced]

    def index_for(self, piece: Piece) -> Index:
        """A piece runs in all the loops, or else once for each row."""
        axes = _looped_axes(piece)
        loops = range(len(axes)) if len(axes) == len(self.extents) else self._kept
        counters = dict(zip(axes, map(counter, loops), strict=True))
        return tuple(counters.get(axis, 0) for axis in range(len(piece.shape)))

    def united(self, other: Nest) -> Nest | None:
        if self.colliding is not None or other.colliding is not None:
            return None
        if products := self.products + other.products:
            are_maps = all(replace(n, products=0) == Nest(self.extents) for n in (self, other))
            return (
                replace(self, products=products) if are_maps and products <= MOST_PRODUCTS else None
            )
        for rows, per_row in ((self, other), (other, self)):
            if rows.reduced and per_row == Nest(tuple(rows.extents[n] for n in rows._kept)):
                return rows
        splitting = self if self.split else other
        both = replace(splitting, reduced=self.reduced or other.reduced)
        for nest in (self, other):
            if (
                nest.extents != both.extents
                or (nest.reduced and nest.reduced != both.reduced)
                or (nest.split and (nest.split, nest.parts) != (both.split, both.parts))
            ):
                return None
        return both if not both.tallies or both._can_tally() else None

    def _can_tally(self) -> bool:
        is_across = self._kept == sorted(self.split) == list(range(len(self.split)))
        return is_across and self.tallied_length in _TALLIED_LENGTHS


def _looped_axes(piece: Piece) -> list[int]:
    """An axis of size 1 needs no loop."""
    return [axis for axis, size in enumerate(piece.shape) if size != 1]
