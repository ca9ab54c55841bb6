"""Cumulative products, as a linear recurrence. Its gradient is another, so nothing is divided."""

from typing import Any, ClassVar

import numpy as np

from symgraph.graph import Gradients, TensorType, Variable, Variables, operation
from symgraph.graph.records import record
from symgraph.ops.c_op import C_CODE, COp
from symgraph.ops.creation import full, positions
from symgraph.ops.cumsum import running
from symgraph.ops.logic import where
from symgraph.ops.reordering import roll
from symgraph.ops.sizes import dim


@record
class Recurrence(COp):
    """`y[i] = a[i] * y[i - 1] + b[i]` from `y[0] = b[0]`; with `reverse`, from the axis' end."""

    axis: int
    reverse: bool = False

    files: ClassVar = {"cpu": C_CODE / "cpu_recurrence.c", "cuda": C_CODE / "cuda_recurrence.c"}
    capturable = True
    concurrent = True

    def only_launches(self, kernels: str) -> bool:
        return True

    def infer(self, a: TensorType, b: TensorType) -> TensorType:
        return TensorType(a.shape, a.dtype)

    def reference(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        result = b.copy()
        factors, y = (np.moveaxis(x, self.axis, 0)[:: self._step] for x in (a, result))
        for i in range(1, len(y)):
            y[i] += factors[i] * y[i - 1]
        return result

    def grad(self, inputs: Variables, outputs: Variables, seeds: Variables) -> Gradients:
        a, [y] = inputs[0], outputs
        backwards = Recurrence(self.axis, not self.reverse)
        for_b = backwards(roll(a, -self._step, self.axis), seeds[0])
        is_first = positions(a, self.axis) == (dim(a, self.axis) - 1 if self.reverse else 0)
        return [where(is_first, 0, for_b * roll(y, self._step, self.axis)), for_b]

    @property
    def _step(self) -> int:
        return -1 if self.reverse else 1


def _products(x: Variable, axis: int) -> Variable:
    nothing = full((), -0.0, x.dtype)  # Adding it changes no value, not even -0.0.
    return Recurrence(axis)(x, where(positions(x, axis) == 0, x, nothing))


@operation
def cumprod(a: Any, axis: int | None = None, dtype: Any = None) -> Variable:
    """The running products along an axis, or of the flattened array.

    Booleans and small integers are multiplied in 64 bits.
    """
    return running(_products, a, axis, dtype)
