"""Gives each CTC loss its final form. Rules cannot, since they replace a single output."""

from collections import Counter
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
    while replacements := _folded_seeds(roots):
        roots = rebuild(roots, replacements)
    if target.is_gpu and options.kernels == "library":
        roots = rebuild(roots, {}, _through_cudnn)
    return graph.with_roots(roots)


def _folded_seeds(roots: Sequence[Variable]) -> dict[Variable, Variable]:
    """Replacements that make losses scale their own gradients, which saves a pass over each.

    The gradient must have no other use, and the seed must not depend on the loss. Losses that have
    nothing to do with any other are replaced together, and the rest one at a time.
    """
    nodes = nodes_in_order(roots)
    if not (seeded := [node for node in nodes if isinstance(node.op, SeededCtcGradient)]):
        return {}
    uses = Counter(variable for node in nodes for variable in node.inputs)
    after_a_loss: set[Variable] = set()
    for node in nodes:
        if isinstance(node.op, CtcLoss) or not after_a_loss.isdisjoint(node.inputs):
            after_a_loss.update(node.outputs)

    apart: dict[Variable, Variable] = {}
    entangled: list[tuple[Node, Node]] = []
    for node in seeded:
        gradient, seed = node.inputs
        if (loss := gradient.node) and isinstance(loss.op, CtcLoss) and uses[gradient] == 1:
            if after_a_loss.isdisjoint([seed, *loss.inputs]):
                apart |= _folded(loss, node)
            else:
                entangled.append((loss, node))
    acyclic = (pair for pair in entangled if pair[0] not in nodes_in_order(pair[1].inputs[1:]))
    return apart or next((_folded(*pair) for pair in acyclic), {})


def _folded(loss: Node, seeded: Node) -> dict[Variable, Variable]:
    scale, *_ = operands(seeded.inputs[1], Broadcast) or [seeded.inputs[1]]
    losses, scaled = loss.with_inputs([*loss.inputs[:-1], scale]).outputs
    return {loss.outputs[0]: losses, seeded.outputs[0]: scaled}


def _through_cudnn(node: Node) -> Sequence[Variable]:
    op = node.op
    if not isinstance(op, CtcLoss) or op.blank != 0 or node.inputs[0].dtype != dtypes.FLOAT32:
        return node.outputs
    with building(node.origin):
        return CudnnCtcLoss(op.blank, op.zero_infinity)(*node.inputs)
