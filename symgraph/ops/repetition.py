"""Repeating arrays and their elements. With one count, these are views."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from symgraph.graph import Constant, Variable, as_variable, dtypes, operation
from symgraph.graph.leaves import constant
from symgraph.ops.bounds import InRange
from symgraph.ops.broadcast import AssertSize, with_axes, with_ones
from symgraph.ops.cast import astype
from symgraph.ops.creation import Iota, ones_like, zeros
from symgraph.ops.cumsum import cumsum
from symgraph.ops.gather import Gather, Scatter
from symgraph.ops.shape import Reshape, moveaxis, ravel
from symgraph.ops.sizes import as_sizes, checked_axis, dim


def repeated(x: Variable, counts: Sequence[Any], *, each_element: bool) -> Variable:
    """`x` with each axis repeated as a whole, or element by element, as often as its count says."""
    new_axes: dict[int, Any] = {}
    for axis, count in enumerate(counts):
        if isinstance(count, Variable) or count != 1:
            new_axes[axis + len(new_axes) + each_element] = count
    shape = [size * count for size, count in zip(x.shape, counts, strict=True)]
    return Reshape()(with_axes(x, new_axes), *shape)


@operation
def tile(A: Any, reps: Any) -> Variable:  # noqa: N803
    """The array repeated `reps` times along each axis. Counts may be integer scalars."""
    x, counts = as_variable(A), as_sizes(reps)
    x = with_ones(x, range(len(counts) - x.ndim))
    return repeated(x, [1] * (x.ndim - len(counts)) + counts, each_element=False)


def _sources(counts: Variable) -> Variable:
    """0, 1, 2, ..., each as often as its count says."""
    message = "a count of %lld is negative"
    if isinstance(counts, Constant):
        for count in counts.value[counts.value < 0][:1]:
            raise ValueError(message.replace("%lld", str(count)))
        return constant(np.arange(counts.value.size).repeat(counts.value.astype(dtypes.INT64)))
    counts = InRange(ValueError, message)(astype(counts, dtypes.INT64), 0, 2**63 - 1)
    total = counts.sum()
    starts = InRange(ValueError, "the counts overflow")(cumsum(counts)[:-1], 0, total + 1)
    steps = Scatter("Sum")(zeros(total + 1, dtypes.INT64), ones_like(starts), starts)
    return Gather()(cumsum(steps), Iota()(total))


@operation
def repeat(a: Any, repeats: Any, axis: int | None = None) -> Variable:
    """Each element along an axis, or of the flattened array, as often as `repeats` says.

    That is one count for all, or a vector with a count for each.
    """
    x, counts = as_variable(a), as_variable(repeats)
    if axis is None or not x.ndim:
        x = ravel(x)
    along = checked_axis(axis or 0, x.ndim)
    if counts.ndim > 1:
        raise ValueError("the counts must be a scalar or a vector")
    if dtypes.is_float(counts.dtype) and counts.type.size != 0:
        raise TypeError(f"the counts must be integers, not {counts.dtype}")
    if counts.type.size == 1:
        single = counts.reshape(()) if counts.ndim else counts
        count = int(counts.value.item()) if isinstance(counts, Constant) else single
        each = [count if other == along else 1 for other in range(x.ndim)]
        return repeated(x, as_sizes(each), each_element=True)
    x = AssertSize(along, "there must be one count, or one for each element")(x, dim(counts, 0))
    return moveaxis(Gather()(moveaxis(x, along, 0), _sources(counts)), 0, along)
