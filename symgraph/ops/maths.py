"""Powers, exponentials, logarithms and trigonometry."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from symgraph.graph import Variable, dtypes
from symgraph.ops.arithmetic import square
from symgraph.ops.bounds import InRange
from symgraph.ops.cast import converted, deciding_dtypes
from symgraph.ops.elementwise import ScalarFunction, floating, numeric
from symgraph.ops.logic import where

_LN2, _LN10 = math.log(2), math.log(10)


def _real(
    reference: Callable[..., Any], code: str, derivative: Callable[..., Any], costly: bool = True
) -> ScalarFunction:
    name = reference.__name__.lstrip("_")
    return ScalarFunction(name, reference, code, derivative, computes_in=floating, costly=costly)


def _sigmoid(x: np.ndarray) -> np.ndarray:
    small = np.exp(-np.abs(x))
    return np.where(x >= 0, 1, small) / (1 + small)


def _softplus(x: np.ndarray) -> np.ndarray:
    return np.logaddexp(x, np.zeros((), x.dtype))


def _erf(x: np.ndarray) -> np.ndarray:
    return np.vectorize(math.erf, otypes=[float])(x)


def _erfc(x: np.ndarray) -> np.ndarray:
    return np.vectorize(math.erfc, otypes=[float])(x)


def _log_sum_shares(g: Variable, a: Variable, b: Variable, scale: float) -> tuple[Variable, ...]:
    difference = (a - b) * scale
    return g * sigmoid(difference), g * sigmoid(-difference)


def _angle_derivative(g: Variable, _: Variable, a: Variable, b: Variable) -> tuple[Variable, ...]:
    radius = hypot(a, b)  # Its square may overflow or underflow.
    return g * (b / radius / radius), -g * (a / radius / radius)


sqrt = _real(np.sqrt, "sqrt({0})", lambda g, y, x: g / (2 * y))
cbrt = _real(np.cbrt, "cbrt({0})", lambda g, y, x: g / (3 * square(y)))
exp = _real(np.exp, "exp({0})", lambda g, y, x: g * y)
exp2 = _real(np.exp2, "exp2({0})", lambda g, y, x: g * y * _LN2)
expm1 = _real(np.expm1, "expm1({0})", lambda g, y, x: g * exp(x))
log = _real(np.log, "log({0})", lambda g, y, x: g / x)
log2 = _real(np.log2, "log2({0})", lambda g, y, x: g / (x * _LN2))
log10 = _real(np.log10, "log10({0})", lambda g, y, x: g / (x * _LN10))
log1p = _real(np.log1p, "log1p({0})", lambda g, y, x: g / (1 + x))
logaddexp = _real(
    np.logaddexp, "logaddexp({0}, {1})", lambda g, y, a, b: _log_sum_shares(g, a, b, 1)
)
logaddexp2 = _real(
    np.logaddexp2, "logaddexp2({0}, {1})", lambda g, y, a, b: _log_sum_shares(g, a, b, _LN2)
)
sigmoid: ScalarFunction = _real(_sigmoid, "sigmoid({0})", lambda g, y, x: g * (y * sigmoid(-x)))
softplus = _real(_softplus, "softplus({0})", lambda g, y, x: g * sigmoid(x))
erf = _real(_erf, "erf({0})", lambda g, y, x: g * exp(-square(x)) * (2 / math.sqrt(math.pi)))
erfc = _real(_erfc, "erfc({0})", lambda g, y, x: g * exp(-square(x)) * (-2 / math.sqrt(math.pi)))

sin = _real(np.sin, "sin({0})", lambda g, y, x: g * cos(x))
cos: ScalarFunction = _real(np.cos, "cos({0})", lambda g, y, x: -g * sin(x))
tan = _real(np.tan, "tan({0})", lambda g, y, x: g * (1 + square(y)))
arcsin = _real(np.arcsin, "asin({0})", lambda g, y, x: g / sqrt((1 - x) * (1 + x)))
arccos = _real(np.arccos, "acos({0})", lambda g, y, x: -g / sqrt((1 - x) * (1 + x)))
arctan = _real(np.arctan, "atan({0})", lambda g, y, x: g / (1 + square(x)))
arctan2 = _real(np.arctan2, "atan2({0}, {1})", _angle_derivative)
hypot: ScalarFunction = _real(
    np.hypot, "hypot({0}, {1})", lambda g, y, a, b: (g * (a / y), g * (b / y))
)
sinh = _real(np.sinh, "sinh({0})", lambda g, y, x: g * cosh(x))
cosh: ScalarFunction = _real(np.cosh, "cosh({0})", lambda g, y, x: g * sinh(x))
tanh = _real(np.tanh, "tanh({0})", lambda g, y, x: g * (1 - square(y)))
arcsinh = _real(np.arcsinh, "asinh({0})", lambda g, y, x: g / hypot(x, 1))
arccosh = _real(np.arccosh, "acosh({0})", lambda g, y, x: g / (sqrt(x - 1) * sqrt(x + 1)))
arctanh = _real(np.arctanh, "atanh({0})", lambda g, y, x: g / ((1 - x) * (1 + x)))
deg2rad: ScalarFunction = _real(
    np.deg2rad, "{0} * {T}(0.017453292519943295)", lambda g, y, x: deg2rad(g), False
)
rad2deg: ScalarFunction = _real(
    np.rad2deg, "{0} * {T}(57.29577951308232)", lambda g, y, x: rad2deg(g), False
)


float_power = ScalarFunction(
    "float_power",
    np.float_power,
    "pow({0}, {1})",
    lambda *operands: _power_derivative(*operands),
    computes_in=lambda *_: dtypes.FLOAT64,
    costly=True,
)


class Power(ScalarFunction):
    """As in NumPy, an integer refuses a negative exponent."""

    def apply(self, *operands: Variable) -> Variable:
        base, exponent = operands
        dtype = self.computes_in(*deciding_dtypes(operands))
        if dtypes.is_integer(dtype) and exponent.dtype.kind == "i":
            message = "an integer cannot be raised to the negative power %lld; use floats"
            if not isinstance(exponent.type.value, int):
                check = InRange(ValueError, message)
                exponent = check(converted(exponent, dtypes.INT64), 0, 2**63 - 1)
            elif exponent.type.value < 0:
                raise ValueError(message.replace("%lld", str(exponent.type.value)))
        return self.broadcast_over(converted(base, dtype), converted(exponent, dtype))


def _power_derivative(g: Variable, y: Variable, x: Variable, p: Variable) -> tuple[Variable, ...]:
    # x ** 0 is constant in x even at 0, and 0 ** p is constant in p.
    both_zero = (p == 0) & (x == 0)
    for_base = p * power(x, p - 1) if _is_nonzero(p) else p * power(where(both_zero, 1, x), p - 1)
    return g * for_base, g * y * log(where(x == 0, 1, x))


def _is_nonzero(x: Variable) -> bool:
    return bool(np.all(getattr(x, "value", 0) != 0))


power = Power(
    "power",
    np.power,
    "pow({0}, {1})",
    _power_derivative,
    integer_code="integer_power({0}, {1})",
    computes_in=numeric,
    costly=True,
)
