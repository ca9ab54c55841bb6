"""Connectionist temporal classification: the loss, and greedy decoding."""

from collections.abc import Iterable
from typing import ClassVar

import numpy as np

from symgraph.graph import Check, Gradients, Size, TensorType, Variable, Variables, dtypes
from symgraph.graph.records import record
from symgraph.graph.types import best_known, size_values
from symgraph.ops.broadcast import with_ones
from symgraph.ops.c_op import C_CODE, COp
from symgraph.ops.logic import where
from symgraph.ops.lowering import Decomposable


def _check_blank(blank: int, classes: Size) -> Check:
    return Check.at_least(classes, blank + 1, f"the blank, {blank}, is outside the classes")


def _check_batch(samples: Size, array: TensorType, name: str) -> Check:
    return Check.equal(samples, array.shape[0], f"{name} must have an entry for each sample")


def _require_lengths(lengths: np.ndarray, most: int, what: str, unit: str) -> None:
    for length in lengths[(lengths < 0) | (lengths.astype(np.int64) > most)]:
        raise ValueError(f"{what} is {length}, but must be from 0 to the {most} {unit}")


@record
class SeededCtcGradient(Decomposable):
    """A gradient of (T, N, C) times each sample's seed, as an op that the compiler can find.

    The seed of an infinite loss is often inf or NaN, and its gradient must still be 0.
    """

    def infer(self, gradient: TensorType, seed: TensorType) -> TensorType:
        return gradient

    def reference(self, gradient: np.ndarray, seed: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            return np.where(gradient == 0, 0, gradient * seed[..., None])

    def grad(self, inputs: Variables, outputs: Variables, seeds: Variables) -> Gradients:
        gradient, seed = inputs
        return [self(seeds[0], seed), (gradient * seeds[0]).sum((0, 2))]

    def decompose(self, *inputs: Variable) -> Variable:
        gradient, seed = inputs
        return where(gradient == 0, 0, gradient * with_ones(seed, [0, 2]))


@record
class CtcLoss(COp):
    """Each sample's loss, and its gradient times a scale.

    The inputs are logits, labels, input lengths, label lengths, and the scale: one for all samples
    or one for each. The outputs come together because they share nearly all of the work.
    """

    blank: int
    zero_infinity: bool

    files: ClassVar = {"cpu": [C_CODE / "cpu_ctc.c"], "cuda": [C_CODE / "cuda_ctc.c"]}
    main = "APPLY_SPECIFIC(ctc)"
    capturable = True
    concurrent = True
    _has_constant_params = False

    def only_launches(self, kernels: str) -> bool:
        return True

    def infer(
        self,
        logits: TensorType,
        labels: TensorType,
        input_lengths: TensorType,
        label_lengths: TensorType,
        scale: TensorType,
    ) -> list[TensorType]:
        samples = best_known(logits.shape[1], input_lengths.shape[0], label_lengths.shape[0])
        return [TensorType([samples], logits.dtype), TensorType(logits.shape, logits.dtype)]

    def checks(
        self,
        logits: TensorType,
        labels: TensorType,
        input_lengths: TensorType,
        label_lengths: TensorType,
        scale: TensorType,
    ) -> Iterable[Check]:
        _, samples, classes = logits.shape
        yield _check_blank(self.blank, classes)
        yield _check_batch(samples, input_lengths, "input_lengths")
        yield _check_batch(samples, label_lengths, "label_lengths")
        if labels.ndim == 2:
            yield _check_batch(samples, labels, "padded labels")

    def grad(self, inputs: Variables, outputs: Variables, seeds: Gradients) -> Gradients:
        if seeds[0] is None or seeds[1] is not None:
            raise NotImplementedError("the CTC loss has no second derivative")
        return [SeededCtcGradient()(outputs[1], seeds[0])]  # The scale is still 1.

    def reference(
        self,
        logits: np.ndarray,
        labels: np.ndarray,
        input_lengths: np.ndarray,
        label_lengths: np.ndarray,
        scale: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray]:
        frames, samples, classes = logits.shape
        _require_lengths(input_lengths, frames, "an input length", "frames")
        _require_lengths(label_lengths, labels.shape[-1], "a label length", "labels given")
        losses, gradient = np.zeros(samples, logits.dtype), np.zeros_like(logits)
        for sample, row in enumerate(self._rows(labels, label_lengths.tolist(), classes)):
            used = slice(int(input_lengths[sample])), sample
            with np.errstate(all="ignore"):
                losses[sample], gradient[used] = self._align(logits[used].astype(float), row)
        gradient[:, losses == np.inf] = 0
        if self.zero_infinity:
            losses[losses == np.inf] = 0
        return losses, SeededCtcGradient().reference(gradient, scale)

    def _rows(self, labels: np.ndarray, counts: list[int], classes: int) -> list[np.ndarray]:
        """The labels of each sample, checked."""
        labels = labels.astype(np.int64)
        if labels.ndim == 2:
            rows = [row[:count] for row, count in zip(labels, counts, strict=True)]
        elif (total := sum(counts)) == len(labels):
            rows = np.split(labels, np.cumsum(counts, dtype=int))[:-1]
        else:
            raise ValueError(
                f"the label lengths add up to {total}, but there are {len(labels)} labels"
            )
        for sample, row in enumerate(rows):
            for label in row[(row < 0) | (row >= classes)]:
                raise IndexError(f"label {label} is outside the {classes} classes")
            if self.blank in row:
                raise IndexError(f"label {self.blank} of sample {sample} is the blank")
        return rows

    def _align(self, logits: np.ndarray, labels: np.ndarray) -> tuple[float, np.ndarray]:
        """The loss and the gradient of one sample."""
        shifted = logits - logits.max(axis=1, keepdims=True)
        log_probabilities = shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))
        if np.isnan(log_probabilities).any():
            return np.nan, np.full_like(logits, np.nan)
        states = np.full(2 * len(labels) + 1, self.blank)
        states[1::2] = labels
        emissions = log_probabilities[:, states]
        arrivals = _arrivals(emissions, states)
        departures = _arrivals(emissions[::-1, ::-1], states[::-1])[:-1]
        log_likelihood = arrivals[-1, -1]
        shares = np.exp(arrivals[:-1] + emissions + departures[::-1, ::-1] - log_likelihood)
        gradient = np.exp(log_probabilities)
        np.subtract.at(gradient.T, states, shares.T)
        return 0 - log_likelihood, gradient


