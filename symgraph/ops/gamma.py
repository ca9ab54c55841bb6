"""The logarithm of the gamma function and its derivatives. gamma.h has the same formulas in C."""

import ctypes
import math

import numpy as np

from symgraph.ops.elementwise import ScalarFunction, floating

# B(2), B(4), ...
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)
_ROOT, _ROOT_REST = 1.4616321449683622, 9.549995429965697e-17  # Digamma is 0 at their sum.
_SHIFT = 10  # From here on, the asymptotic series is exact in float64.


def _gammaln(x: np.ndarray) -> np.ndarray:
    """From the C library, since `math.lgamma` loses digits near the roots at 1 and 2."""
    lgamma = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)(("lgamma", ctypes.CDLL(None)))
    return np.vectorize(lgamma, otypes=[float])(x)


def _positive_digamma(x: np.ndarray) -> np.ndarray:
    """`digamma(x) - digamma(root)` term by term, so that nothing cancels near the root.

    Both arguments are shifted up by `digamma(x) = digamma(x + 1) - 1 / x`. `slope` is the divided
    difference of the asymptotic series, a polynomial in `1 / x**2`, between the two.
    """
    a, b = x + _SHIFT, _ROOT + _SHIFT
    series, slope = 0.0, np.zeros_like(x)
    for j, bernoulli in reversed(list(enumerate(_BERNOULLI, 1))):
        series = series / b**2 + bernoulli / (2 * j)
        slope = slope / a**2 + series
    distance = x - _ROOT - _ROOT_REST
    total = distance / a * (0.5 / b + slope / b**2 * (1 + b / a))
    total += sum(distance / (x + k) / (_ROOT + k) for k in reversed(range(_SHIFT)))
    return np.where(x == np.inf, x, total + np.log1p(distance / b))


def _digamma(x: np.ndarray) -> np.ndarray:
    x = x.astype(float)
    positive, rest = _positive_digamma(np.where(x < 0, 1 - x, x)), x - np.rint(x)
    from_half = np.copysign(0.5, rest) - rest  # Exact, so the cotangent is 0 at a half.
    cotangent = np.where(abs(rest) > 0.25, np.tan(np.pi * from_half), 1 / np.tan(np.pi * rest))
    reflected = np.where(rest == 0, np.nan, positive - np.pi * cotangent)
    return np.select([x < 0, x == 0], [reflected, -1 / x], positive)


def _hurwitz_zeta(s: int, x: np.ndarray) -> np.ndarray:
    """The sum of `(x + k) ** -s` over all k from 0, with the tail by Euler and Maclaurin."""
    shift = _SHIFT + 2 * s
    head, far = sum((x + k) ** -s for k in range(shift)), x + shift
    tail, factor = 1 / (s - 1) + 0.5 / far, np.full_like(x, 1 / (s - 1))
    for j, bernoulli in enumerate(_BERNOULLI, 1):
        factor = factor * (s + 2 * j - 3) * (s + 2 * j - 2) / ((2 * j - 1) * 2 * j) / far**2
        tail += bernoulli * factor
    return head + tail * far ** (1 - s)


def _polygamma(order: np.ndarray, x: np.ndarray) -> np.ndarray:
    """Below 0, the zeta sum is that over all integers, which is periodic, less the other terms."""
    x, s = x.astype(float), int(order) + 1
    parity, rest = (-1) ** s, x - np.rint(x)
    periodic = _hurwitz_zeta(s, abs(rest)) + parity * _hurwitz_zeta(s, 1 - abs(rest))
    reflected = np.where(rest < 0, parity, 1) * periodic - parity * _hurwitz_zeta(s, 1 - x)
    return parity * math.gamma(s) * np.where(x > 0, _hurwitz_zeta(s, x), reflected)


gammaln = ScalarFunction(
    "gammaln",
    _gammaln,
    "gammaln({0})",
    lambda g, y, x: g * digamma(x),
    computes_in=floating,
    costly=True,
)
digamma: ScalarFunction = ScalarFunction(
    "digamma",
    _digamma,
    "digamma({0})",
    lambda g, y, x: g * polygamma(1, x),
    computes_in=floating,
    costly=True,
)
# A derivative of digamma. The order is a scalar, and at least 1.
polygamma: ScalarFunction = ScalarFunction(
    "polygamma",
    _polygamma,
    "polygamma({0}, {1})",
    lambda g, y, order, x: (None, g * polygamma(order + 1, x)),
    computes_in=floating,
    costly=True,
)
