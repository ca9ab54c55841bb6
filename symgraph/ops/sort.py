"""Stable sorting. NaN comes last, and -0.0 equals 0.0."""

from typing import Any, ClassVar

import numpy as np

from symgraph.graph import TensorType, Variable, as_variable, dtypes, operation
from symgraph.graph.records import record
from symgraph.ops.c_op import C_CODE, COp
from symgraph.ops.cast import converted
from symgraph.ops.creation import positions
from symgraph.ops.gather import Gather
from symgraph.ops.shape import moveaxis, ravel
from symgraph.ops.sizes import checked_axis

_KINDS = ("quicksort", "mergesort", "heapsort", "stable")


@record
class Argsort(COp):
    """The positions that sort the last axis. Floats have 32 or 64 bits."""

    files: ClassVar = {"cpu": C_CODE / "cpu_argsort.c", "cuda": C_CODE / "cuda_argsort.c"}
    capturable = True
    concurrent = True

    def only_launches(self, kernels: str) -> bool:
        return True

    def infer(self, x: TensorType) -> TensorType:
        return TensorType(x.shape, dtypes.INT64)

    def reference(self, x: np.ndarray) -> np.ndarray:
        return np.argsort(x, kind="stable")


def _with_axis(a: Any, axis: int | None) -> tuple[Variable, int]:
    x = as_variable(a)
    return (ravel(x), 0) if axis is None else (x, checked_axis(axis, x.ndim))


@operation
def argsort(
    a: Any, axis: int | None = -1, kind: str | None = None, *, stable: bool | None = None
) -> Variable:
    """The positions that sort an axis, or the flattened array. Every `kind` is stable."""
    if kind is not None and kind not in _KINDS:
        raise ValueError(f"kind {kind!r} is not one of {', '.join(_KINDS)}")
    x = as_variable(a)
    x, along = _with_axis(x if x.ndim else ravel(x), axis)
    rows = moveaxis(converted(x, dtypes.widened(x.dtype)), along, -1)
    return moveaxis(Argsort()(rows), -1, along)


@operation
def sort(
    a: Any, axis: int | None = -1, kind: str | None = None, *, stable: bool | None = None
) -> Variable:
    """A copy sorted along an axis, or flattened and sorted. Every `kind` is stable."""
    x, along = _with_axis(a, axis)
    indices = [positions(x, other) for other in range(x.ndim)]
    indices[along] = argsort(x, along, kind)
    return Gather()(x, *indices)
