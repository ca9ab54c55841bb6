"""Elementwise functions for arguments that have the eight bits of a bfloat16."""

from symgraph.graph import Node
from symgraph.graph.records import record
from symgraph.loops.body import Body
from symgraph.loops.index import Index
from symgraph.loops.instructions import Ref
from symgraph.ops.elementwise import Elementwise
from symgraph.ops.maths import erfc, exp, sigmoid

APPROXIMATED = (erfc, exp, sigmoid)  # Those in approximate.h.


@record
class Approximate(Elementwise):
    """Only the compiler makes it: on a GPU, where the exact form would be slower than memory."""

    def element(self, body: Body, node: Node, index: Index) -> Ref:
        code, x = f"approximate::{self.function.name}({{0}})", body.read(node.inputs[0], index)
        return body.compute(code, node.outputs[0].dtype, x, costly=True)
