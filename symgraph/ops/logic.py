"""Comparisons, selection, and logical and bitwise functions."""

from collections.abc import Callable
from typing import Any

import numpy as np

from symgraph.graph import Gradients, Strength, Variable, as_variable, dtypes, operation
from symgraph.ops.cast import astype, converted, promoted
from symgraph.ops.elementwise import ScalarFunction, floating, not_boolean, not_floating, numeric


class Comparison(ScalarFunction):
    """Integers compare by value, whatever their types."""

    def apply(self, *operands: Variable) -> Variable:
        if not all(dtypes.is_integer(x.dtype) for x in operands):
            return super().apply(*operands)
        a, b = (_fitted(x, other) for x, other in (operands, operands[::-1]))
        common = dtypes.promote(a.dtype, b.dtype)
        if dtypes.is_integer(common):
            return self.broadcast_over(converted(a, common), converted(b, common))
        # No type holds both uint64 and a signed integer.
        signed, if_negative = (a, (-1, 0)) if a.dtype.kind == "i" else (b, (0, -1))
        unsigned = self.broadcast_over(astype(a, dtypes.UINT64), astype(b, dtypes.UINT64))
        return where(less(signed, 0), self.reference(*if_negative), unsigned)


def _fitted(x: Variable, other: Variable) -> Variable:
    low, high = dtypes.limits(other.dtype)
    fits = isinstance(x.type.value, int) and low <= x.type.value <= high
    return converted(x, other.dtype) if fits and other.strength is not Strength.WEAK else x


def _comparison(reference: np.ufunc, symbol: str) -> ScalarFunction:
    return Comparison(reference.__name__, reference, f"{{0}} {symbol} {{1}}", is_predicate=True)


equal = _comparison(np.equal, "==")
not_equal = _comparison(np.not_equal, "!=")
less = _comparison(np.less, "<")
less_equal = _comparison(np.less_equal, "<=")
greater = _comparison(np.greater, ">")
greater_equal = _comparison(np.greater_equal, ">=")


def _predicate(reference: np.ufunc, code: str) -> ScalarFunction:
    name = reference.__name__
    return ScalarFunction(name, reference, code, computes_in=floating, is_predicate=True)


isnan = _predicate(np.isnan, "{0} != {0}")
isinf = _predicate(np.isinf, "fabs({0}) == infinity()")
isfinite = _predicate(np.isfinite, "fabs({0}) < infinity()")
signbit = _predicate(np.signbit, "sign_bit({0})")


def _logical(reference: np.ufunc, code: str) -> ScalarFunction:
    return ScalarFunction(reference.__name__, reference, code, computes_in=lambda *_: dtypes.BOOL)


logical_and = _logical(np.logical_and, "{0} & {1}")
logical_or = _logical(np.logical_or, "{0} | {1}")
logical_xor = _logical(np.logical_xor, "{0} != {1}")
logical_not = _logical(np.logical_not, "!{0}")


def _bitwise(reference: np.ufunc, code: str) -> ScalarFunction:
    return ScalarFunction(reference.__name__, reference, code, computes_in=not_floating)


bitwise_and = _bitwise(np.bitwise_and, "{0} & {1}")
bitwise_or = _bitwise(np.bitwise_or, "{0} | {1}")
bitwise_xor = _bitwise(np.bitwise_xor, "{0} ^ {1}")
invert = _bitwise(np.invert, "invert({0})")


def _on_integers(reference: np.ufunc, booleans: Callable[..., np.dtype]) -> ScalarFunction:
    name = reference.__name__
    return ScalarFunction(
        name, reference, name + "({0}, {1})", computes_in=lambda *d: booleans(not_floating(*d))
    )


left_shift = _on_integers(np.left_shift, booleans=numeric)
right_shift = _on_integers(np.right_shift, booleans=numeric)
gcd = _on_integers(np.gcd, booleans=not_boolean)
lcm = _on_integers(np.lcm, booleans=not_boolean)


def _to_chosen(g: Variable, _: Variable, condition: Variable, *choices: Variable) -> Gradients:
    return None, where(condition, g, 0), where(condition, 0, g)


select: ScalarFunction = ScalarFunction("where", np.where, "{0} ? {1} : {2}", _to_chosen)


@operation
def where(condition: Any, x: Any, y: Any) -> Variable:
    """`x` where the condition holds, else `y`. Both are computed."""
    return select.broadcast_over(converted(as_variable(condition), dtypes.BOOL), *promoted(x, y))
