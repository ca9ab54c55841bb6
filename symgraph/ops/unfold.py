"""Overlapping windows along an axis. Only the compiler makes them, once gradients are written."""

import numpy as np

from symgraph.graph import Node, TensorType
from symgraph.graph.records import record
from symgraph.graph.types import size_values
from symgraph.loops.body import Body
from symgraph.loops.index import Index
from symgraph.ops.lowering import View


@record
class Unfold(View):
    """Replaces `axis` by the windows, and adds a last axis for the cells of each.

    Its size operand is the number of windows, all of which must lie inside.
    """

    axis: int
    span: int
    step: int

    def infer(self, x: TensorType, count: TensorType) -> TensorType:
        shape = *x.shape[: self.axis], *size_values([count]), *x.shape[self.axis + 1 :]
        return TensorType((*shape, self.span), x.dtype)

    def reference(self, x: np.ndarray, count: np.ndarray) -> np.ndarray:
        cells = np.arange(int(count))[:, None] * self.step + np.arange(self.span)
        return np.moveaxis(x.take(cells, self.axis), self.axis + 1, -1)

    def source_index(self, body: Body, node: Node, index: Index) -> Index:
        cell = index[self.axis] * self.step + index[-1]
        return (*index[: self.axis], cell, *index[self.axis + 1 : -1])
