"""What the body of a loop is made of. Instructions refer to earlier ones by their number."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from symgraph.graph import Node, Origin, sizes
from symgraph.graph.records import record
from symgraph.graph.sizes import Shape, Size
from symgraph.loops.index import Counter, Loaded, counter

Ref = int  # The number of an instruction in its body.


@dataclass(eq=False)
class Buffer:
    """Dense memory. Where it lives is decided after scheduling."""

    dtype: np.dtype
    shape: Shape


@record
class Statement:
    @property
    def values(self) -> tuple[Ref, ...]:
        return ()

    @property
    def indices(self) -> tuple[Size, ...]:
        return ()

    @cached_property
    def operands(self) -> list[Ref]:
        """Every instruction that this one needs, also through its index expressions."""
        loaded = [s.instruction for s in sizes.symbols(*self.indices) if isinstance(s, Loaded)]
        return [*self.values, *loaded]

    def reindexed(self, change: Callable[[Size], Size]) -> Self:
        return self

    def with_values(self, values: Sequence[Ref]) -> Self:
        return self


@record
class Instruction(Statement):
    """A statement that gives a value: a scalar, or else a vector of adjacent elements."""

    dtype: np.dtype


@record
class Literal(Instruction):
    data: bytes  # Not a number, since -0.0 must differ from 0.0 and NaN equal itself.


@record
class Position(Instruction):
    """An index expression as a value."""

    index: Size

    @property
    def indices(self) -> tuple[Size, ...]:
        return (self.index,)

    def reindexed(self, change: Callable[[Size], Size]) -> Self:
        return replace(self, index=change(self.index))


@record
class Holds(Instruction):
    """Whether none of `guards` is negative."""

    guards: tuple[Size, ...]

    @property
    def indices(self) -> tuple[Size, ...]:
        return self.guards

    def reindexed(self, change: Callable[[Size], Size]) -> Self:
        return replace(self, guards=tuple(map(change, self.guards)))


class Access:
    offset: Size

    def is_dense(self, axis: int) -> bool:
        """Whether it steps to the next element with the counter of `axis`."""
        return Counter(axis) not in sizes.symbols(self.offset - counter(axis))


@record
class Load(Instruction, Access):
    """An element of a buffer; zero, without touching memory, if any of `guards` is negative."""

    buffer: Buffer
    offset: Size
    guards: tuple[Size, ...] = ()
    width: int = 1  # With more, it gives a vector, and the offset is a multiple of that.

    @property
    def indices(self) -> tuple[Size, ...]:
        return (self.offset, *self.guards)

    def reindexed(self, change: Callable[[Size], Size]) -> Self:
        return replace(self, offset=change(self.offset), guards=tuple(map(change, self.guards)))


@record
class Entry(Instruction):
    """An entry of the matrix product `node`, whose shape is that of the kernel's loops."""

    node: Node
    factors: tuple[Buffer, ...]
    row: Size
    column: Size

    @property
    def indices(self) -> tuple[Size, ...]:
        return (self.row, self.column)

    def reindexed(self, change: Callable[[Size], Size]) -> Self:
        return replace(self, row=change(self.row), column=change(self.column))


@record
class Compute(Instruction):
    """A C expression over `{0}`, `{1}`, ... A costly one calls the maths library."""

    code: str
    arguments: tuple[Ref, ...]
    costly: bool = False

    @property
    def values(self) -> tuple[Ref, ...]:
        return self.arguments

    def with_values(self, values: Sequence[Ref]) -> Self:
        return replace(self, arguments=tuple(values))


@record
class Element(Instruction):
    """One element of a vector."""

    vector: Ref
    position: int

    @property
    def values(self) -> tuple[Ref, ...]:
        return (self.vector,)

    def with_values(self, values: Sequence[Ref]) -> Self:
        return replace(self, vector=values[0])


@record
class Fold(Instruction):
    """`value` combined over the kernel's reduced axes. `combiner` is a struct in reduce.h."""

    combiner: str
    value: Ref

    @property
    def values(self) -> tuple[Ref, ...]:
        return (self.value,)

    def with_values(self, values: Sequence[Ref]) -> Self:
        return replace(self, value=values[0])


@record
class Store(Statement, Access):
    """Writes `value`, or with a `combiner` merges it into what is there, if `guards` hold."""

    buffer: Buffer
    offset: Size
    value: Ref
    combiner: str | None = None
    guards: tuple[Size, ...] = ()
    following: tuple[Ref, ...] = ()  # Values for the next elements, written as one vector.

    @property
    def values(self) -> tuple[Ref, ...]:
        return (self.value, *self.following)

    @property
    def indices(self) -> tuple[Size, ...]:
        return (self.offset, *self.guards)

    def reindexed(self, change: Callable[[Size], Size]) -> Self:
        return replace(self, offset=change(self.offset), guards=tuple(map(change, self.guards)))

    def with_values(self, values: Sequence[Ref]) -> Self:
        return replace(self, value=values[0], following=tuple(values[1:]))


@record
class Tally(Store):
    """Combines `value` over all the rows in one part of a row kernel, and then writes it."""


@record
class Fault:
    """An error that only the data can reveal. `message` may hold two `%lld`."""

    error: type[Exception]
    message: str
    origin: Origin


@record
class Require(Statement):
    """Fails the call if `guards` hold and `condition` is false. `shown` fills the message."""

    condition: Ref
    fault: Fault
    shown: tuple[Ref, Ref]
    guards: tuple[Size, ...] = ()

    @property
    def values(self) -> tuple[Ref, ...]:
        return (self.condition, *self.shown)

    @property
    def indices(self) -> tuple[Size, ...]:
        return self.guards

    def reindexed(self, change: Callable[[Size], Size]) -> Self:
        return replace(self, guards=tuple(map(change, self.guards)))

    def with_values(self, values: Sequence[Ref]) -> Self:
        return replace(self, condition=values[0], shown=(values[1], values[2]))


Effect = Store | Require
