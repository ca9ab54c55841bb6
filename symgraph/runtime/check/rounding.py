"""Tells faults from rounding, by measuring what rounding can do.

No fixed tolerance would serve: cancellation magnifies an error without limit, and a tie turns the
least one into another answer. So the reference runs again with noise wherever an op rounds, and
each element may be off by about as much as that moves it.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from symgraph.graph import Node, dtypes
from symgraph.ops.attention import Attending
from symgraph.ops.c_op import COp
from symgraph.ops.cast import Cast
from symgraph.ops.collectives import AllReduce
from symgraph.ops.conv import Conv
from symgraph.ops.ctc import CtcLoss
from symgraph.ops.elementwise import Elementwise
from symgraph.ops.gather import Scatter
from symgraph.ops.matmul import MatMul
from symgraph.ops.random import StandardNormal
from symgraph.ops.reduce import Product, Sum
from symgraph.ops.softmax import Normalizing
from symgraph.ops.user_ops import runs_in_python
from symgraph.runtime.check.watching import Arrays, Visit, is_users_c_op

_TRIALS = 32  # At most. The noise grows from one to the next.
_ULPS = 16  # The noise of one op in the first trial.
_OF_PRODUCTS = {"full": 0, "tf32": 2.0**-10, "bfloat16": 2.0**-7}  # In float32, by the precision.
_MARGIN = 3
_RARE = 50  # For so many elements that noise explains, one may need a chance that no trial had.
# Each of their results rounds many terms.
_COMBINING = (AllReduce, Attending, COp, Normalizing, Product, Scatter, Sum)
_EXACT = {
    *("absolute", "fabs", "negative", "positive", "copysign", "sign", "heaviside", "where"),
    *("maximum", "minimum", "fmax", "fmin", "relu", "floor", "ceil", "trunc", "rint"),
}


def _rounding(dtype: np.dtype) -> float:
    """Half precision is only stored, so it rounds once."""
    stored, computed = (float(dtypes.finfo(d).eps) for d in (dtype, dtypes.widened(dtype)))
    return max(stored, _ULPS * computed)


class Noise:
    """A watcher that stands for another way to round."""

    def __init__(self, trial: int, precision: str) -> None:
        self._random = np.random.default_rng(trial)
        self._scale, self._joins_ties = 1 + trial / 8, trial % 2 == 1
        self._of_products = _OF_PRODUCTS[precision]
        self._leanings: dict[Node, float] = {}

    def __call__(self, visit: Visit) -> Arrays:
        node, op, inputs = visit.node, visit.node.op, visit.inputs
        if isinstance(op, _COMBINING) and not runs_in_python(op):
            return self._combined(visit)
        outputs = visit.compute(inputs)
        if isinstance(op, Elementwise) and op.label in ("equal", "not_equal") and self._joins_ties:
            return [np.asarray(self._are_close(node, *inputs) == (op.label == "equal"))]
        rounds = op.label not in _EXACT and isinstance(op, (Elementwise, StandardNormal))
        if rounds or (isinstance(op, Cast) and outputs[0].itemsize < inputs[0].itemsize):
            return [self._shaken(node, outputs[0], _rounding)]
        return outputs

    def _are_close(self, node: Node, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """Noise parts equal numbers by itself, but would rarely make two equal."""
        if not dtypes.is_float(a.dtype) or not any(v.node for v in node.inputs):
            return a == b
        return np.isclose(a.astype(float), b.astype(float), 8 * self._scale * _rounding(a.dtype), 0)

    def _combined(self, visit: Visit) -> Arrays:
        node, op = visit.node, visit.node.op
        growth = max(1, math.sqrt(max((x.size for x in visit.inputs), default=1)) / 16)
        multiplies = isinstance(op, (Attending, Conv, MatMul)) or is_users_c_op(op)

        def amount(dtype: np.dtype) -> float:
            least = self._of_products if multiplies and dtype == dtypes.FLOAT32 else 0
            return max(least, _rounding(dtype), growth * _rounding(dtypes.widened(dtype)))

        outputs = visit.compute([self._shaken(node, x, amount) for x in visit.inputs])
        # Their algorithms subtract, so a small result has the error of a typical one.
        cancels = isinstance(op, (Attending, Conv, CtcLoss)) or is_users_c_op(op)
        return [self._shaken(node, y, amount, _typical(y) if cancels else 0) for y in outputs]

    def _shaken(
        self, node: Node, x: np.ndarray, amount: Callable[[np.dtype], float], floor: float = 0
    ) -> np.ndarray:
        if not dtypes.is_float(x.dtype):
            return x
        # Errors may all lean one way, and then no sum or loop averages them out.
        leaning = self._leanings.setdefault(node, self._random.uniform(-1, 1))
        noise = (leaning + self._random.uniform(-1, 1, x.shape)) * self._scale * amount(x.dtype)
        wide = x.astype(float)
        return np.where(np.isfinite(wide), wide + noise * (abs(wide) + floor), wide).astype(x.dtype)


def _typical(x: np.ndarray) -> float:
    finite = abs(wide := x.astype(float))[np.isfinite(wide)]
    return float(finite.mean()) if finite.size else 0


class Difference(NamedTuple):
    position: int  # Among the arrays that were compared.
    problem: str
    error: type[Exception] = AssertionError


def first_difference(
    actual: Arrays, expected: Arrays, again: Callable[[Noise], Arrays | None], precision: str
) -> Difference | None:
    """What rounding does not explain. `again` computes `expected` with noise."""
    with np.errstate(all="ignore"):
        pairs = enumerate(zip(actual, expected, strict=True))
        doubts = {position: _Doubt(*pair) for position, pair in pairs}
        for trial in range(_TRIALS + 1):
            if not (doubts := {n: doubt for n, doubt in doubts.items() if doubt.remains}):
                return None
            if trial < _TRIALS and (noisy := again(Noise(trial, precision))) is not None:
                for position, doubt in doubts.items():
                    doubt.allow_for(noisy[position])
    position, doubt = next(iter(doubts.items()))
    return Difference(position, *doubt.verdict())


def at(index: tuple[int, ...]) -> str:
    return f" at [{', '.join(map(str, index))}]" if index else ""


def first_of(mask: np.ndarray) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(np.argmax(mask), np.shape(mask))))


def _distance(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Infinite between integers that differ, and between NaN and a number."""
    if not dtypes.is_float(a.dtype):
        return np.where(a == b, 0, np.inf)
    a, b = a.astype(float), b.astype(float)
    gap = np.where((a == b) | (np.isnan(a) & np.isnan(b)), 0, abs(a - b))
    return np.where(np.isnan(gap), np.inf, gap)


