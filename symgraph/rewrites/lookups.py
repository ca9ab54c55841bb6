"""Rules for `x[arange(n), labels]` and `take_along_axis`, which pick one element of each row."""

import numpy as np

from symgraph.graph import Constant, Variable, sizes
from symgraph.ops.bounds import InRange
from symgraph.ops.broadcast import Broadcast, with_axes, without
from symgraph.ops.creation import Iota, positions
from symgraph.ops.gather import Scatter
from symgraph.ops.logic import less, where
from symgraph.rewrites.rules import Phase, number, operands, producer, rule, sizes_of


def _is_counting(x: Variable) -> bool:
    """Whether `x` is 0, 1, 2, ..."""
    if isinstance(x, Constant):
        return x.ndim == 1 and np.array_equal(x.value, np.arange(x.value.size))
    return producer(x, Iota) is not None


def _counts_along(x: Variable, axis: int) -> bool:
    """Whether each element of `x` is its position along `axis`."""
    if not (op := producer(x, Broadcast)):
        return _is_counting(x)
    return axis not in op.axes and _is_counting(operands(x, Broadcast)[0])


@rule(Phase.SPECIALIZE, InRange)
def counting_in_range(output: Variable, x: Variable, *bounds: Variable) -> Variable | None:
    low, high = (bound.type.value for bound in bounds)
    if not _is_counting(x) or low is None or high is None:
        return None
    return x if sizes.is_nonnegative(-low) and sizes.is_nonnegative(high - x.type.size) else None


@rule(Phase.SPECIALIZE, less)
def counting_is_not_negative(output: Variable, x: Variable, bound: Variable) -> Variable | None:
    return Constant(np.array(False)) if producer(x, Iota) and number(bound) == 0 else None


@rule(Phase.SPECIALIZE, Scatter)
def scatter_into_rows(
    output: Variable, x: Variable, values: Variable, *indices: Variable
) -> Variable | None:
    """With one place in each row, nothing collides, and a mask fuses where a scatter does not."""
    op = producer(output, Scatter)
    if not op or op.combiner != "Sum" or not 1 < x.ndim == len(indices) == values.ndim + 1:
        return None
    for axis in reversed(range(x.ndim)):
        rows = enumerate(without(indices, [axis]))
        is_full = values.type.shape == without(x.type.shape, [axis])
        if is_full and all(_counts_along(index, along) for along, index in rows):
            grown = {axis: sizes_of(x)[axis]}
            is_picked = with_axes(indices[axis], grown) == positions(x, axis)
            return where(is_picked, x + with_axes(values, grown), x)
    return None
