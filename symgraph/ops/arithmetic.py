"""Arithmetic, rounding and extrema. Integers wrap, and divide by zero to 0, as in NumPy."""

import operator
from typing import Any

import numpy as np

from symgraph.graph import Variable, as_variable, dtypes, operation, sizes
from symgraph.ops.cast import converted
from symgraph.ops.elementwise import ScalarFunction, floating, not_boolean, not_floating, numeric
from symgraph.ops.logic import isinf, isnan, signbit, where


def _true_quotient(*operands: np.dtype) -> np.dtype:
    common = dtypes.promote(*operands)
    return common if dtypes.is_float(common) else dtypes.FLOAT64


add = ScalarFunction(
    "add",
    np.add,
    "{0} + {1}",
    lambda g, _, a, b: (g, g),
    integer_code="wrapping({0}) + wrapping({1})",
    on_sizes=operator.add,
)
subtract = ScalarFunction(
    "subtract",
    np.subtract,
    "{0} - {1}",
    lambda g, _, a, b: (g, -g),
    integer_code="wrapping({0}) - wrapping({1})",
    computes_in=not_boolean,
    on_sizes=operator.sub,
)
multiply = ScalarFunction(
    "multiply",
    np.multiply,
    "multiply({0}, {1})",
    lambda g, _, a, b: (g * b, g * a),
    on_sizes=operator.mul,
)
divide = ScalarFunction(
    "divide",
    np.divide,
    "{0} / {1}",
    lambda g, result, a, b: (g / b, -(g / b) * result),
    computes_in=_true_quotient,
)
floor_divide = ScalarFunction(
    "floor_divide",
    np.floor_divide,
    "floor_divide({0}, {1})",
    computes_in=numeric,
    on_sizes=sizes.floor_divide,
)
remainder = ScalarFunction(
    "remainder",
    np.remainder,
    "remainder({0}, {1})",
    lambda g, _, a, b: (g, -g * (a // b)),
    computes_in=numeric,
    on_sizes=sizes.remainder,
)
fmod = ScalarFunction(
    "fmod",
    np.fmod,
    "fmod({0}, {1})",
    lambda g, result, a, b: (g, -g * rint((a - result) / b)),
    integer_code="truncated_remainder({0}, {1})",
    computes_in=numeric,
)
negative = ScalarFunction(
    "negative",
    np.negative,
    "-{0}",
    lambda g, _, x: -g,
    integer_code="-wrapping({0})",
    computes_in=not_boolean,
    on_sizes=operator.neg,
)
positive = ScalarFunction(
    "positive", np.positive, "{0}", lambda g, _, x: g, computes_in=not_boolean, on_sizes=lambda x: x
)
absolute = ScalarFunction(
    "absolute",
    np.absolute,
    "fabs({0})",
    lambda g, _, x: g * sign(x),
    integer_code="magnitude({0})",
    on_sizes=lambda x: sizes.maximum(x, -x),
)
fabs = ScalarFunction("fabs", np.fabs, "fabs({0})", absolute.derivative, computes_in=floating)
sign: ScalarFunction = ScalarFunction(
    "sign", np.sign, "{0} != {0} ? {0} : ({0} > 0) - ({0} < 0)", computes_in=not_boolean
)
copysign = ScalarFunction(
    "copysign",
    np.copysign,
    "copysign({0}, {1})",
    lambda g, _, a, b: (where(signbit(b), -g, g) * sign(a), None),
    computes_in=floating,
)
heaviside = ScalarFunction(
    "heaviside",
    np.heaviside,
    "{0} != {0} ? {0} : {0} == 0 ? {1} : {0} > 0",
    lambda g, _, x, at_zero: (None, where(x == 0, g, 0)),
    computes_in=floating,
)
square = ScalarFunction(
    "square", np.square, "multiply({0}, {0})", lambda g, _, x: g * (2 * x), computes_in=numeric
)
reciprocal = ScalarFunction(
    "reciprocal",
    np.reciprocal,
    "1 / {0}",
    lambda g, result, x: -g * square(result),
    integer_code="magnitude({0}) == 1 ? {0} : 0",
    computes_in=numeric,
)


_scale: ScalarFunction = ScalarFunction(
    "ldexp",
    lambda x, exponent: np.ldexp(x, exponent.astype(dtypes.INT32)),
    "ldexp({0}, {1})",
    lambda g, _, x, exponent: (_scale(g, exponent), None),
    computes_in=floating,
)


@operation
def ldexp(x1: Any, x2: Any) -> Variable:
    """`x1 * 2**x2` for an integer exponent."""
    x, exponent = as_variable(x1), as_variable(x2)
    dtype = floating(x.dtype)
    not_floating(exponent.dtype)
    bounded = converted(clip(converted(exponent, dtypes.INT64), -4096, 4096), dtypes.widened(dtype))
    return converted(_scale(converted(x, bounded.dtype), bounded), dtype)


def _rounding(reference: np.ufunc) -> ScalarFunction:
    name = reference.__name__
    return ScalarFunction(
        name,
        lambda x: reference(x) if dtypes.is_float(x.dtype) else x,
        name + "({0})",
        integer_code="{0}",
    )


floor = _rounding(np.floor)
ceil = _rounding(np.ceil)
trunc = _rounding(np.trunc)
rint: ScalarFunction = ScalarFunction("rint", np.rint, "rint({0})", computes_in=floating)


def _to_winner(g: Variable, result: Variable, a: Variable, b: Variable) -> tuple[Variable, ...]:
    """The gradient of an extremum goes to the operand that it is, in halves for a tie."""
    share = where(a == b, g * 0.5, g)
    return tuple(where((x == result) | isnan(result), share, 0) for x in (a, b))


maximum = ScalarFunction(
    "maximum", np.maximum, "maximum({0}, {1})", _to_winner, on_sizes=sizes.maximum
)
minimum = ScalarFunction(
    "minimum", np.minimum, "minimum({0}, {1})", _to_winner, on_sizes=sizes.minimum
)
fmax = ScalarFunction("fmax", np.fmax, "{0} > {1} || {1} != {1} ? {0} : {1}", _to_winner)
fmin = ScalarFunction("fmin", np.fmin, "{0} < {1} || {1} != {1} ? {0} : {1}", _to_winner)
relu = ScalarFunction(
    "relu",
    lambda x: np.where(x <= 0, np.zeros((), x.dtype), x),
    "{0} <= 0 ? 0 : {0}",
    lambda g, result, x: where(result <= 0, 0, g),
)


@operation
def divmod(x1: Any, x2: Any) -> tuple[Variable, Variable]:
    """The floored quotient and the remainder."""
    return floor_divide(x1, x2), remainder(x1, x2)


@operation
def clip(a: Any, min: Any = None, max: Any = None) -> Variable:
    """Limit values to a range. At a limit the gradient goes to `a`."""
    x = as_variable(a)
    if min is not None and not _is_beyond(min, x.dtype, side=0):
        x = where((x < min) | isnan(min), min, x)
    if max is not None and not _is_beyond(max, x.dtype, side=1):
        x = where((x > max) | isnan(max), max, x)
    return x


def _is_beyond(limit: Any, dtype: np.dtype, side: int) -> bool:
    """Whether a Python integer lies outside an integer dtype, where it can have no effect."""
    if type(limit) is not int or not dtypes.is_integer(dtype):
        return False
    low, high = dtypes.limits(dtype)
    return limit > high if side else limit < low


@operation
def round(a: Any, decimals: int = 0) -> Variable:
    """Round to so many decimals, halves to even."""
    x, scale = as_variable(a), 10.0 ** abs(decimals)
    if decimals < 0:
        return converted(rint(x / scale) * scale, x.dtype)
    if dtypes.is_integer(x.dtype):
        return x
    return rint(x * scale) / scale if decimals else rint(x)


@operation
def nan_to_num(x: Any, *, nan: float = 0.0, posinf: Any = None, neginf: Any = None) -> Variable:
    """Replace NaN and infinities, by default with 0 and the largest finite numbers."""
    x = as_variable(x)
    if not dtypes.is_float(x.dtype):
        return x
    largest = float(dtypes.finfo(x.dtype).max)
    ends = largest if posinf is None else posinf, -largest if neginf is None else neginf
    finite = where(x > 0, *(converted(end, x.dtype) for end in ends))
    return where(isnan(x), nan, where(isinf(x), finite, x))


@operation
def isclose(
    a: Any, b: Any, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Variable:
    """Whether `abs(a - b) <= atol + rtol * abs(b)`; infinities must be equal."""
    a, b = as_variable(a), as_variable(b) * 1.0
    close = ((absolute(a - b) <= atol + rtol * absolute(b)) & ~isinf(b)) | (a == b)
    return close | (isnan(a) & isnan(b)) if equal_nan else close
