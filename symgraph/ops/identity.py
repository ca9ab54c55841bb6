"""Ops that leave values as they are."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from symgraph.graph import Gradients, Node, Size, TensorType, Variable, Variables, operation
from symgraph.graph.records import record
from symgraph.loops.body import Body
from symgraph.loops.index import Index
from symgraph.ops.lowering import View
from symgraph.ops.sizes import Arithmetic


@record
class Copy(View, Arithmetic):
    """The same values in memory of their own."""

    def infer(self, x: TensorType) -> TensorType:
        return TensorType(x.shape, x.dtype)

    def on_sizes(self, inputs: Sequence[Size]) -> Size:
        return inputs[0]

    def reference(self, x: np.ndarray) -> np.ndarray:
        return x

    def source_index(self, body: Body, node: Node, index: Index) -> Index:
        return index


@record
class StopGradient(Copy):
    def grad(self, inputs: Variables, outputs: Variables, seeds: Variables) -> Gradients:
        return []

    def keeps_memory(self, node: Node) -> bool:
        return True


@operation
def stop_gradient(x: Any) -> Variable:
    """`x`, treated as a constant by `grad`."""
    return StopGradient()(x)
