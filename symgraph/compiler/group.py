"""A kernel in the making: pieces that share one nest of loops."""

from collections.abc import Callable, Mapping
from contextlib import suppress

from symgraph.graph import Constant, Origin, Shape, Size, Variable
from symgraph.loops.body import Body, Piece
from symgraph.loops.index import Index, counter, ravel
from symgraph.loops.instructions import Buffer, Load, Ref, Store
from symgraph.loops.kernel import Kernel
from symgraph.ops.lowering import Inlined

# Compilers slow down on longer bodies, and a GPU kernel takes a limited number of parameters.
_MOST_INSTRUCTIONS = 400


class _ConflictError(Exception):
    """A piece needs an element that another iteration of the group's loops writes."""


def _loops(piece: Piece) -> tuple[Shape, list[int]]:
    """The extents of the piece's loops, and for each the axis of its shape. Size 1 needs none."""
    axes = [axis for axis, size in enumerate(piece.shape) if size != 1]
    return tuple(piece.shape[axis] for axis in axes), axes


class Group(Body):
    def __init__(
        self,
        first: Piece,
        inlined: Mapping[Variable, object],
        buffer_of: Callable[[Variable], Buffer],
    ) -> None:
        super().__init__()
        self._inlined = inlined
        self._buffer_of = buffer_of
        self._extents, axes = _loops(first)
        self._reduced: frozenset[int] = frozenset()
        self._parts: Size | None = None
        self._scatters = first.scattered is not None
        self._colliding = frozenset(n for n, a in enumerate(axes) if a < (first.scattered or 0))
        self._partly_written: set[Buffer] = set()
        self._origins: list[Origin] = []
        self._emit(first, list(range(len(axes))))

    def admit(self, piece: Piece) -> bool:
        """Add the piece if it fits the loops and needs only what its own iteration computes."""
        loops, known = self._loops_for(piece), len(self._origins)
        if loops is not None and len(self.numbers) < _MOST_INSTRUCTIONS:
            with suppress(_ConflictError), self.attempt():
                self._emit(piece, loops)
                return True
        del self._origins[known:]
        return False

    def mark_partly_written(self, buffer: Buffer) -> None:
        self._partly_written.add(buffer)

    def _loops_for(self, piece: Piece) -> list[int] | None:
        extents, axes = _loops(piece)
        everything = list(range(len(self._extents)))
        if self._scatters or piece.scattered is not None:
            return None
        if piece.reduced:
            reduces = frozenset(map(axes.index, piece.reduced)), piece.parts
            agrees = not self._reduced or reduces == (self._reduced, self._parts)
            return everything if agrees and extents == self._extents else None
        if extents == self._extents:
            return everything
        kept = [loop for loop in everything if loop not in self._reduced]
        is_per_row = self._parts is None and extents == tuple(self._extents[loop] for loop in kept)
        return kept if is_per_row else None

    def _emit(self, piece: Piece, loops: list[int]) -> None:
        counters = dict(zip(_loops(piece)[1], loops, strict=True))
        index = [counter(counters[a]) if a in counters else 0 for a in range(len(piece.shape))]
        piece.emit(self, tuple(index))
        if piece.reduced:
            self._reduced = frozenset(counters[axis] for axis in piece.reduced)
            self._parts = piece.parts

    def read(self, variable: Variable, index: Index) -> Ref:
        if variable.type.size == 0:
            return self.literal(0, variable.dtype)
        if isinstance(variable, Constant) and variable.value.size == 1:
            return self.literal(variable.value, variable.dtype)
        if variable in self._inlined:
            assert variable.node and isinstance(variable.node.op, Inlined)
            self._origins.append(variable.origin)
            return variable.node.op.element(self, variable.node, index)
        buffer, offset = self._buffer_of(variable), ravel(index, variable.type.shape)
        for store in self.effects:
            if isinstance(store, Store) and store.buffer is buffer:
                if store.offset != offset or buffer in self._partly_written:
                    raise _ConflictError
                return store.value
        return self.add(Load(variable.dtype, buffer, offset, self.guards))

    def write(
        self, variable: Variable, index: Index, value: Ref, combiner: str | None = None
    ) -> None:
        offset = ravel(index, variable.type.shape)
        self._origins.append(variable.origin)
        self.effects.append(Store(self._buffer_of(variable), offset, value, combiner))

    def kernel(self) -> Kernel:
        return Kernel(
            dict(enumerate(self._extents)),
            tuple(self.numbers),
            tuple(self.effects),
            self._reduced,
            self._parts,
            self._colliding,
            origins=tuple(dict.fromkeys(self._origins)),
        )
