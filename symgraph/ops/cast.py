"""Casts, and NumPy 2's rules for the dtype that mixed operands meet in."""

from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

import numpy as np

from symgraph.graph import (
    Check,
    Constant,
    Gradients,
    Node,
    Size,
    Strength,
    TensorType,
    Variable,
    Variables,
    as_variable,
    dtypes,
    operation,
)
from symgraph.graph.records import record
from symgraph.loops.body import Body
from symgraph.loops.index import Index
from symgraph.loops.instructions import Ref
from symgraph.ops.lowering import Inlined
from symgraph.ops.sizes import Arithmetic

CAST_CODE = "cast<{T}>({0})"


@record
class Cast(Inlined, Arithmetic):
    """A change of dtype: asked for by the user, or `implicit` in promotion."""

    dtype: np.dtype
    implicit: bool = False

    def infer(self, x: TensorType) -> TensorType:
        return TensorType(x.shape, self.dtype)

    def checks(self, x: TensorType) -> Iterable[Check]:
        if self.implicit and x.value is not None and dtypes.is_integer(self.dtype):
            low, high = dtypes.limits(self.dtype)
            message = f"an integer does not fit in {self.dtype}"
            yield Check.at_least(x.value, low, message, OverflowError)
            yield Check.at_least(min(high, 2**63 - 1), x.value, message, OverflowError)

    def _strength(self, inputs: Variables, output: TensorType) -> Strength:
        return super()._strength(inputs, output) if self.implicit else Strength.FIRM

    def on_sizes(self, inputs: Sequence[Size]) -> Size | None:
        return inputs[0] if self.dtype in (dtypes.INT32, dtypes.INT64) else None

    def reference(self, x: np.ndarray) -> np.ndarray:
        return x.astype(self.dtype)

    def grad(self, inputs: Variables, outputs: Variables, seeds: Variables) -> Gradients:
        return [astype(seeds[0], inputs[0].dtype) if dtypes.is_float(inputs[0].dtype) else None]

    @property
    def cost(self) -> int:
        return 1

    def element(self, body: Body, node: Node, index: Index) -> Ref:
        return body.compute(CAST_CODE, self.dtype, body.read(node.inputs[0], index))


@operation
def astype(x: Any, dtype: Any) -> Variable:
    """`x` in another dtype. The result is never weak."""
    x, dtype = as_variable(x), dtypes.as_dtype(dtype)
    return x if x.dtype == dtype and x.strength is Strength.FIRM else Cast(dtype)(x)


@cache
def _implicit_cast(dtype: np.dtype) -> Cast:
    return Cast(dtype, implicit=True)


def converted(value: Any, dtype: np.dtype) -> Variable:
    """`value` in `dtype`, as promotion does it: a Python integer must fit."""
    x = as_variable(value)
    if x.dtype == dtype:
        return x
    result = _implicit_cast(dtype)(x)
    if isinstance(x, Constant) and x.strength is Strength.WEAK:
        with np.errstate(all="ignore"):
            exact = dtypes.is_integer(x.dtype) and dtypes.is_integer(dtype)
            array = dtypes.coerce(x.value, dtype) if exact else x.value.astype(dtype)
        return Constant(array, result.strength)
    return result


def deciding_dtypes(operands: Sequence[Variable]) -> list[np.dtype]:
    """The dtypes that have a say in promotion. A weak one has only if its kind is higher."""
    firm = [x.dtype for x in operands if x.strength is not Strength.WEAK]
    highest = max(map(dtypes.category, firm), default=-1)
    return firm + [x.dtype for x in operands if dtypes.category(x.dtype) > highest]


def promoted(*values: Any) -> list[Variable]:
    """The values as variables of their common dtype."""
    operands = [as_variable(value) for value in values]
    dtype = dtypes.promote(*deciding_dtypes(operands))
    return [converted(x, dtype) for x in operands]
