"""Arrays made from a shape."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from symgraph.graph import Check, Node, TensorType, Variable, as_variable, dtypes, operation
from symgraph.graph.leaves import constant
from symgraph.graph.records import record
from symgraph.graph.types import size_values
from symgraph.loops.body import Body
from symgraph.loops.index import Index
from symgraph.loops.instructions import Ref
from symgraph.ops.arithmetic import maximum
from symgraph.ops.broadcast import broadcast_to, with_axes
from symgraph.ops.cast import astype, converted
from symgraph.ops.lowering import Inlined
from symgraph.ops.sizes import as_size, dim


@record
class Iota(Inlined):
    """0, 1, 2, ... up to a size."""

    array_inputs = 0

    def infer(self, count: TensorType) -> TensorType:
        return TensorType(size_values([count]), dtypes.INT64)

    def checks(self, count: TensorType) -> Iterable[Check]:
        yield Check.at_least(size_values([count])[0], 0, "a size is negative")

    def reference(self, count: np.ndarray) -> np.ndarray:
        return np.arange(int(count))

    def element(self, body: Body, node: Node, index: Index) -> Ref:
        return body.position(index[0])


def positions(x: Variable, axis: int) -> Variable:
    """An array like `x` that holds each element's position along `axis`."""
    others = {other: dim(x, other) for other in range(x.ndim) if other != axis}
    return with_axes(Iota()(dim(x, axis)), others)


@operation
def asarray(a: Any, dtype: Any = None) -> Variable:
    """A variable, an array or nested lists of either, as a variable."""
    return as_variable(a) if dtype is None else astype(converted(a, dtypes.as_dtype(dtype)), dtype)


@operation
def full(shape: Any, fill_value: Any, dtype: Any = None) -> Variable:
    """An array of one value, whose dtype is the default."""
    value = as_variable(fill_value)
    return broadcast_to(asarray(value, value.dtype if dtype is None else dtype), shape)


@operation
def zeros(shape: Any, dtype: Any = "float64") -> Variable:
    """An array of zeros."""
    return broadcast_to(constant(0, dtype or "float64"), shape)


@operation
def ones(shape: Any, dtype: Any = "float64") -> Variable:
    """An array of ones."""
    return broadcast_to(constant(1, dtype or "float64"), shape)


@operation
def full_like(a: Any, fill_value: Any, dtype: Any = None) -> Variable:
    """An array of one value, with the shape of `a` and by default its dtype."""
    x = as_variable(a)
    return full(x.shape, fill_value, x.dtype if dtype is None else dtype)


@operation
def zeros_like(a: Any, dtype: Any = None) -> Variable:
    """Zeros with the shape of `a` and by default its dtype."""
    return full_like(a, 0, dtype)


@operation
def ones_like(a: Any, dtype: Any = None) -> Variable:
    """Ones with the shape of `a` and by default its dtype."""
    return full_like(a, 1, dtype)


@operation
def arange(start: Any, stop: Any = None, step: Any = 1, dtype: Any = None) -> Variable:
    """Evenly spaced values. Bounds may be integer scalars; floats must be plain numbers."""
    if stop is None:
        start, stop = 0, start
    if not isinstance(step, Variable) and step == 0:
        raise ValueError("the step is 0")
    bounds = start, stop, step
    is_symbolic = any(isinstance(bound, Variable) for bound in bounds)
    if not is_symbolic and not all(isinstance(bound, int) for bound in bounds):
        return constant(np.arange(start, stop, step, dtype=dtype))
    start, stop, step = map(as_size, bounds)
    return asarray(Iota()(maximum(-((start - stop) // step), 0)) * step + start, dtype)


@operation
def eye(N: Any, M: Any = None, k: Any = 0, dtype: Any = "float64") -> Variable:  # noqa: N803
    """Ones on the `k`-th diagonal and zeros elsewhere."""
    rows, columns = Iota()(N), Iota()(N if M is None else M)
    return astype(with_axes(rows + k, {1: 1}) == columns, dtype)
