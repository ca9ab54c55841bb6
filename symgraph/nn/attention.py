"""Scaled dot-product attention."""

from typing import Any

import numpy as np

from symgraph.graph import Variable, as_variable, dtypes, operation
from symgraph.graph.leaves import constant
from symgraph.ops.attention import Attention
from symgraph.ops.broadcast import AssertSize, broadcast_together, stretched
from symgraph.ops.cast import converted, promoted
from symgraph.ops.logic import where

_MASK_SHAPE = "the mask must broadcast to (N, heads, queries, keys)"


@operation
def attention(q: Any, k: Any, v: Any, *, causal: bool = False, mask: Any = None) -> Variable:
    """`softmax(q @ k.mT / sqrt(width) + mask) @ v`, for arrays of (N, heads, T, width).

    `k` and `v` may have another length than `q`, and `v` another width. With `causal`, query i sees
    the keys up to i. `mask` broadcasts to (N, heads, queries, keys): it is True where a query sees
    a key, or holds floats to add to the scores. A query that sees no key gets zeros.
    """
    if not isinstance(causal, (bool, np.bool_)):
        raise TypeError(f"causal must be True or False, not {type(causal).__name__}")
    arrays = promoted(q, k, v)
    if any(x.ndim != 4 for x in arrays):
        raise ValueError("q, k and v must be (N, heads, T, width)")
    if not dtypes.is_float(arrays[0].dtype):
        raise TypeError(f"it needs floats, not {arrays[0].dtype}; cast with astype")
    arrays = broadcast_together(arrays, skip=2)
    if mask is not None:
        arrays.append(_bias(as_variable(mask), *arrays[:2]))
    return Attention(bool(causal))(*arrays)


def _bias(mask: Variable, q: Variable, k: Variable) -> Variable:
    """What the mask adds to the scores, in their shape."""
    dtype = dtypes.widened(q.dtype)
    if mask.dtype == dtypes.BOOL:
        mask = where(mask, constant(0, dtype), constant(-np.inf, dtype))
    elif not dtypes.is_float(mask.dtype):
        raise TypeError(f"the mask must hold booleans or floats, not {mask.dtype}")
    if mask.ndim > 4:
        raise ValueError(_MASK_SHAPE)
    bias, missing = converted(mask, dtype), 4 - mask.ndim
    grown = dict(enumerate([*q.shape[:3], k.shape[2]]))
    for axis, size in enumerate(mask.type.shape):
        if size != 1:
            bias = AssertSize(axis, _MASK_SHAPE)(bias, grown.pop(missing + axis))
    return stretched(bias, grown, 4)
