"""Scaled dot-product attention and its gradients.

They are ops so that the compiler can hand them to fused kernels. Where none apply, it writes them
out as `composed` has them. The operands are q, k and v, and last an optional array that is added to
the scores, with their full shape.
"""

from collections.abc import Iterable
from typing import Any, Literal

import numpy as np

from symgraph.graph import Check, Gradients, Op, TensorType, Variable, Variables, dtypes
from symgraph.graph.records import record
from symgraph.graph.types import best_known
from symgraph.ops.arithmetic import maximum
from symgraph.ops.broadcast import spread_like
from symgraph.ops.cast import converted
from symgraph.ops.creation import positions
from symgraph.ops.identity import stop_gradient
from symgraph.ops.logic import isfinite, where
from symgraph.ops.maths import exp
from symgraph.ops.reduce import Maximum
from symgraph.ops.softmax import Softmax

Operand = Literal["q", "k", "v"]
OPERANDS: tuple[Operand, ...] = ("q", "k", "v")
_KEYS = (3,)  # Their axis in the scores.


@record
class Attending(Op):
    causal: bool  # Whether query i sees only the keys up to i.

    def composed(self, *inputs: Variable) -> Variable:
        raise NotImplementedError

    def _weights(self, q: Variable, k: Variable, *bias: Variable) -> Variable:
        scores = sum(bias, (q @ k.mT) * _scale(q))
        if self.causal:
            scores = up_to_query(scores)
        return _softmax_or_zeros(scores) if bias else Softmax(_KEYS)(scores)

    def _numpy_weights(self, q: np.ndarray, k: np.ndarray, *bias: np.ndarray) -> np.ndarray:
        scores = sum(bias, q @ k.swapaxes(2, 3) * max(q.shape[3], 1) ** -0.5)
        if self.causal:
            scores = np.where(np.tri(*scores.shape[2:]) == 1, scores, -np.inf)
        peak = scores.max(3, initial=-np.inf, keepdims=True)
        shares = np.exp(scores - np.where(np.isfinite(peak), peak, 0))
        total = shares.sum(3, keepdims=True)
        return shares / (np.where(total == 0, 1, total) if bias else total)


@record
class Attention(Attending):
    def infer(self, q: TensorType, k: TensorType, v: TensorType, *_: TensorType) -> TensorType:
        batch = [best_known(*(x.shape[axis] for x in (q, k, v))) for axis in (0, 1)]
        return TensorType((*batch, q.shape[2], v.shape[3]), q.dtype)

    def checks(self, q: TensorType, k: TensorType, v: TensorType, *_: Any) -> Iterable[Check]:
        for x in (k, v):
            yield Check.equal(q.shape[0], x.shape[0], "q, k and v must have as many samples")
            yield Check.equal(q.shape[1], x.shape[1], "q, k and v must have as many heads")
        yield Check.equal(q.shape[3], k.shape[3], "q and k must have the same width")
        yield Check.equal(k.shape[2], v.shape[2], "k and v must have the same length")

    def reference(self, *inputs: np.ndarray) -> np.ndarray:
        q, k, v, *bias = (x.astype(float) for x in inputs)
        return self._numpy_weights(q, k, *bias) @ v

    def composed(self, *inputs: Variable) -> Variable:
        q, k, v, *bias = _widened(inputs)
        return converted(self._weights(q, k, *bias) @ v, inputs[0].dtype)

    def grad(self, inputs: Variables, outputs: Variables, seeds: Variables) -> Gradients:
        gradients = [AttentionGradient(self.causal, name)(*seeds, *inputs) for name in OPERANDS]
        if len(inputs) == len(OPERANDS):
            return gradients
        seed, q, k, v, bias = _widened([*seeds, *inputs])
        return [*gradients, _through_softmax(self._weights(q, k, bias), seed @ v.mT)]


