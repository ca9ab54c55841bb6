"""The parts of floating-point numbers, and their neighbours."""

from typing import Any

import numpy as np

from symgraph.graph import Variable, as_variable, dtypes, operation
from symgraph.ops.arithmetic import clip, copysign, ldexp, maximum, trunc
from symgraph.ops.cast import astype, converted, deciding_dtypes
from symgraph.ops.creation import ones
from symgraph.ops.elementwise import ScalarFunction, floating
from symgraph.ops.identity import stop_gradient
from symgraph.ops.logic import isinf, isnan, where

_fraction = ScalarFunction(
    "fraction",
    lambda x: np.modf(x)[0],
    "copysign(fabs({0}) == infinity() ? 0 : {0} - trunc({0}), {0})",
    lambda g, y, x: g,
)
_exponent = ScalarFunction(
    "exponent",
    lambda x: np.where(np.isfinite(x), np.frexp(x)[1], 0),
    "{0} != 0 && fabs({0}) < infinity() ? logb({0}) + 1 : 0",
)


def _as_floats(*values: Any) -> list[Variable]:
    operands = [as_variable(value) for value in values]
    return [converted(x, floating(*deciding_dtypes(operands))) for x in operands]


def _gap_above(magnitude: Variable) -> Variable:
    """The distance from a finite number that is not negative to the next."""
    info = dtypes.finfo(magnitude.dtype)
    exponent = frexp(maximum(magnitude, float(info.tiny)))[1] - 1
    return ldexp(ones((), magnitude.dtype), exponent - int(info.nmant))


@operation
def modf(x: Any) -> tuple[Variable, Variable]:
    """The fractional and the whole part, both with the sign of `x`."""
    [x] = _as_floats(x)
    return _fraction(x), trunc(x)


@operation
def frexp(x: Any) -> tuple[Variable, Variable]:
    """A mantissa of a size in `[0.5, 1)` and an exponent, with `x == mantissa * 2**exponent`."""
    [x] = _as_floats(x)
    exponent = astype(_exponent(x), dtypes.INT32)
    return ldexp(x, -exponent), exponent


@operation
def nextafter(x1: Any, x2: Any) -> Variable:
    """The number next to `x1` in the direction of `x2`. The gradient is that of `x1`."""
    x, goal = _as_floats(x1, x2)
    largest = float(dtypes.finfo(x.dtype).max)
    size = clip(abs(x), 0, largest)
    outer = _gap_above(size)
    inner = _gap_above(size - outer)  # Half as wide below a power of two.
    grows = (x == 0) | ((goal > x) == (x > 0))
    step = stop_gradient(where(grows, outer, -inner))
    moved = copysign(where(isinf(x), largest, abs(x) + step), where(x == 0, goal, x))
    return where((x == goal) | isnan(goal), goal, moved)


@operation
def spacing(x: Any) -> Variable:
    """The step from `x` to the next number away from 0."""
    [x] = _as_floats(x)
    return stop_gradient(nextafter(x, where(x < 0, -np.inf, np.inf)) - x)
