"""A kernel in the making: pieces that share one nest of loops."""

from collections.abc import Container, Sequence
from contextlib import suppress
from typing import Protocol

from symgraph.compiler.lower import memory_of
from symgraph.compiler.nest import Nest
from symgraph.graph import Constant, Node, Origin, Size, Variable
from symgraph.loops.body import Body, Piece
from symgraph.loops.index import Index, ravel
from symgraph.loops.instructions import Buffer, Entry, Fold, Load, Ref, Require, Store, Tally
from symgraph.loops.kernel import Kernel
from symgraph.ops.loop import Step
from symgraph.ops.lowering import Inlined


class Storage(Protocol):
    """Where the values of a graph's variables are."""

    @property
    def inlined(self) -> Container[Variable]: ...

    @property
    def assembled(self) -> Container[Variable]:
        """Those that several pieces write."""

    def buffer_of(self, variable: Variable) -> Buffer: ...

    def position_of(self, step: Variable) -> Size: ...


class _ConflictError(Exception):
    """A piece needs an element that another iteration of the group's loops writes."""


class Group(Body):
    def __init__(self, nest: Nest, storage: Storage) -> None:
        super().__init__()
        self.nest = nest
        self.pieces: list[Piece] = []
        self._storage = storage
        self._origins: list[Origin] = []

    @property
    def can_fault(self) -> bool:
        return any(isinstance(effect, Require) for effect in self.effects)

    @property
    def fold_count(self) -> int:
        return sum(isinstance(instruction, Fold) for instruction in self.numbers)

    @property
    def splits(self) -> int:
        return sum(piece.parts is not None for piece in self.pieces)

    def extended(self, nest: Nest, pieces: Sequence[Piece]) -> "Group | None":
        """The group with more pieces, if they need only what their own iteration computes."""
        if (nest.extents, nest.tallies) != (self.nest.extents, self.nest.tallies):
            return Group(nest, self._storage).extended(nest, [*self.pieces, *pieces])
        before = self.nest, len(self.pieces), len(self._origins)
        self.nest = nest
        with suppress(_ConflictError), self.attempt():
            for piece in pieces:
                self.pieces.append(piece)
                piece.emit(self, nest.index_for(piece))
            return self
        self.nest = before[0]
        del self.pieces[before[1] :], self._origins[before[2] :]
        return None

    def read(self, variable: Variable, index: Index) -> Ref:
        if variable.type.size == 0:
            return self.literal(0, variable.dtype)
        if isinstance(variable, Constant) and variable.value.size == 1:
            return self.literal(variable.value, variable.dtype)
        if isinstance(variable, Step):
            return self.position(self._storage.position_of(variable))
        if variable in self._storage.inlined:
            assert variable.node and isinstance(variable.node.op, Inlined)
            self._origins.append(variable.origin)
            return variable.node.op.element(self, variable.node, index)
        buffer, offset = self._storage.buffer_of(variable), ravel(index, variable.type.shape)
        for store in self.effects:
            if isinstance(store, Store) and store.buffer is buffer:
                if store.offset != offset or variable in self._storage.assembled:
                    raise _ConflictError
                return store.value
        return self.add(Load(variable.dtype, buffer, offset, self.guards))

    def entry(self, product: Node, index: Index) -> Ref:
        factors = tuple(self._storage.buffer_of(memory_of(x)) for x in product.inputs)
        if any(isinstance(store, Store) and store.buffer in factors for store in self.effects):
            raise _ConflictError
        return self.add(Entry(product.outputs[0].dtype, product, factors, *index))

    def write(
        self, variable: Variable, index: Index, value: Ref, combiner: str | None = None
    ) -> None:
        self._store(Store, variable, index, value, combiner)

    def write_total(self, variable: Variable, index: Index, value: Ref, combiner: str) -> None:
        piece = self.pieces[-1]
        if self.nest.tallies and piece.parts is not None:
            self._store(Tally, variable, index, value, combiner)
        elif piece.reduced:
            self.write(variable, index, self.add(Fold(variable.dtype, combiner, value)))
        else:
            self.write(variable, index, value)

    def _store(
        self, kind: type[Store], variable: Variable, index: Index, value: Ref, combiner: str | None
    ) -> None:
        offset = ravel(index, variable.type.shape)
        self._origins.append(variable.origin)
        self.effects.append(kind(self._storage.buffer_of(variable), offset, value, combiner))

    def kernel(self) -> Kernel:
        nest = self.nest
        return Kernel(
            dict(enumerate(nest.extents)),
            tuple(self.numbers),
            tuple(self.effects),
            nest.reduced or nest.split,
            nest.parts,
            nest.colliding or frozenset(),
            origins=tuple(dict.fromkeys(self._origins)),
        )
