"""A matrix product as the start of a map's loops, so that what follows it needs no launch."""

from collections.abc import Iterable, Sequence

from symgraph.graph import Node, TensorType, Variable
from symgraph.graph.records import record
from symgraph.loops.body import Body, Piece
from symgraph.loops.index import Index
from symgraph.ops.lowering import Looped
from symgraph.ops.matmul import MatMul


@record
class SmallMatMul(Looped):
    """Only the compiler makes it: on a GPU, for two float32 matrices that may be taken as TF32."""

    whole: MatMul

    def infer(self, a: TensorType, b: TensorType) -> TensorType:
        return self.whole.infer(a, b)

    def needs_memory(self, node: Node) -> Sequence[Variable]:
        return node.arrays

    def pieces(self, node: Node) -> Iterable[Piece]:
        def emit(body: Body, index: Index) -> None:
            value = body.entry(Node(self.whole, node.inputs, node.origin), index)
            if self.whole.scale != 1:
                scale = body.literal(self.whole.scale, output.dtype)
                value = body.compute("multiply({0}, {1})", output.dtype, value, scale)
            body.write(output, index, value)

        [output] = node.outputs
        yield Piece(output.type.shape, node.arrays, emit, multiplies=True)