@record
class CudnnCtcLoss(CtcLoss):
    """The same through cuDNN, for float32 with blank 0. Our kernels redo what it gets wrong."""

    files: ClassVar = {"cuda": [C_CODE / "cuda_ctc.c", C_CODE / "dnn_ctc.c"]}
    main = "APPLY_SPECIFIC(cudnn_ctc)"
    libraries: ClassVar = {"cuda": ["cudnn"]}
    concurrent = False

    def only_launches(self, kernels: str) -> bool:
        return False


def _arrivals(emissions: np.ndarray, states: np.ndarray) -> np.ndarray:
    """The log probability of entering each state in each frame, and in one more."""
    may_skip = states[2:] != states[:-2]
    paths = np.where(np.arange(len(states)) == 0, 0.0, -np.inf)
    arrivals = np.empty((len(emissions) + 1, len(states)))
    for frame, row in enumerate(arrivals):
        row[:] = paths
        row[1:] = np.logaddexp(row[1:], paths[:-1])
        row[2:] = np.logaddexp(row[2:], np.where(may_skip, paths[:-2], -np.inf))
        if frame < len(emissions):
            paths = row + emissions[frame]
    return arrivals


@record
class CtcCollapse(COp):
    """The labels that a path of classes spells, padded with -1, and their number.

    The inputs are the paths as (T, N), the input lengths, and the number of classes.
    """

    blank: int

    array_inputs = 2
    files: ClassVar = {"cpu": C_CODE / "cpu_ctc_collapse.c", "cuda": C_CODE / "cuda_ctc_collapse.c"}
    capturable = True
    concurrent = True

    def only_launches(self, kernels: str) -> bool:
        return True

    def infer(self, paths: TensorType, *_: TensorType) -> list[TensorType]:
        frames, samples = paths.shape
        return [TensorType([samples, frames], dtypes.INT64), TensorType([samples], dtypes.INT64)]

    def checks(
        self, paths: TensorType, lengths: TensorType, classes: TensorType
    ) -> Iterable[Check]:
        yield _check_blank(self.blank, *size_values([classes]))
        yield _check_batch(paths.shape[1], lengths, "input_lengths")

    def reference(
        self, paths: np.ndarray, lengths: np.ndarray, classes: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        _require_lengths(lengths, len(paths), "an input length", "frames")
        rows = paths.T
        kept = (rows != self.blank) & (np.arange(len(paths)) < lengths[:, None])
        kept[:, 1:] &= rows[:, 1:] != rows[:, :-1]
        counts = kept.sum(axis=1, dtype=np.int64)
        labels = np.full(rows.shape, -1, np.int64)
        labels[np.arange(len(paths)) < counts[:, None]] = rows[kept]
        return labels, counts
