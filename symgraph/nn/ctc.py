"""Connectionist temporal classification, for sequences whose labels are not aligned to frames."""

import operator
from typing import Any

from symgraph import ops
from symgraph.graph import Variable, as_variable, dtypes, operation
from symgraph.graph.leaves import constant
from symgraph.nn.arguments import widened
from symgraph.ops.cast import converted
from symgraph.ops.ctc import CtcCollapse, CtcLoss


@operation
def ctc_loss(
    logits: Any,
    labels: Any,
    input_lengths: Any,
    label_lengths: Any,
    *,
    blank: int = 0,
    zero_infinity: bool = False,
) -> Variable:
    """The negative log likelihood of each sample's labels, as (N,).

    `logits` is (T, N, C), and is normalized here. `labels` is (N, L), padded with anything, or all
    of them concatenated. Frames past a sample's length have no effect and get zero gradient. A
    sample with no alignment costs inf, or 0 with `zero_infinity`, and has zero gradient.
    """
    logits = _logits(logits)
    wide = widened(logits)
    losses, _ = CtcLoss(_blank(blank), bool(zero_infinity))(
        wide,
        _integers(labels, "labels", "(N, L) or concatenated", (1, 2)),
        _integers(input_lengths, "input_lengths"),
        _integers(label_lengths, "label_lengths"),
        constant(1, wide.dtype),
    )
    return converted(losses, logits.dtype)


@operation
def ctc_greedy_decode(
    logits: Any, input_lengths: Any, *, blank: int = 0
) -> tuple[Variable, Variable]:
    """Read each sample from the best class of each frame, merging repeats and dropping blanks.

    Returns the labels as (N, T), padded with -1, and their lengths as (N,).
    """
    logits = _logits(logits)
    lengths = _integers(input_lengths, "input_lengths")
    return CtcCollapse(_blank(blank))(ops.argmax(logits, axis=2), lengths, logits.shape[2])


def _logits(value: Any) -> Variable:
    logits = as_variable(value)
    if logits.ndim != 3:
        raise ValueError("the logits must be (frames, samples, classes)")
    return logits


def _blank(blank: int) -> int:
    if operator.index(blank) < 0:
        raise ValueError(f"the blank, {blank}, is outside the classes")
    return operator.index(blank)


def _integers(value: Any, name: str, form: str = "(N,)", ranks: tuple[int, ...] = (1,)) -> Variable:
    x = as_variable(value)
    if x.type.size == 0:  # NumPy makes floats of an empty list.
        x = ops.astype(x, dtypes.INT64)
    if not dtypes.is_integer(x.dtype):
        raise TypeError(f"{name} must be integers, not {x.dtype}")
    if x.ndim not in ranks:
        raise ValueError(f"{name} must be {form}")
    return x
