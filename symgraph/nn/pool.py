"""Pooling and unpooling.

A window, a stride or a padding is one integer, or one for each spatial axis. They may be integer
inputs of the function. The stride defaults to the window, and `0 <= padding < window`. An axis
has `(size + 2 * padding - window) // stride + 1` results. `ceil_mode` rounds that up instead, as
long as the last window starts before the end of the image.
"""

import math
from typing import Any

from symgraph import ops
from symgraph.graph import Variable, as_variable, dtypes, operation
from symgraph.nn.arguments import per_axis, spatial_rank, widened
from symgraph.ops.bounds import InRange
from symgraph.ops.broadcast import AssertSize
from symgraph.ops.cast import converted
from symgraph.ops.gather import scatter_set
from symgraph.ops.pool import ArgmaxPool, Pool, PoolMode, plane_indices, within_planes
from symgraph.ops.sizes import as_size


@operation
def max_pool(
    x: Any,
    window: Any,
    stride: Any = None,
    padding: Any = 0,
    *,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """The maximum of each window, and with `return_indices` its index in one unpadded plane.

    Padding never wins, and NaN does. The first maximum in row-major order takes the index and the
    gradient.
    """
    x = as_variable(x)
    settings = _settings(x, window, stride, padding)
    wide = converted(x, dtypes.widened(x.dtype))
    if not return_indices:
        return converted(Pool(x.ndim - 2, bool(ceil_mode), PoolMode.MAX)(wide, *settings), x.dtype)
    pooled, places = ArgmaxPool.suited_to(settings, bool(ceil_mode))(wide, *settings)
    return converted(pooled, x.dtype), plane_indices(places, x.shape[2:], settings)


@operation
def avg_pool(
    x: Any,
    window: Any,
    stride: Any = None,
    padding: Any = 0,
    *,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Variable:
    """The sum of each window over its volume, or without `count_include_pad` over its real cells.

    What `ceil_mode` lets hang over the end of the padding is no part of the volume.
    """
    mode = PoolMode.AVERAGE if count_include_pad else PoolMode.AVERAGE_OF_CELLS
    return _linear_pool(mode, as_variable(x), window, stride, padding, ceil_mode)


@operation
def sum_pool(
    x: Any, window: Any, stride: Any = None, padding: Any = 0, *, ceil_mode: bool = False
) -> Variable:
    """The sum of each window."""
    return _linear_pool(PoolMode.SUM, as_variable(x), window, stride, padding, ceil_mode)


@operation
def max_unpool(x: Any, indices: Any, size: Any) -> Variable:
    """Zeros of the spatial shape `size`, with `x` written at the `indices` that `max_pool` gives.

    Of equal indices in a plane, the last is written and takes the gradient.
    """
    x, indices = as_variable(x), as_variable(indices)
    image: list[Any] = [as_size(extent) for extent in per_axis(size, spatial_rank(x), "size")]
    if not dtypes.is_integer(indices.dtype):
        raise TypeError(f"the indices must be integers, not {indices.dtype}")
    message = "the indices must have the shape of the values"
    if indices.ndim != x.ndim:
        raise ValueError(message)
    indices = ops.astype(indices, dtypes.INT64)
    for axis, extent in enumerate(x.shape):
        indices = AssertSize(axis, message)(indices, extent)
    cells = math.prod(image)
    check = InRange(IndexError, "index %lld is out of bounds for a plane of %lld cells")
    planes = ops.zeros((*x.shape[:2], cells), x.dtype)
    planes = scatter_set(planes, x, within_planes(check(indices, 0, cells)))
    return ops.reshape(planes, (*x.shape[:2], *image))


def _settings(x: Variable, window: Any, stride: Any, padding: Any) -> list[Variable]:
    rank = spatial_rank(x)
    named = {"window": window, "stride": window if stride is None else stride, "padding": padding}
    return [as_size(size) for name, value in named.items() for size in per_axis(value, rank, name)]


def _linear_pool(
    mode: PoolMode, x: Variable, window: Any, stride: Any, padding: Any, ceil_mode: bool
) -> Variable:
    settings = _settings(x, window, stride, padding)
    return converted(Pool(x.ndim - 2, bool(ceil_mode), mode)(widened(x), *settings), x.dtype)
