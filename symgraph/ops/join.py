"""Joining arrays along an axis."""

from collections.abc import Iterable, Sequence
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np

from symgraph.graph import Check, Gradients, Node, Size, TensorType, Variable, Variables, operation
from symgraph.graph.records import record
from symgraph.graph.types import best_known
from symgraph.loops.body import Body, Piece
from symgraph.loops.index import Index
from symgraph.ops.broadcast import AssertSize, inserted, with_ones, without
from symgraph.ops.cast import promoted
from symgraph.ops.lowering import Looped
from symgraph.ops.shape import ravel
from symgraph.ops.sizes import checked_axis, dim
from symgraph.ops.slicing import Slice


@record
class Concatenate(Looped):
    axis: int

    def infer(self, *parts: TensorType) -> TensorType:
        others = zip(*(without(part.shape, [self.axis]) for part in parts), strict=True)
        total = sum(part.shape[self.axis] for part in parts)
        shape = inserted((best_known(*sizes) for sizes in others), [self.axis], [total])
        return TensorType(shape, parts[0].dtype)

    def checks(self, first: TensorType, *parts: TensorType) -> Iterable[Check]:
        for part in parts:
            yield Check.equal(first.ndim, part.ndim, "the numbers of axes differ")
            shapes = without(first.shape, [self.axis]), without(part.shape, [self.axis])
            yield from Check.same_shape(*shapes, f"the sizes differ outside axis {self.axis}")

    def reference(self, *parts: np.ndarray) -> np.ndarray:
        return np.concatenate(parts, self.axis)

    def grad(self, inputs: Variables, outputs: Variables, seeds: Variables) -> Gradients:
        lengths = [dim(part, self.axis) for part in inputs]
        return [
            AssertSize(self.axis, "")(Slice(self.axis, 1)(seeds[0], end - length, end), length)
            for length, end in zip(lengths, accumulate(lengths), strict=True)
        ]

    def pieces(self, node: Node) -> Iterable[Piece]:
        def emit(part: Variable, start: Size, body: Body, index: Index) -> None:
            place = inserted(without(index, [self.axis]), [self.axis], [index[self.axis] + start])
            body.write(node.outputs[0], place, body.read(part, index))

        start: Size = 0
        for part in node.inputs:
            yield Piece(part.type.shape, [part], partial(emit, part, start))
            start += part.type.shape[self.axis]


def _parts(arrays: Sequence[Any]) -> list[Variable]:
    if not (listed := list(arrays)):
        raise ValueError("there must be at least one array")
    return promoted(*listed)


@operation
def concatenate(arrays: Sequence[Any], axis: int | None = 0) -> Variable:
    """Join arrays along an axis that they have."""
    parts = _parts(arrays)
    if axis is None:
        parts, axis = [ravel(part) for part in parts], 0
    return Concatenate(checked_axis(axis, parts[0].ndim))(*parts)


@operation
def stack(arrays: Sequence[Any], axis: int = 0) -> Variable:
    """Join arrays of one shape along a new axis."""
    parts = _parts(arrays)
    if any(part.ndim != parts[0].ndim for part in parts):
        raise ValueError("the numbers of axes differ")
    axis = checked_axis(axis, parts[0].ndim + 1)
    return Concatenate(axis)(*(with_ones(part, [axis]) for part in parts))


def _at_least(arrays: Sequence[Any], ndim: int) -> list[Variable]:
    return [with_ones(part, range(ndim - part.ndim)) for part in _parts(arrays)]


@operation
def hstack(tup: Sequence[Any]) -> Variable:
    """Join arrays along their second axis, or vectors along their only one."""
    parts = _at_least(tup, 1)
    return concatenate(parts, 0 if parts[0].ndim == 1 else 1)


@operation
def vstack(tup: Sequence[Any]) -> Variable:
    """Join arrays along their first axis; a vector counts as a row."""
    return concatenate(_at_least(tup, 2))
