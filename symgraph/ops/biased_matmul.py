"""A matrix product that adds a bias before it stores its result."""

from symgraph.graph import TensorType
from symgraph.graph.records import record
from symgraph.ops.c_op import COp
from symgraph.ops.matmul import MatMul


@record
class BiasedMatMul(COp):
    """`scale * a @ b + bias`. Only the compiler makes it: on a GPU, for matrices with terms."""

    transpose_a: bool
    transpose_b: bool
    scale: float

    files = MatMul.files
    libraries = MatMul.libraries
    capturable = True
    concurrent = True

    @property
    def label(self) -> str:
        return "matmul"

    def infer(self, a: TensorType, b: TensorType, bias: TensorType) -> TensorType:
        return MatMul(self.transpose_a, self.transpose_b).infer(a, b)
