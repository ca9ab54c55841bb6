"""Softmax and its logarithmic forms.

They are ops only so that rules can name them and their gradients are short. Before fusion they
turn into the reductions and elementwise functions that a user could have written.
"""

from typing import Any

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
from symgraph.ops.broadcast import spread_like, without
from symgraph.ops.cast import converted
from symgraph.ops.elementwise import floating
from symgraph.ops.logic import isfinite, where
from symgraph.ops.lowering import Decomposable
from symgraph.ops.maths import exp, log
from symgraph.ops.reduce import Maximum, Sum, reduced
from symgraph.ops.sizes import Axes, checked_axes


@record
class Normalizing(Decomposable):
    """Works on exponentials along `axes`, shifted by their maximum so that none overflows."""

    axes: tuple[int, ...]

    def infer(self, x: TensorType) -> TensorType:
        return TensorType(x.shape, x.dtype)

    def _numpy_parts(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        peak = np.max(x, self.axes, initial=-np.inf, keepdims=True)
        shift = np.where(np.isfinite(peak), peak, 0).astype(dtypes.FLOAT64)
        return shift, np.sum(np.exp(x - shift), self.axes, keepdims=True)

    def _parts(self, x: Variable) -> tuple[Variable, Variable, Variable]:
        """The shift, the shifted values, and the sum of their exponentials."""
        x = converted(x, dtypes.widened(x.dtype))
        peak = Maximum(self.axes, allow_empty=True)(x)
        shift = where(isfinite(peak), peak, 0)
        shifted = x - spread_like(shift, self.axes, x)
        return shift, shifted, Sum(self.axes)(exp(shifted))

    def _spread_sum(self, x: Variable) -> Variable:
        return spread_like(x.sum(self.axes), self.axes, x)


@record
class Softmax(Normalizing):
    def reference(self, x: np.ndarray) -> np.ndarray:
        shift, total = self._numpy_parts(x)
        return np.exp(x - shift) / total

    def grad(self, inputs: Variables, outputs: Variables, seeds: Variables) -> Gradients:
        return [outputs[0] * (seeds[0] - self._spread_sum(seeds[0] * outputs[0]))]

    def decompose(self, *inputs: Variable) -> Variable:
        _, shifted, total = self._parts(*inputs)
        # A total is at least 1 unless the result is NaN, so its reciprocal loses nothing.
        return converted(exp(shifted) * spread_like(1 / total, self.axes, shifted), inputs[0].dtype)


@record
class LogSoftmax(Normalizing):
    def reference(self, x: np.ndarray) -> np.ndarray:
        shift, total = self._numpy_parts(x)
        return x - shift - np.log(total)

    def grad(self, inputs: Variables, outputs: Variables, seeds: Variables) -> Gradients:
        return [seeds[0] - Softmax(self.axes)(inputs[0]) * self._spread_sum(seeds[0])]

    def decompose(self, *inputs: Variable) -> Variable:
        _, shifted, total = self._parts(*inputs)
        return converted(shifted - spread_like(log(total), self.axes, shifted), inputs[0].dtype)


@record
class LogSumExp(Normalizing):
    @property
    def label(self) -> str:
        return "logsumexp"

    def infer(self, x: TensorType) -> TensorType:
        return TensorType(without(x.shape, self.axes), x.dtype)

    def reference(self, x: np.ndarray) -> np.ndarray:
        shift, total = self._numpy_parts(x)
        return np.squeeze(shift + np.log(total), self.axes)

    def grad(self, inputs: Variables, outputs: Variables, seeds: Variables) -> Gradients:
        return [spread_like(seeds[0], self.axes, inputs[0]) * Softmax(self.axes)(inputs[0])]

    def decompose(self, *inputs: Variable) -> Variable:
        shift, _, total = self._parts(*inputs)
        return converted(shift + log(total), inputs[0].dtype)


def _as_float(value: Any) -> Variable:
    x = as_variable(value)
    return converted(x, floating(x.dtype))


def _normalized(op: type[Normalizing], value: Any, axis: Axes) -> Variable:
    x = _as_float(value)
    return op(tuple(sorted(checked_axes(axis, x.ndim))))(x)


@operation
def softmax(x: Any, axis: Axes = -1) -> Variable:
    """`exp(x)` scaled to sum to 1 along `axis`."""
    return _normalized(Softmax, x, axis)


@operation
def log_softmax(x: Any, axis: Axes = -1) -> Variable:
    """The logarithm of the softmax, exact also where that underflows."""
    return _normalized(LogSoftmax, x, axis)


@operation
def logsumexp(x: Any, axis: Axes = -1, *, keepdims: bool = False) -> Variable:
    """`log(sum(exp(x)))` along `axis`, without overflow."""
    return reduced(LogSumExp, _as_float(x), axis, keepdims)
