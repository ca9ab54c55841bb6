"""The builder that ops describe their elements to."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import Any

import numpy as np

from symgraph.graph import Node, Variable, dtypes, sizes
from symgraph.graph.records import record
from symgraph.graph.sizes import Expr, Shape, Size
from symgraph.loops.index import Index, Loaded
from symgraph.loops.instructions import Compute, Effect, Holds, Instruction, Literal, Position, Ref


class Body(ABC):
    """Collects the statements of one kernel. Equal instructions are added once."""

    def __init__(self) -> None:
        self.numbers: dict[Instruction, Ref] = {}
        self.effects: list[Effect] = []
        self.guards: tuple[Size, ...] = ()

    @abstractmethod
    def read(self, variable: Variable, index: Index) -> Ref:
        """One element of a variable: loaded, or computed in place."""

    @abstractmethod
    def write(
        self, variable: Variable, index: Index, value: Ref, combiner: str | None = None
    ) -> None:
        """Set one element of a variable."""

    @abstractmethod
    def write_total(self, variable: Variable, index: Index, value: Ref, combiner: str) -> None:
        """Set one element of a variable to `value` combined over the piece's reduced axes."""

    @abstractmethod
    def entry(self, product: Node, index: Index) -> Ref:
        """One entry of a matrix product, for a piece that `multiplies`."""

    def add(self, instruction: Instruction) -> Ref:
        return self.numbers.setdefault(instruction, len(self.numbers))

    def literal(self, value: Any, dtype: np.dtype) -> Ref:
        return self.add(Literal(dtype, np.array(value, dtype).tobytes()))

    def position(self, index: Size) -> Ref:
        return self.add(Position(dtypes.INT64, index))

    def compute(self, code: str, dtype: np.dtype, *arguments: Ref, costly: bool = False) -> Ref:
        return self.add(Compute(dtype, code, arguments, costly))

    def as_index(self, value: Ref) -> Size:
        """An int64 value, known to be a valid position, as an index expression."""
        source = next(islice(self.numbers, value, None))
        return source.index if isinstance(source, Position) else Expr.of(Loaded(value))

    def choose(
        self, guards: Sequence[Size], dtype: np.dtype, inside: Callable[[], Ref], outside: Ref
    ) -> Ref:
        """`inside()` where no guard is negative, else `outside`. Its loads run only there."""
        guards = [guard for guard in guards if not sizes.is_nonnegative(guard)]
        if any(isinstance(guard, int) for guard in guards):
            return outside
        outer, self.guards = self.guards, (*self.guards, *guards)
        try:
            value = inside()
        finally:
            self.guards = outer
        if not guards:
            return value
        holds = self.add(Holds(dtypes.BOOL, tuple(guards)))
        return self.compute("{0} ? {1} : {2}", dtype, holds, value, outside)

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """Take back all that was added inside if it ends with an exception."""
        instructions, effects = len(self.numbers), len(self.effects)
        try:
            yield
        except BaseException:
            while len(self.numbers) > instructions:
                self.numbers.popitem()
            del self.effects[effects:]
            raise


@record
class Piece:
    """A loop that an op needs. Fusion gathers pieces into kernels.

    `emit(body, index)` adds the statements for one index of `shape`. It may fold over the
    `reduced` axes; with `parts`, that is done in so many shares, which `index.PART` counts.
    A piece that scatters, to places that may coincide for different positions on its leading
    `scattered` axes, gets a kernel of its own. One that `multiplies` shares its kernel only with
    plain maps and a few other products.
    """

    shape: Shape
    reads: Sequence[Variable]
    emit: Callable[[Body, Index], None]
    reduced: tuple[int, ...] = ()
    parts: Size | None = None
    scattered: int | None = None
    multiplies: bool = False
