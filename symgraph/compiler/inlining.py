"""Decides which variables are values of their own, and which are computed where they are used.

A value of its own need not reach memory: if all its users end up in its kernel, the store is
dropped.
"""

import math
from collections import Counter
from collections.abc import Sequence

from symgraph.compiler.function_graph import FunctionGraph
from symgraph.compiler.lower import memory_of
from symgraph.compiler.options import Target
from symgraph.graph import Node, Variable
from symgraph.ops.broadcast import Broadcast
from symgraph.ops.c_op import COp
from symgraph.ops.cast import Cast
from symgraph.ops.elementwise import Elementwise
from symgraph.ops.gather import Gather
from symgraph.ops.loop import Loop, Scopes
from symgraph.ops.lowering import Inlined, Looped
from symgraph.ops.reduce import Reduce

# The most ops in one inlined expression. It bounds recursion, and growth by repeated inlining.
_HEAVIEST = 64
_MOST_COMPOUNDED = 6  # Views of views, of which each multiplies the length of the index.
_HEAVIEST_REPEATED = 4  # The most arithmetic ops in a value that each user computes for itself.
# The same on a GPU, which does some 60 instructions while it stores a float and reads it back.
_HEAVIEST_RECOMPUTED, _OF_COSTLY = 24, 8


def inlined_variables(
    graph: FunctionGraph, scopes: Scopes, target: Target
) -> dict[Variable, frozenset[Variable]]:
    """Each variable that is computed in place, with the variables that doing so loads."""
    nodes = graph.nodes
    own = _needing_own_value(graph, nodes, scopes, target)
    inlined: dict[Variable, frozenset[Variable]] = {}
    weights: dict[Variable, int] = {}
    depths: dict[Variable, int] = {}
    for node in nodes:
        if not isinstance(node.op, Inlined) or node.outputs[0] in own:
            continue
        weight = 1 + sum(weights.get(variable, 0) for variable in node.arrays)
        depth = max([0, *(depths.get(v, 0) for v in node.arrays)]) + node.op.compounds_index(node)
        if weight <= _HEAVIEST and depth <= _MOST_COMPOUNDED:
            weights[node.outputs[0]], depths[node.outputs[0]] = weight, depth
            inlined[node.outputs[0]] = frozenset().union(
                *(inlined.get(v, [v]) for v in node.arrays)
            )
    return inlined


def _needing_own_value(
    graph: FunctionGraph, nodes: Sequence[Node], scopes: Scopes, target: Target
) -> set[Variable]:
    """Those that must be in memory, and those that inlining would compute again and again."""
    in_memory = [v for node in nodes if isinstance(node.op, COp) for v in node.arrays]
    in_memory += [v for n in nodes if isinstance(n.op, Looped) for v in n.op.needs_memory(n)]
    in_memory += [n.inputs[1] for n in nodes if isinstance(n.op, Loop) and n.op.is_limited]
    stored = {memory_of(variable) for variable in (*graph.roots, *in_memory)}
    stored |= _spread_statistics(nodes) if target.is_gpu else set()
    own = set(stored)

    trivial: set[Variable] = set()  # Plain arithmetic on scalars and positions.
    for node in nodes:
        is_cheap = isinstance(node.op, Inlined) and node.op.cost <= 1
        if is_cheap and all(not v.ndim or v in trivial for v in node.arrays):
            trivial.update(node.outputs)
    trivial |= _cheaper_than_memory(nodes, own)
    trivial.update(node.outputs[0] for node in nodes if _widens(node))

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
            if not scopes.open_steps(output) <= scopes.open_steps(variable):
                evaluations[variable] += 1  # A loop would compute it in every step.
            repeats = isinstance(op, Looped) and op.repeats(node, variable)
            if repeats or (is_inlined and output in repeated):
                repeated.add(variable)
    return _without_recomputed(nodes, own, stored, repeated) if target.is_gpu else own


def _spread_statistics(nodes: Sequence[Node]) -> set[Variable]:
    """What comes from reductions and is then broadcast. Their kernel computes it just once."""
    statistics: set[Variable] = set()
    for node in nodes:
        follows = isinstance(node.op, Elementwise) and not statistics.isdisjoint(node.arrays)
        if node.outputs[0].ndim and (follows or isinstance(node.op, Reduce)):
            statistics.update(node.outputs)
    return statistics & {node.inputs[0] for node in nodes if isinstance(node.op, Broadcast)}


def _widens(node: Node) -> bool:
    return isinstance(node.op, Cast) and node.op.dtype.itemsize > node.inputs[0].dtype.itemsize


def _without_recomputed(
    nodes: Sequence[Node], own: set[Variable], stored: set[Variable], repeated: set[Variable]
) -> set[Variable]:
    """`own` less the values whose sources take no more bytes, and that are quick to compute.

    A backward pass thus reads a layer's input again, and not what its norm or activation made.
    """
    own = set(own)
    sources: dict[Variable, frozenset[Variable]] = {}
    weights: dict[Variable, int] = {}
    for node in nodes:
        op, output = node.op, node.outputs[0]
        if not isinstance(op, Inlined) or output in stored:
            continue
        cost = _HEAVIEST_RECOMPUTED if isinstance(op, Gather) else (0, 1, _OF_COSTLY)[op.cost]
        large = {v for v in node.arrays if 8 * _count(v) > _count(output)}
        weight = cost + sum(weights.get(v, 0) for v in large)
        loaded = frozenset().union(*(sources.get(v, [v]) for v in large))
        is_quick = weight <= _HEAVIEST_RECOMPUTED and output.dtype.itemsize <= 4
        is_quick &= output not in repeated or weight < _OF_COSTLY
        if is_quick and loaded and sum(map(_bytes, loaded)) <= _bytes(output):
            own.discard(output)
        if output not in own:
            weights[output] = weight
            if weight <= _HEAVIEST_RECOMPUTED:  # Or a long sum would take quadratic time.
                sources[output] = loaded
    return own


def _cheaper_than_memory(nodes: Sequence[Node], stored: set[Variable]) -> set[Variable]:
    """Those that take a little arithmetic on no more stored elements than they have.

    `conv(x) + bias` is one: the forward and the backward pass each add the bias for themselves.
    """
    sources: dict[Variable, frozenset[Variable]] = {}
    weights: dict[Variable, int] = {}
    inlinable = {node.outputs[0] for node in nodes if isinstance(node.op, Inlined)} - stored
    for node in nodes:
        op, output = node.op, node.outputs[0]
        if not isinstance(op, Inlined) or op.cost > 1 or output not in inlinable:
            continue
        large = [v for v in node.arrays if 8 * _count(v) > _count(output)]
        weight = op.cost + sum(weights.get(v, 0) for v in large)
        if weight <= _HEAVIEST_REPEATED and all(v in sources or v not in inlinable for v in large):
            weights[output] = weight
            sources[output] = frozenset().union(*(sources.get(v, [v]) for v in large))
    return {v for v, loaded in sources.items() if sum(map(_count, loaded)) <= _count(v)}


def _bytes(variable: Variable) -> int:
    return _count(variable) * variable.dtype.itemsize


def _count(variable: Variable) -> int:
    """An estimate of the size, in which each open axis has a middling size."""
    return math.prod(size if isinstance(size, int) else 64 for size in variable.type.shape)
