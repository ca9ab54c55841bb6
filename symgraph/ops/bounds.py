"""Checks of integer data, such as indices and labels, made on the device."""

from collections.abc import Iterable

import numpy as np

from symgraph.graph import Node, TensorType, dtypes
from symgraph.graph.records import record
from symgraph.graph.types import size_values
from symgraph.loops.body import Body, Piece
from symgraph.loops.index import Index
from symgraph.loops.instructions import Fault, Require
from symgraph.ops.lowering import Looped


@record
class InRange(Looped):
    """Passes on int64 values in `[low, high)`. Any other fails the call and is passed on as 0.

    The first `%lld` in `message` is the value and the second is `high`. This is a loop of its own,
    so that every value is checked even if its users look at only some.
    """

    error: type[Exception]
    message: str

    array_inputs = 1

    def infer(self, x: TensorType, low: TensorType, high: TensorType) -> TensorType:
        return TensorType(x.shape, x.dtype)

    def reference(self, x: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        for value in x[(x < low) | (x >= high)][:1]:
            message = self.message.replace("%lld", str(value), 1).replace("%lld", str(high))
            raise self.error(message)
        return x

    def pieces(self, node: Node) -> Iterable[Piece]:
        def emit(body: Body, index: Index) -> None:
            value = body.read(x, index)
            low, high = map(body.position, size_values(size.type for size in node.sizes))
            valid = body.compute("({0} >= {1}) & ({0} < {2})", dtypes.BOOL, value, low, high)
            fault = Fault(self.error, self.message, node.origin)
            body.effects.append(Require(valid, fault, (value, high)))
            body.write(output, index, body.compute("{0} ? {1} : 0", x.dtype, valid, value))

        [x], [output] = node.arrays, node.outputs
        yield Piece(x.type.shape, [x], emit)
