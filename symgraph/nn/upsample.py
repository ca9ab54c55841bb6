"""Enlarging images by whole factors."""

import operator
from typing import Any

from symgraph import ops
from symgraph.graph import Variable, as_variable, operation
from symgraph.nn.arguments import per_axis, spatial_rank, widened
from symgraph.ops.broadcast import with_axes
from symgraph.ops.cast import converted
from symgraph.ops.repetition import repeated
from symgraph.ops.shape import Reshape


@operation
def upsample(x: Any, scale: Any, mode: str = "nearest", align_corners: bool = False) -> Variable:
    """Enlarge the spatial axes by `scale`, one integer or one for each.

    "nearest" repeats each cell, and "linear" blends along every spatial axis. `align_corners`
    lines up the centres of the corner cells, in place of their outer edges.
    """
    x = as_variable(x)
    scales = [1, 1, *map(operator.index, per_axis(scale, spatial_rank(x), "scale"))]
    if min(scales) < 1:
        raise ValueError(f"a scale must be at least 1, not {min(scales)}")
    if mode not in ("nearest", "linear"):
        raise ValueError(f"mode must be 'nearest' or 'linear', not {mode!r}")
    if mode == "nearest":
        if align_corners:
            raise ValueError("align_corners needs the mode 'linear'")
        return repeated(x, scales, each_element=True)
    y = widened(x)
    for axis in reversed(range(x.ndim)):  # The last axis vectorizes worst, so while `y` is small.
        if scales[axis] > 1:
            y = _blended(y, axis, scales[axis], align_corners)
    return converted(y, x.dtype)


def _blended(x: Variable, axis: int, scale: int, align_corners: bool) -> Variable:
    """Linear upsampling of one axis.

    The `scale` results of a cell all lie less than a cell from its centre. So each blends that
    cell with the previous or the next, and shifted copies can stand in for a gather.
    """
    size, phase = x.shape[axis], ops.arange(scale)
    if align_corners:
        numerator = phase * (size - 1) - ops.arange(size)[:, None] * (scale - 1)
        denominator = size * scale - 1
    else:
        numerator, denominator = 2 * phase + 1 - scale, 2 * scale
    offset = ops.astype(numerator, x.dtype) / denominator  # From the centre, in cells.
    offset = offset[(..., *[None] * (x.ndim - axis - 1))]

    but_first, but_last = ((*[slice(None)] * axis, part) for part in (slice(1, None), slice(-1)))
    previous, following = x.at[but_first].set(x[but_last]), x.at[but_last].set(x[but_first])
    own, previous, following = (with_axes(y, {axis + 1: scale}) for y in (x, previous, following))
    blend = (1 - abs(offset)) * own + abs(offset) * ops.where(offset < 0, previous, following)
    return Reshape()(blend, *x.shape[:axis], size * scale, *x.shape[axis + 1 :])
