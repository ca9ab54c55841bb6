"""Gives each CTC loss its final form. Rules cannot, since they replace a single output."""

from collections.abc import Sequence

from symgraph.compiler.function_graph import FunctionGraph
from symgraph.compiler.options import Options, Target
from symgraph.graph import Node, Variable, dtypes, nodes_in_order, rebuild
from symgraph.graph.origin import building
from symgraph.ops.broadcast import Broadcast
from symgraph.ops.ctc import CtcLoss, CudnnCtcLoss, SeededCtcGradient
from symgraph.rewrites.rules import operands


def specialize_ctc(graph: FunctionGraph, options: Options, target: Target) -> FunctionGraph:
    roots = list(graph.roots)
    while replacements := _folded_seed(roots):
        roots = rebuild(roots, replacements)
    if target.is_gpu and options.kernels == "library":
        roots = rebuild(roots, {}, _through_cudnn)
    return graph.with_roots(roots)


def _folded_seed(roots: Sequence[Variable]) -> dict[Variable, Variable]:
    """Replacements that make one loss scale its own gradient, which saves a pass over it.

    The gradient must have no other use, and the seed must not depend on the loss.
    """
    nodes = nodes_in_order(roots)
    for node in nodes:
        if not isinstance(node.op, SeededCtcGradient):
            continue
        gradient, seed = node.inputs
        loss = gradient.node
        if not loss or not isinstance(loss.op, CtcLoss) or loss in nodes_in_order([seed]):
            continue
        if [user for user in nodes if any(v is gradient for v in user.inputs)] == [node]:
            scale, *_ = operands(seed, Broadcast) or [seed]
            losses, scaled = loss.with_inputs([*loss.inputs[:-1], scale]).outputs
            return {loss.outputs[0]: losses, node.outputs[0]: scaled}
    return {}


def _through_cudnn(node: Node) -> Sequence[Variable]:
    op = node.op
    if not isinstance(op, CtcLoss) or op.blank != 0 or node.inputs[0].dtype != dtypes.FLOAT32:
        return node.outputs
    with building(node.origin):
        return CudnnCtcLoss(op.blank, op.zero_infinity)(*node.inputs)
