"""Repeating arrays and their elements, as views whose gradients are plain sums."""

from collections.abc import Sequence
from typing import Any

from symgraph.graph import Variable, as_variable, operation
from symgraph.ops.broadcast import with_axes, with_ones
from symgraph.ops.shape import Reshape
from symgraph.ops.sizes import as_sizes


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
