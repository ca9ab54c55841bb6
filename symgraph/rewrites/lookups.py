"""Rules for `x[arange(n), labels]`, which picks one element of each row."""

import numpy as np

from symgraph.graph import Constant, Variable, sizes
from symgraph.ops.bounds import InRange
from symgraph.ops.broadcast import with_axes
from symgraph.ops.creation import Iota
from symgraph.ops.gather import Scatter
from symgraph.ops.logic import less, where
from symgraph.rewrites.rules import Phase, number, producer, rule, sizes_of


def _is_counting(x: Variable) -> bool:
    """Whether `x` is 0, 1, 2, ..."""
    if isinstance(x, Constant):
        return x.ndim == 1 and np.array_equal(x.value, np.arange(x.value.size))
    return producer(x, Iota) is not None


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
    if not op or op.combiner != "Sum" or not x.ndim == len(indices) == 2:
        return None
    if not _is_counting(indices[0]) or indices[0].type.shape != x.type.shape[:1]:
        return None
    length = sizes_of(x)[1]
    is_picked = with_axes(indices[1], {1: length}) == Iota()(length)
    return where(is_picked, x + with_axes(values, {1: length}), x)
