"""Sums, products, extrema and the statistics made from them."""

from __future__ import annotations

import builtins
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from symgraph.graph import (
    Check,
    Gradients,
    Node,
    Size,
    TensorType,
    Variable,
    Variables,
    as_variable,
    dtypes,
    operation,
)
from symgraph.graph.records import record
from symgraph.graph.sizes import Expr
from symgraph.graph.types import size_values
from symgraph.loops.body import Body, Piece
from symgraph.loops.index import PART, Index
from symgraph.ops.arithmetic import maximum, square
from symgraph.ops.broadcast import inserted, spread_like, with_ones, without
from symgraph.ops.cast import astype, converted
from symgraph.ops.creation import positions
from symgraph.ops.logic import isnan, where
from symgraph.ops.lowering import Looped
from symgraph.ops.maths import sqrt
from symgraph.ops.shape import ravel
from symgraph.ops.sizes import Axes, checked_axes, checked_axis, count_of, dim

AxisTuple = tuple[int, ...]


@record
class Reduce(Looped):
    """Combines the elements along `axes`, which it drops. Subclasses are named as in reduce.h."""

    axes: AxisTuple

    def infer(self, x: TensorType) -> TensorType:
        return TensorType(without(x.shape, self.axes), x.dtype)

    def is_column(self, node: Node) -> bool:
        """Whether neighbours in memory belong to different results."""
        shape = node.inputs[0].type.shape
        return builtins.max((a for a, n in enumerate(shape) if n != 1), default=-1) not in self.axes

    def pieces(self, node: Node) -> Iterable[Piece]:
        yield self.piece(node, lambda kept: kept)

    def piece(
        self, node: Node, place: Callable[[Index], Index], parts: Size | None = None
    ) -> Piece:
        """`place` gives the index of the node's output, from that along the kept axes."""

        def emit(body: Body, index: Index) -> None:
            at = place(without(index, self.axes))
            body.write_total(node.outputs[0], at, body.read(x, index), type(self).__name__)

        x = node.inputs[0]
        reduced = tuple(axis for axis in self.axes if x.type.shape[axis] != 1)
        return Piece(x.type.shape, [x], emit, reduced, parts)

    def _spread(self, value: Variable, x: Variable) -> Variable:
        return spread_like(value, self.axes, x)


@record
class PartialReduce(Looped):
    """A reduction in a number of parts, which lie along a new `axis` of the result."""

    whole: Reduce
    axis: int

    array_inputs = 1

    def infer(self, x: TensorType, parts: TensorType) -> TensorType:
        kept = without(x.shape, self.whole.axes)
        return TensorType(inserted(kept, [self.axis], size_values([parts])), x.dtype)

    def pieces(self, node: Node) -> Iterable[Piece]:
        def place(kept: Index) -> Index:
            return inserted(kept, [self.axis], [Expr.of(PART)])

        yield self.whole.piece(node, place, node.inputs[1].type.value)


@record
class Sum(Reduce):
    def reference(self, x: np.ndarray) -> Any:
        return np.sum(x, self.axes, dtypes.FLOAT64 if dtypes.is_float(x.dtype) else x.dtype)

    def grad(self, inputs: Variables, outputs: Variables, seeds: Variables) -> Gradients:
        return [self._spread(seeds[0], inputs[0])]


@record
class Product(Reduce):
    def reference(self, x: np.ndarray) -> np.ndarray:
        return np.prod(x, self.axes, dtypes.widened(x.dtype))

    def grad(self, inputs: Variables, outputs: Variables, seeds: Variables) -> Gradients:
        # The product of the others, without dividing by a zero. Where just one of them is zero,
        # that zero stays a factor, so that the second derivative is right too.
        [x] = inputs
        nonzero, zeros = where(x == 0, 1, x), where(x == 0, x, 0)
        others = self._spread(self(nonzero), x) / nonzero
        other_zeros = self._spread(sum(x == 0, self.axes), x) - (x == 0)
        the_zero = self._spread(sum(zeros, self.axes), x) - zeros
        of_zeros = where(other_zeros == 1, the_zero, other_zeros == 0)
        return [self._spread(seeds[0], x) * others * of_zeros]


@record
class Extremum(Reduce):
    """NaN wins. With `allow_empty`, no elements give the dtype's limit in place of an error."""

    allow_empty: bool = False

    def checks(self, x: TensorType) -> Iterable[Check]:
        for axis in () if self.allow_empty else self.axes:
            yield Check.at_least(x.shape[axis], 1, f"axis {axis} is empty, so it has no extremum")

    def winners(self, x: Variable, result: Variable) -> Variable:
        found = x == self._spread(result, x)
        return found | isnan(x) if dtypes.is_float(x.dtype) else found

    def grad(self, inputs: Variables, outputs: Variables, seeds: Variables) -> Gradients:
        [x] = inputs
        winners = self.winners(x, outputs[0])
        share = seeds[0] / astype(sum(winners, self.axes), x.dtype)
        return [where(winners, self._spread(share, x), 0)]


@record
class Maximum(Extremum):
    def reference(self, x: np.ndarray) -> np.ndarray:
        return np.max(x, self.axes, initial=dtypes.limits(x.dtype)[0])


@record
class Minimum(Extremum):
    def reference(self, x: np.ndarray) -> np.ndarray:
        return np.min(x, self.axes, initial=dtypes.limits(x.dtype)[1])


