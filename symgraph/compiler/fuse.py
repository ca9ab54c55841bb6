"""Turns a graph into steps, putting as many loops into each kernel as can share one."""

from symgraph.compiler.function_graph import FunctionGraph
from symgraph.compiler.fuser import Context, Fuser
from symgraph.compiler.options import Target
from symgraph.compiler.program import Program, Step
from symgraph.graph import Node, Variable, nodes_in_order, sizes
from symgraph.graph.sizes import Atom


def schedule(graph: FunctionGraph) -> tuple[dict[Node, int], dict[Atom, int]]:
    """The nodes in the order to run, each with its stage; and the stage of each measured size.

    Nodes run as early as they can, so that a layer's weight gradient does not wait for the whole
    backward pass and keep its operands alive.
    """
    ranks: dict[Node, tuple[int, int]] = {}  # Stage and depth.
    known_from: dict[Atom, int] = {}
    sources = {variable: atom for atom, variable in graph.measured.items()}
    for node in nodes_in_order(graph.roots):
        earlier = [ranks[variable.node] for variable in node.inputs if variable.node]
        used = [size for output in node.outputs for size in _sizes_in(output)]
        stages = [known_from.get(atom, 0) for atom in sizes.symbols(*used)]
        stage = max([0, *stages, *(stage for stage, _ in earlier)])
        ranks[node] = stage, 1 + max((depth for _, depth in earlier), default=0)
        known_from.update({sources[v]: stage + 1 for v in node.outputs if v in sources})
    return {node: ranks[node][0] for node in sorted(ranks, key=ranks.__getitem__)}, known_from


def _sizes_in(variable: Variable) -> sizes.Shape:
    return variable.type.shape if variable.type.value is None else (variable.type.value,)


def fuse(graph: FunctionGraph, target: Target) -> Program:
    order, known_from = schedule(graph)
    fuser = Fuser(Context(graph, target, list(order)))
    for node, stage in order.items():
        if not fuser.context.scopes.open_steps(node.outputs[0]):
            fuser.add(node, stage)

    stages: list[list[Step]] = [[] for _ in range(1 + max(known_from.values(), default=0))]
    wanted = {fuser.operand(root).buffer for root in graph.roots}
    for stage, step in fuser.steps(wanted):
        stages[stage].append(step)

    constants = fuser.context.constants
    return Program(
        graph,
        stages=stages,
        arguments=[fuser.buffer_of(argument) for argument in graph.arguments],
        state=[fuser.buffer_of(shared) for shared in graph.state],
        constants={buffer: value for buffer, value in constants.items() if buffer in wanted},
        results=[fuser.operand(result) for result in graph.results],
        updates={fuser.buffer_of(s): fuser.operand(v).buffer for s, v in graph.updates.items()},
        measured={atom: fuser.operand(value).buffer for atom, value in graph.measured.items()},
        known_from=known_from,
    )