@record
class AttentionGradient(Attending):
    """The gradient by one operand. The seed comes before the attention's operands."""

    operand: Operand

    def infer(self, seed: TensorType, *operands: TensorType) -> TensorType:
        return TensorType(operands[OPERANDS.index(self.operand)].shape, seed.dtype)

    def reference(self, *inputs: np.ndarray) -> np.ndarray:
        seed, q, k, v, *bias = (x.astype(float) for x in inputs)
        weights = self._numpy_weights(q, k, *bias)
        if self.operand == "v":
            return weights.swapaxes(2, 3) @ seed
        by_weights = seed @ v.swapaxes(2, 3)
        by_scores = weights * (by_weights - (weights * by_weights).sum(3, keepdims=True))
        product = by_scores @ k if self.operand == "q" else by_scores.swapaxes(2, 3) @ q
        return product * max(q.shape[3], 1) ** -0.5

    def composed(self, *inputs: Variable) -> Variable:
        seed, q, k, v, *bias = _widened(inputs)
        weights = self._weights(q, k, *bias)
        if self.operand == "v":
            return converted(weights.mT @ seed, inputs[0].dtype)
        by_scores = _through_softmax(weights, seed @ v.mT)
        product = by_scores @ k if self.operand == "q" else by_scores.mT @ q
        return converted(product * _scale(q), inputs[0].dtype)

    def grad(self, inputs: Variables, outputs: Variables, seeds: Variables) -> Gradients:
        outer, seed, q, k, v, *bias = _widened([*seeds, *inputs])
        weights, scale = self._weights(q, k, *bias), _scale(q)
        if self.operand == "v":
            to_seed, to_v = weights @ outer, None
            to_scores = _through_softmax(weights, seed @ outer.mT)
            to_q, to_k = to_scores @ k, to_scores.mT @ q
        else:
            # The gradient is linear in `weights * centred`, and `along` is what reaches that.
            along = (outer @ k.mT if self.operand == "q" else q @ outer.mT) * scale
            centred = _centred(weights, seed @ v.mT)
            turned = _through_softmax(weights, along)
            to_seed, to_v = turned @ v, turned.mT @ seed
            to_scores = _through_softmax(weights, centred * _centred(weights, along))
            to_q, to_k = to_scores @ k, to_scores.mT @ q
            if self.operand == "q":
                to_k += (weights * centred).mT @ outer
            else:
                to_q += (weights * centred) @ outer
        return [to_seed, to_q * scale, to_k * scale, to_v, to_scores][: len(inputs)]


def _widened(arrays: Variables) -> list[Variable]:
    return [converted(x, dtypes.widened(x.dtype)) for x in arrays]


def _scale(q: Variable) -> Any:
    width = q.type.shape[3]
    return (max(width, 1) if isinstance(width, int) else maximum(q.shape[3], 1)) ** -0.5


def up_to_query(scores: Variable) -> Variable:
    return where(positions(scores, 2) >= positions(scores, 3), scores, -np.inf)


def less_peak(scores: Variable) -> Variable:
    """Each row less its maximum, if that is finite. The softmax stays the same."""
    peak = stop_gradient(Maximum(_KEYS, allow_empty=True)(scores))
    return scores - spread_like(where(isfinite(peak), peak, 0), _KEYS, scores)


def _softmax_or_zeros(scores: Variable) -> Variable:
    """A row that is all -inf gets zeros, and so do its derivatives."""
    shares = exp(less_peak(scores))
    total = shares.sum(_KEYS)
    return shares * spread_like(1 / where(total == 0, 1, total), _KEYS, scores)


def _centred(weights: Variable, x: Variable) -> Variable:
    """`x` less the weighted mean of its row."""
    return x - spread_like((weights * x).sum(_KEYS), _KEYS, x)


def _through_softmax(weights: Variable, seed: Variable) -> Variable:
    """The gradient by the scores, from that by the weights."""
    return weights * _centred(weights, seed)
