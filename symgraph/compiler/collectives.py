"""Turns collectives into steps: few, early, and followed by the ranks' agreement to commit."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace

from symgraph.compiler import launcher
from symgraph.compiler.dependencies import dependencies
from symgraph.compiler.function_graph import FunctionGraph
from symgraph.compiler.fuse import schedule
from symgraph.compiler.options import Target
from symgraph.compiler.program import OpCall, Operand, Program, Step, meeting_of
from symgraph.graph import Node, Variable, nodes_in_order, rebuild
from symgraph.graph.traversal import depth_first
from symgraph.loops.instructions import Buffer
from symgraph.ops.collectives import Collective, require_roots_below
from symgraph.ops.exchange import Agree, Exchange
from symgraph.ops.loop import Scopes

# A bucket is closed once it has so many bytes. The first is small, so that sending starts early.
_FIRST_BUCKET, _BUCKET = 1 << 20, 24 << 20
_MOST_ARRAYS = 128


def check_collectives(graph: FunctionGraph) -> None:
    scopes, nodes = Scopes(), [node for node in graph.nodes if isinstance(node.op, Collective)]
    if not launcher.is_launched():
        require_roots_below(1, nodes)
    for node in nodes:
        if scopes.open_steps(node.outputs[0]):
            problem = (
                "ranks cannot communicate inside a loop, a branch or a jacobian; "
                "return the value from the body, and apply the collective to the result"
            )
            raise NotImplementedError(node.origin.describe([], problem))


def with_exchanges(graph: FunctionGraph, target: Target) -> FunctionGraph:
    """Each bucket of collectives becomes one node. A process that is no rank needs none."""
    if not graph.has(Collective):
        return graph
    if not target.is_distributed:
        return graph.with_roots(rebuild(graph.roots, {}, _as_one_rank))
    current: dict[Variable, Variable] = {}
    for number, bucket in enumerate(_buckets(graph), start=1):
        first = bucket[0]
        assert isinstance(first.op, Collective)
        op = Exchange.of(first.op, first.inputs[0].dtype, len(bucket), number)
        exchange = Node(op, _updated([node.inputs[0] for node in bucket], current), first.origin)
        current.update(zip((node.outputs[0] for node in bucket), exchange.outputs, strict=True))
    return graph.with_roots(_updated(graph.roots, current))


def _as_one_rank(node: Node) -> Sequence[Variable]:
    return node.inputs if isinstance(node.op, Collective) else node.outputs


def _updated(variables: Sequence[Variable], current: dict[Variable, Variable]) -> list[Variable]:
    """The variables with the replacements in `current`, which learns of all that is rebuilt."""
    for node in nodes_in_order(variables, stop=current):
        new = node.with_inputs([current.get(variable, variable) for variable in node.inputs])
        current.update(zip(node.outputs, new.outputs, strict=True))
    return [current.get(variable, variable) for variable in variables]


def _buckets(graph: FunctionGraph) -> list[list[Node]]:
    """Like collectives, in the order in which their operands get ready. None needs a later one."""
    levels: dict[Node | None, int] = defaultdict(int)  # The longest chain of collectives up to it.
    alike: dict[tuple[int, int, Hashable], list[Node]] = defaultdict(list)
    for node, stage in schedule(graph)[0].items():
        levels[node] = max((levels[variable.node] for variable in node.inputs), default=0)
        if isinstance(node.op, Collective):
            levels[node] += 1
            # Ranks may disagree on an open size, and that error must name the right line.
            [x] = node.inputs
            kind = (node.op, x.dtype) if isinstance(x.type.size, int) else node
            alike[stage, levels[node], kind].append(node)

    buckets: list[list[Node]] = []
    for key in sorted(alike, key=lambda key: key[:2]):
        room, limit = 0, _FIRST_BUCKET
        for node in alike[key]:
            if room <= 0 or len(buckets[-1]) == _MOST_ARRAYS:
                buckets.append([])
                room, limit = limit, _BUCKET
            buckets[-1].append(node)
            size = node.inputs[0].type.size
            room -= size * node.inputs[0].dtype.itemsize if isinstance(size, int) else 0
    return buckets


def with_agreement(program: Program) -> Program:
    """The commit waits for all ranks' word that they have not failed."""
    if not (exchanges := [step for step in program.steps if meeting_of(step)]):
        return program
    *earlier, last = program.stages
    work = _with_receivers_last([step for step in last if not step.is_commit])
    node = Node(Agree(), [], exchanges[-1].origins[0])
    votes = node.outputs[0].type
    agreement = OpCall(node, [], [Operand(Buffer(votes.dtype, votes.shape), votes.shape)])
    commits = [step for step in last if step.is_commit]
    return replace(program, stages=[*earlier, [*work, agreement, *commits]])


def _with_receivers_last(steps: Sequence[Step]) -> list[Step]:
    """What uses an exchange's result waits until all exchanges have begun, unless one needs it.

    Among the backward pass, it would share memory or a launch with steps that need not wait.
    """
    awaited = dependencies(steps, only_for_data=True)
    exchanges = [number for number, step in enumerate(steps) if meeting_of(step)]
    receivers = set(exchanges)
    for number, earlier in enumerate(awaited):
        if not receivers.isdisjoint(earlier):
            receivers.add(number)
    late = receivers.difference(depth_first(exchanges, awaited.__getitem__))
    return [steps[number] for number in sorted(range(len(steps)), key=late.__contains__)]
