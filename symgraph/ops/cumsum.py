"""Cumulative sums."""

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from symgraph.graph import (
    Gradients,
    TensorType,
    Variable,
    Variables,
    as_variable,
    dtypes,
    operation,
)
from symgraph.graph.records import record
from symgraph.ops.c_op import C_CODE, COp
from symgraph.ops.cast import astype, converted
from symgraph.ops.shape import ravel
from symgraph.ops.sizes import checked_axis


@record
class Cumsum(COp):
    """Running sums of float32, float64 or 64-bit integers; with `reverse`, from the axis' end."""

    axis: int
    reverse: bool = False

    files: ClassVar = {"cpu": C_CODE / "cpu_cumsum.c", "cuda": C_CODE / "cuda_cumsum.c"}
    capturable = True
    concurrent = True
    _has_constant_params = False

    def only_launches(self, kernels: str) -> bool:
        return True

    def infer(self, x: TensorType) -> TensorType:
        return TensorType(x.shape, x.dtype)

    def reference(self, x: np.ndarray) -> np.ndarray:
        flipped = (self.axis,) if self.reverse else ()
        total = dtypes.FLOAT64 if dtypes.is_float(x.dtype) else x.dtype
        return np.flip(np.cumsum(np.flip(x, flipped), self.axis, total), flipped)

    def grad(self, inputs: Variables, outputs: Variables, seeds: Variables) -> Gradients:
        return [Cumsum(self.axis, not self.reverse)(seeds[0])]


def running(
    accumulate: Callable[[Variable, int], Variable], a: Any, axis: int | None, dtype: Any
) -> Variable:
    """`accumulate(x, axis)` in a wide dtype, with the arguments read as NumPy's `cumsum` does."""
    x = as_variable(a) if dtype is None else astype(a, dtype)
    if axis is None or not x.ndim:
        x = ravel(x)
    along = checked_axis(axis or 0, x.ndim)
    wide = {"b": dtypes.INT64, "i": dtypes.INT64, "u": dtypes.UINT64}.get(x.dtype.kind)
    result = accumulate(converted(x, wide or dtypes.widened(x.dtype)), along)
    if dtype is not None:
        return astype(result, dtype)
    return result if wide else converted(result, x.dtype)


@operation
def cumsum(a: Any, axis: int | None = None, dtype: Any = None) -> Variable:
    """The running sums along an axis, or of the flattened array.

    Booleans and small integers are summed in 64 bits.
    """
    return running(lambda x, along: Cumsum(along)(x), a, axis, dtype)
