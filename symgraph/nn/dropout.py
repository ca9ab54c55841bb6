"""Dropout."""

from typing import Any

from symgraph import ops
from symgraph.graph import Variable, as_variable, dtypes, operation
from symgraph.ops.cast import converted
from symgraph.random import Generator


@operation
def dropout(x: Any, rate: Any, rng: Generator) -> Variable:
    """Zero each element with probability `rate`, and scale the others up by `1 / (1 - rate)`.

    For a scalar rate the mask is never stored: the gradient computes it again.
    """
    x = as_variable(x)
    if not isinstance(rng, Generator):
        raise TypeError(f"rng must be a symgraph.random.Generator, not {type(rng).__name__}")
    if not dtypes.is_float(x.dtype):
        raise TypeError(f"it takes floats, not {x.dtype}")
    if isinstance(rate, (int, float)) and rate == 0:
        return x
    is_dropped = rng.bernoulli(rate, x.shape)
    kept = 1 - as_variable(rate)
    scale = converted(1 / ops.where(kept > 0, kept, 1), dtypes.widened(x.dtype))
    return converted(ops.where(is_dropped, 0, x * scale), x.dtype)
