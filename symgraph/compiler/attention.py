"""Gives each attention and its gradients their final form."""

from collections.abc import Sequence

from symgraph.compiler.function_graph import FunctionGraph
from symgraph.compiler.options import Options, Target
from symgraph.graph import Node, Variable, rebuild
from symgraph.graph.origin import building
from symgraph.ops.attention import Attending
from symgraph.rewrites import Phase, active_rules, rewrite


def specialize_attention(graph: FunctionGraph, options: Options, target: Target) -> FunctionGraph:
    if not any(isinstance(node.op, Attending) for node in graph.nodes):
        return graph
    rules = active_rules([Phase.CANONICALIZE, Phase.SPECIALIZE], options.disable)
    return graph.with_roots(rewrite(rebuild(graph.roots, {}, _composed), rules))


def _composed(node: Node) -> Sequence[Variable]:
    if not isinstance(node.op, Attending):
        return node.outputs
    with building(node.origin):
        return [node.op.composed(*node.inputs)]
