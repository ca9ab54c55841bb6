"""Decides which variables are values of their own, and which are computed where they are used.

A value of its own need not reach memory: if all its users end up in its kernel, the store is
dropped.
"""

from collections import Counter
from collections.abc import Sequence

from symgraph.compiler.function_graph import FunctionGraph
from symgraph.compiler.lower import memory_of
from symgraph.graph import Node, Variable
from symgraph.ops.c_op import COp
from symgraph.ops.lowering import Inlined

# The most ops in one inlined expression. It bounds recursion, and growth by repeated inlining.
_HEAVIEST = 64


def inlined_variables(graph: FunctionGraph) -> dict[Variable, frozenset[Variable]]:
    """Each variable that is computed in place, with the variables that doing so loads."""
    nodes = graph.nodes
    own = _needing_own_value(graph, nodes)
    inlined: dict[Variable, frozenset[Variable]] = {}
    weights: dict[Variable, int] = {}
    for node in nodes:
        weight = 1 + sum(weights.get(variable, 0) for variable in node.arrays)
        if isinstance(node.op, Inlined) and node.outputs[0] not in own and weight <= _HEAVIEST:
            weights[node.outputs[0]] = weight
            inlined[node.outputs[0]] = frozenset().union(
                *(inlined.get(v, [v]) for v in node.arrays)
            )
    return inlined


def _needing_own_value(graph: FunctionGraph, nodes: Sequence[Node]) -> set[Variable]:
    """Those that must be in memory, and those that inlining would compute again and again."""
    in_memory = [v for node in nodes if isinstance(node.op, COp) for v in node.arrays]
    own = {memory_of(variable) for variable in (*graph.roots, *in_memory)}

    trivial: set[Variable] = set()  # Plain arithmetic on scalars and positions.
    for node in nodes:
        is_cheap = isinstance(node.op, Inlined) and node.op.cost <= 1
        if is_cheap and all(not v.ndim or v in trivial for v in node.arrays):
            trivial.update(node.outputs)

    evaluations: Counter[Variable] = Counter()
    repeated: set[Variable] = set()
    for node in reversed(nodes):
        op, output = node.op, node.outputs[0]
        if isinstance(op, Inlined) and op.cost and output not in trivial:  # noqa: SIM102
            if evaluations[output] > 1 or (op.cost > 1 and output in repeated):
                own.add(output)
        is_inlined = isinstance(op, Inlined) and output not in own
        for variable in set(node.arrays):
            evaluations[variable] += evaluations[output] if is_inlined else 1
            repeats = isinstance(op, Inlined) and op.repeats(node, variable)
            if repeats or (is_inlined and output in repeated):
                repeated.add(variable)
    return own
