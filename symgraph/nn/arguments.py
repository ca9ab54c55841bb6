"""Reading the arguments that convolution, pooling and CTC have in common."""

from typing import Any

import numpy as np

from symgraph.graph import Variable, dtypes
from symgraph.ops.cast import converted


def spatial_rank(x: Variable) -> int:
    if not 3 <= x.ndim <= 5:
        raise ValueError("an image must be (N, C, ...) with 1, 2 or 3 spatial axes")
    return x.ndim - 2


def per_axis(value: Any, rank: int, name: str) -> list[Any]:
    """One value for all spatial axes, or one for each, as a list with one for each."""
    is_single = not value.ndim if isinstance(value, Variable) else not np.iterable(value)
    values = [value] if is_single else list(value)
    if len(values) not in (1, rank):
        raise ValueError(f"{name} needs one value, or one for each of the {rank} spatial axes")
    return values * (rank // len(values))


def widened(x: Variable) -> Variable:
    """Floats in the dtype that the layers compute in."""
    if not dtypes.is_float(x.dtype):
        raise TypeError(f"it needs floats, not {x.dtype}; cast with astype")
    return converted(x, dtypes.widened(x.dtype))
