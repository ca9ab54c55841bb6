"""Losses over class labels."""

from typing import Any

from symgraph import ops
from symgraph.graph import Variable, as_variable, dtypes, operation
from symgraph.nn.arguments import widened
from symgraph.ops.arithmetic import relu
from symgraph.ops.bounds import InRange
from symgraph.ops.broadcast import shaped_as, without
from symgraph.ops.cast import converted
from symgraph.ops.elementwise import floating
from symgraph.ops.maths import softplus
from symgraph.ops.sizes import as_size
from symgraph.ops.softmax import log_softmax


def _checked_labels(labels: Any, classes: Any) -> Variable:
    labels = as_variable(labels)
    if not dtypes.is_integer(labels.dtype):
        raise TypeError(f"labels must be integers, not {labels.dtype}")
    check = InRange(IndexError, "label %lld is out of range for %lld classes")
    return check(labels.astype(dtypes.INT64), 0, classes)


def _label_mask(scores: Variable, labels: Any) -> Variable:
    """Booleans like `scores`, true at each sample's label. Classes lie on axis 1."""
    labels = as_variable(labels)
    if scores.ndim < 2 or labels.ndim != scores.ndim - 1:
        raise ValueError("scores must be (N, classes, ...) and labels (N, ...)")
    samples = without(scores.shape, [1])
    labels = shaped_as(labels, samples, "there must be one label for each sample")
    count = scores.type.shape[1]
    dtype = dtypes.INT32 if isinstance(count, int) and count < 2**31 else dtypes.INT64  # Faster.
    classes = ops.expand_dims(
        ops.arange(scores.shape[1], dtype=dtype), tuple(range(1, labels.ndim))
    )
    return ops.expand_dims(_checked_labels(labels, scores.shape[1]).astype(dtype), 1) == classes


def _reduced(losses: Variable, reduction: str, total_weight: Variable | None = None) -> Variable:
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f"reduction must be 'mean', 'sum' or 'none', not {reduction!r}")
    if reduction == "mean":
        return losses.mean() if total_weight is None else losses.sum() / total_weight
    return losses.sum() if reduction == "sum" else losses


@operation
def one_hot(labels: Any, classes: Any, dtype: Any = "float32") -> Variable:
    """A new last axis of size `classes`, with 1 at each label."""
    checked = _checked_labels(labels, as_size(classes))
    return (checked[..., None] == ops.arange(classes)).astype(dtype)


@operation
def cross_entropy(
    logits: Any, labels: Any, *, weights: Any = None, reduction: str = "mean"
) -> Variable:
    """The negative log-softmax at the labels. Classes lie on axis 1, before any further axes.

    With `weights`, one for each class, the mean divides by the sum of the samples' weights.
    """
    logits = as_variable(logits)
    mask = _label_mask(logits, labels)
    dtype = floating(logits.dtype)
    log_p = log_softmax(converted(logits, dtypes.widened(dtype)), 1)
    losses = -ops.where(mask, log_p, 0).sum(1)
    if weights is None:
        return converted(_reduced(losses, reduction), dtype)
    weights = converted(weights, losses.dtype)
    weights = shaped_as(weights, logits.shape[1:2], "there must be one weight for each class")
    of_samples = weights[_checked_labels(labels, logits.shape[1])]
    return converted(_reduced(losses * of_samples, reduction, of_samples.sum()), dtype)


@operation
def svm_loss(scores: Any, labels: Any, *, squared: bool = False) -> Variable:
    """The hinge loss of each class against the rest, or its square, averaged over all scores.

    A score should be at least 1 for the label's class, and at most -1 for the others.
    """
    scores = as_variable(scores)
    wide = widened(scores)
    shortfalls = relu(1 - ops.where(_label_mask(scores, labels), wide, -wide))
    return converted((ops.square(shortfalls) if squared else shortfalls).mean(), scores.dtype)


@operation
def binary_cross_entropy_with_logits(
    logits: Any, targets: Any, *, reduction: str = "mean"
) -> Variable:
    """The cross-entropy between `sigmoid(logits)` and targets in [0, 1]."""
    logits, targets = as_variable(logits), as_variable(targets)
    targets = shaped_as(targets, logits.shape, "logits and targets must have one shape")
    if_true, if_false = softplus(-logits), softplus(logits)
    targets = converted(targets, if_true.dtype)
    return _reduced(targets * if_true + (1 - targets) * if_false, reduction)
