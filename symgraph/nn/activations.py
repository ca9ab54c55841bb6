"""Activations that are compositions of elementwise functions."""

import math
from typing import Any

from symgraph import ops
from symgraph.graph import Variable, as_variable, operation
from symgraph.ops.maths import sigmoid


@operation
def leaky_relu(x: Any, negative_slope: float = 0.01) -> Variable:
    """`x` above 0, else `negative_slope * x`."""
    x = as_variable(x)
    return ops.where(x > 0, x, x * negative_slope)


@operation
def prelu(x: Any, slopes: Any) -> Variable:
    """A leaky ReLU with one learned slope, or one for each channel on axis 1."""
    x, slopes = as_variable(x), as_variable(slopes)
    if slopes.ndim > 1 or (x.ndim < 2 and slopes.type.size != 1):
        raise ValueError("there must be one slope, or one for each channel on axis 1")
    along_channels = ops.expand_dims(slopes, tuple(range(1, x.ndim - 1))) if slopes.ndim else slopes
    return ops.where(x > 0, x, x * (along_channels if x.ndim else slopes.reshape(())))


@operation
def elu(x: Any, alpha: float = 1.0) -> Variable:
    """`x` above 0, else `alpha * (exp(x) - 1)`."""
    x = as_variable(x)
    return ops.where(x > 0, x, alpha * ops.expm1(ops.where(x > 0, 0, x)))


@operation
def gelu(x: Any, approximate: str = "none") -> Variable:
    """`x` times the normal distribution function; `approximate="tanh"` gives the cheaper form."""
    x = as_variable(x)
    if approximate == "none":
        return x * (0.5 * ops.erfc(x * -math.sqrt(0.5)))
    if approximate != "tanh":
        raise ValueError(f"approximate must be 'none' or 'tanh', not {approximate!r}")
    inner = ops.clip(x, -30, 30)  # Beyond that the factor is 0 or 1, and the cube may overflow.
    return x * sigmoid(2 * math.sqrt(2 / math.pi) * (inner + 0.044715 * inner**3))


@operation
def silu(x: Any) -> Variable:
    """`x * sigmoid(x)`."""
    return sigmoid(x) * x