class _Doubt:
    """The elements of one array that are further from the reference than is explained so far."""

    def __init__(self, actual: np.ndarray, expected: np.ndarray) -> None:
        self._actual, self._expected = actual, expected
        self._fits = actual.shape == expected.shape
        self._open = self._new_nans = np.asarray(not self._fits)
        if self._fits:
            self._gap, slack = _distance(actual, expected), np.zeros(())
            if dtypes.is_float(expected.dtype):
                size = np.nan_to_num(abs(expected.astype(float)), posinf=0)
                slack = _rounding(expected.dtype) * size + float(dtypes.finfo(expected.dtype).tiny)
                self._new_nans = np.isnan(actual) & ~np.isnan(expected)
            self._open = self._gap > slack
        self._at_first = np.count_nonzero(self._open)

    @property
    def remains(self) -> bool:
        return bool(self._open.any())

    def allow_for(self, noisy: np.ndarray) -> None:
        if noisy.shape != self._expected.shape:  # A tie decides the size.
            self._open = np.asarray(False)
        elif self._fits:
            allowed = _MARGIN * _distance(noisy, self._expected)
            self._open = self._open & ((self._gap > allowed) | self._new_nans)
            if np.count_nonzero(self._open) * _RARE <= self._at_first:
                self._open = self._open & ((self._gap > allowed.max()) | self._new_nans)

    def verdict(self) -> tuple[str, type[Exception]]:
        actual, expected = self._actual, self._expected
        if not self._fits:
            problem = f"gives the shape {actual.shape}, but the reference {expected.shape}"
            return problem, AssertionError
        index, count = first_of(self._open), np.count_nonzero(self._open)
        problem = f"gives {actual[index]!s}{at(index)}, but the reference {expected[index]!s}"
        problem += f"; {count} of {actual.size} elements differ" if count > 1 else ""
        return problem, FloatingPointError if (self._open & self._new_nans)[
            index
        ] else AssertionError
