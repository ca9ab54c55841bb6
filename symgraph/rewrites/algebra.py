"""Folding and algebra. No rule here hides a NaN or the sign of a zero: `x / x` and `0 * x` stay."""

import math

import numpy as np

from symgraph.graph import Constant, Strength, Variable, dtypes
from symgraph.graph.leaves import constant
from symgraph.ops.arithmetic import add, divide, multiply, negative, positive, square, subtract
from symgraph.ops.cast import Cast, converted
from symgraph.ops.logic import select
from symgraph.ops.lowering import Decomposable, Looped
from symgraph.ops.maths import power, sqrt
from symgraph.rewrites.rules import Phase, either_order, number, operands, rule


@rule(Phase.CANONICALIZE, Looped, Decomposable)
def fold_constants(output: Variable, *inputs: Variable) -> Variable | None:
    if not inputs or not isinstance(inputs[0], Constant):
        return None
    values = [x.value for x in inputs if isinstance(x, Constant)]
    size = output.type.size
    if not output.node or len(values) < len(inputs) or not isinstance(size, int):
        return None
    if size > max(1, sum(value.size for value in values[: output.node.op.array_inputs])):
        return None  # A loop computes it faster than memory holds it.
    try:
        with np.errstate(all="ignore"):
            value = np.array(output.node.op.reference(*values), output.dtype, order="C")
    except (IndexError, ValueError):
        return None  # Bad data fails the call, as it would without folding.
    return Constant(value, Strength.FIRM if output.type.value is None else Strength.WEAK)


def _is_exact_zero(x: Variable, sign: float) -> bool:
    value = number(x)
    return value == 0 and (not dtypes.is_float(x.dtype) or math.copysign(1, value) == sign)


@rule(Phase.CANONICALIZE, add)
def add_zero(output: Variable, *terms: Variable) -> Variable | None:
    return next((a for a, b in either_order(terms) if _is_exact_zero(b, -1)), None)


@rule(Phase.CANONICALIZE, subtract)
def subtract_zero(output: Variable, a: Variable, b: Variable) -> Variable | None:
    return a if _is_exact_zero(b, 1) else None


@rule(Phase.CANONICALIZE, multiply)
def multiply_by_one(output: Variable, *factors: Variable) -> Variable | None:
    for a, b in either_order(factors):
        if (value := number(b)) in (1, -1):
            return a if value == 1 else -a
    return None


@rule(Phase.CANONICALIZE, multiply)
def combine_factors(output: Variable, *factors: Variable) -> Variable | None:
    """`(x * a) * b` is `x * (a * b)` for numbers, unless that overflows or underflows."""
    for inner, b in either_order(factors if dtypes.is_float(output.dtype) else ()):
        for x, a in either_order(operands(inner, multiply)):
            if number(a) and number(b) and _is_normal(number(a) * number(b), output.dtype):
                return x * (number(a) * number(b))
    return None


def _is_normal(value: float, dtype: np.dtype) -> bool:
    return float(dtypes.finfo(dtype).tiny) <= abs(value) <= float(dtypes.finfo(dtype).max)


@rule(Phase.CANONICALIZE, divide)
def divide_by_power_of_two(output: Variable, x: Variable, divisor: Variable) -> Variable | None:
    value = number(divisor)
    if value and abs(math.frexp(value)[0]) == 0.5 and _is_normal(1 / value, output.dtype):
        return x * (1 / value)
    return None


@rule(Phase.CANONICALIZE, positive, negative)
def cancel_signs(output: Variable, x: Variable) -> Variable | None:
    if operands(output, positive):
        return x
    return next(iter(operands(x, negative)), None)


@rule(Phase.CANONICALIZE, add, subtract)
def absorb_negation(output: Variable, a: Variable, b: Variable) -> Variable | None:
    for negated in operands(b, negative):
        return a - negated if operands(output, add) else a + negated
    return None


@rule(Phase.CANONICALIZE, select)
def known_condition(output: Variable, c: Variable, a: Variable, b: Variable) -> Variable | None:
    if a is b:
        return a
    return None if number(c) is None else a if number(c) else b


@rule(Phase.CANONICALIZE, Cast)
def needless_cast(output: Variable, x: Variable) -> Variable | None:
    if x.dtype == output.dtype:
        return x
    for source in operands(x, Cast):
        is_alike = source.dtype.kind == x.dtype.kind or dtypes.widened(source.dtype) == x.dtype
        if (is_alike and source.dtype.itemsize < x.dtype.itemsize) or source.dtype == dtypes.BOOL:
            return converted(source, output.dtype)
    return None


@rule(Phase.SPECIALIZE, Cast)
def cast_choices(output: Variable, x: Variable) -> Variable | None:
    """`where(c, 1.0, 0.0)` is chosen in the dtype that it is used in, not in float64."""
    inputs = operands(x, select)
    if not inputs or not all(isinstance(choice, Constant) for choice in inputs[1:]):
        return None
    return select.op(inputs[0], *(Cast(output.dtype)(choice) for choice in inputs[1:]))


@rule(Phase.SPECIALIZE, power)
def small_power(output: Variable, x: Variable, exponent: Variable) -> Variable | None:
    match number(exponent), dtypes.is_float(x.dtype):
        case 0, _:
            return constant(1, x.dtype)
        case 1, _:
            return x
        case 2, _:
            return square(x)
        case 3, _:
            return square(x) * x
        case 4, _:
            return square(square(x))
        case 0.5, True:
            return sqrt(x)
        case -1, True:
            return 1 / x
    return None