def reduced(make: Callable[[AxisTuple], Any], x: Variable, axis: Axes, keepdims: bool) -> Variable:
    """Apply the op that `make` gives for the axes, which are read as NumPy does."""
    axes = tuple(sorted(checked_axes(axis, x.ndim)))
    result = make(axes)(x)
    return with_ones(result, axes) if keepdims else result


def _accumulated(op: type[Reduce], a: Any, axis: Axes, dtype: Any, keepdims: bool) -> Variable:
    x = as_variable(a) if dtype is None else astype(a, dtype)
    wide = {"b": dtypes.INT64, "i": dtypes.INT64, "u": dtypes.UINT64}.get(x.dtype.kind)
    result = reduced(op, converted(x, wide or dtypes.widened(x.dtype)), axis, keepdims)
    if dtype is not None:
        return astype(result, dtype)
    return result if wide else converted(result, x.dtype)


@operation
def sum(a: Any, axis: Axes = None, dtype: Any = None, *, keepdims: bool = False) -> Variable:
    """The sum. Booleans and small integers are summed in 64 bits."""
    return _accumulated(Sum, a, axis, dtype, keepdims)


@operation
def prod(a: Any, axis: Axes = None, dtype: Any = None, *, keepdims: bool = False) -> Variable:
    """The product. Booleans and small integers are multiplied in 64 bits."""
    return _accumulated(Product, a, axis, dtype, keepdims)


@operation
def max(a: Any, axis: Axes = None, *, keepdims: bool = False) -> Variable:
    """The greatest element, or NaN if there is one. Ties share the gradient."""
    return reduced(Maximum, as_variable(a), axis, keepdims)


@operation
def min(a: Any, axis: Axes = None, *, keepdims: bool = False) -> Variable:
    """The least element, or NaN if there is one. Ties share the gradient."""
    return reduced(Minimum, as_variable(a), axis, keepdims)


@operation
def any(a: Any, axis: Axes = None, *, keepdims: bool = False) -> Variable:
    """Whether some element is not zero."""
    return reduced(lambda axes: Maximum(axes, True), converted(a, dtypes.BOOL), axis, keepdims)


@operation
def all(a: Any, axis: Axes = None, *, keepdims: bool = False) -> Variable:
    """Whether no element is zero."""
    return reduced(lambda axes: Minimum(axes, True), converted(a, dtypes.BOOL), axis, keepdims)


@operation
def count_nonzero(a: Any, axis: Axes = None, *, keepdims: bool = False) -> Variable:
    """How many elements are not zero."""
    return sum(converted(a, dtypes.BOOL), axis, keepdims=keepdims)


def _in_floats(statistic: Callable[[Variable], Variable], a: Any, dtype: Any) -> Variable:
    x = as_variable(a)
    if dtype is not None:
        return astype(_in_floats(statistic, astype(x, dtype), None), dtype)
    result_dtype = x.dtype if dtypes.is_float(x.dtype) else dtypes.FLOAT64
    return converted(statistic(converted(x, dtypes.widened(result_dtype))), result_dtype)


@operation
def mean(a: Any, axis: Axes = None, dtype: Any = None, *, keepdims: bool = False) -> Variable:
    """The arithmetic mean; NaN for no elements."""

    def statistic(x: Variable) -> Variable:
        return sum(x, axis, keepdims=keepdims) / count_of(x, checked_axes(axis, x.ndim))

    return _in_floats(statistic, a, dtype)


def _variance(x: Variable, axis: Axes, ddof: float, keepdims: bool) -> Variable:
    freedom = count_of(x, checked_axes(axis, x.ndim)) - ddof
    freedom = maximum(freedom, 0) if isinstance(freedom, Variable) else builtins.max(freedom, 0)
    return sum(square(x - mean(x, axis, keepdims=True)), axis, keepdims=keepdims) / freedom


@operation
def var(
    a: Any, axis: Axes = None, dtype: Any = None, *, ddof: float = 0, keepdims: bool = False
) -> Variable:
    """The variance, computed from the deviations from the mean."""
    return _in_floats(lambda x: _variance(x, axis, ddof, keepdims), a, dtype)


@operation
def std(
    a: Any, axis: Axes = None, dtype: Any = None, *, ddof: float = 0, keepdims: bool = False
) -> Variable:
    """The standard deviation."""
    return _in_floats(lambda x: sqrt(_variance(x, axis, ddof, keepdims)), a, dtype)


def _first_winner(op: type[Extremum], a: Any, axis: int | None, keepdims: bool) -> Variable:
    whole = as_variable(a)
    x, along = (ravel(whole), 0) if axis is None else (whole, checked_axis(axis, whole.ndim))
    extremum = op((along,))
    candidates = where(extremum.winners(x, extremum(x)), positions(x, along), dim(x, along))
    result = Minimum((along,))(candidates)
    return with_ones(result, checked_axes(axis, whole.ndim)) if keepdims else result


@operation
def argmax(a: Any, axis: int | None = None, *, keepdims: bool = False) -> Variable:
    """The position of the first greatest element, or of the first NaN."""
    return _first_winner(Maximum, a, axis, keepdims)


@operation
def argmin(a: Any, axis: int | None = None, *, keepdims: bool = False) -> Variable:
    """The position of the first least element, or of the first NaN."""
    return _first_winner(Minimum, a, axis, keepdims)
