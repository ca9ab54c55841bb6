"""The positions of the elements that are not zero. How many there are is a size read from data."""

from typing import Any, overload

import numpy as np

from symgraph.graph import Constant, Variable, as_variable, dtypes, operation
from symgraph.graph.leaves import constant
from symgraph.ops import logic
from symgraph.ops.cast import converted
from symgraph.ops.creation import Iota, zeros, zeros_like
from symgraph.ops.cumsum import cumsum
from symgraph.ops.gather import Gather, Scatter
from symgraph.ops.join import stack
from symgraph.ops.shape import ravel
from symgraph.ops.sizes import count_of, dim


@operation
def flatnonzero(a: Any) -> Variable:
    """The positions in the flattened array of the elements that are not zero."""
    x = as_variable(a)
    if isinstance(x, Constant):
        return constant(np.flatnonzero(x.value), dtypes.INT64)
    mask = ravel(converted(x, dtypes.BOOL))
    own = Iota()(dim(mask, 0))
    # The others add 0 at their own place, so that a GPU's threads do not queue for a spare one.
    places = logic.where(mask, cumsum(mask) - 1, own)
    packed = Scatter("Sum")(zeros_like(own), logic.where(mask, own, 0), places)
    return Gather()(packed, Iota()(mask.sum()))


@operation
def nonzero(a: Any) -> tuple[Variable, ...]:
    """For each axis, the positions of the elements that are not zero, in row-major order."""
    x = as_variable(a)
    if not x.ndim:
        raise ValueError("a scalar has no positions; use flatnonzero")
    if isinstance(x, Constant):
        return tuple(constant(found, dtypes.INT64) for found in np.nonzero(x.value))
    flat = flatnonzero(x)
    strides = [count_of(x, range(axis, x.ndim)) for axis in range(1, x.ndim)]
    found = []
    for stride in strides:
        found.append(flat // stride)
        flat = flat % stride
    return *found, flat


@operation
def argwhere(a: Any) -> Variable:
    """A row with the position of each element that is not zero."""
    x = as_variable(a)
    return stack(nonzero(x), 1) if x.ndim else zeros((dim(flatnonzero(x), 0), 0), dtypes.INT64)


@overload
def where(condition: Any) -> tuple[Variable, ...]: ...
@overload
def where(condition: Any, x: Any, y: Any) -> Variable: ...
@operation
def where(condition: Any, x: Any = None, y: Any = None) -> Any:
    """`x` where the condition holds, else `y`. Both are computed. Without them, `nonzero`."""
    if (x is None) != (y is None):
        raise ValueError("give both x and y, or neither")
    return nonzero(condition) if x is None else logic.where(condition, x, y)
