"""Gives pooling its final form on the CPU. Rules cannot, since they replace a single output."""

from collections.abc import Sequence
from dataclasses import replace

from symgraph.compiler.function_graph import FunctionGraph
from symgraph.compiler.options import Target
from symgraph.graph import Node, Variable, nodes_in_order, rebuild
from symgraph.graph.types import size_values
from symgraph.ops.pool import ArgmaxPool, Pool, Pooling, PoolMode


def specialize_pooling(graph: FunctionGraph, target: Target) -> FunctionGraph:
    if target.is_gpu:
        return graph
    roots = _without_repeated_maxima(graph.roots)
    return graph.with_roots(rebuild(roots, {}, _with_known_sizes))


def _without_repeated_maxima(roots: Sequence[Variable]) -> list[Variable]:
    """Replaces each `Pool` whose maxima an `ArgmaxPool` finds as well."""
    nodes = nodes_in_order(roots)
    found = {(n.op.ceil_mode, n.inputs): n for n in nodes if isinstance(n.op, ArgmaxPool)}
    if not found:
        return list(roots)
    current: dict[Variable, Variable] = {}
    for node in nodes:
        source, op = node, node.op
        if isinstance(op, Pool) and op.mode is PoolMode.MAX:
            source = found.get((op.ceil_mode, node.inputs), node)
        if source.outputs[0] not in current:
            rebuilt = source.with_inputs([current.get(v, v) for v in source.inputs])
            current.update(zip(source.outputs, rebuilt.outputs, strict=True))
        current[node.outputs[0]] = current[source.outputs[0]]
    return [current.get(root, root) for root in roots]


def _with_known_sizes(node: Node) -> Sequence[Variable]:
    op = node.op
    if not isinstance(op, Pooling):
        return node.outputs
    image, pooled = node.inputs[0], node.outputs[0]
    if not isinstance(op, (Pool, ArgmaxPool)):
        image, pooled = pooled, image
    settings = size_values(size.type for size in node.sizes[: 3 * op.rank])
    sizes = *image.type.shape[2:], *pooled.type.shape[2:], *settings
    known = tuple(size if isinstance(size, int) else -1 for size in sizes)
    return Node(replace(op, known=known), node.inputs, node.origin).outputs
