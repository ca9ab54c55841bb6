"""Brings a rewritten graph into the form that fusion takes."""

from collections.abc import Sequence
from dataclasses import replace

from symgraph.compiler.function_graph import FunctionGraph
from symgraph.compiler.options import Options, Target
from symgraph.graph import Node, Size, Variable, rebuild
from symgraph.graph.origin import building
from symgraph.graph.sizes import ceil_divide, maximum, minimum, product
from symgraph.ops.broadcast import without
from symgraph.ops.c_op import COp
from symgraph.ops.identity import Copy
from symgraph.ops.lowering import Decomposable, Inlined
from symgraph.ops.reduce import PartialReduce, Reduce
from symgraph.ops.sizes import size_variable
from symgraph.rewrites import Phase, Rule

DECOMPOSE = Rule(
    "decompose",
    Phase.SPECIALIZE,
    (Decomposable,),
    lambda output, *inputs: output.node.op.decompose(*inputs),
)


def memory_of(variable: Variable) -> Variable:
    """The variable whose buffer holds `variable`, which may be a reshape of it."""
    while (node := variable.node) and isinstance(node.op, Inlined) and node.op.keeps_memory(node):
        variable = node.inputs[0]
    return variable


def split_reductions(graph: FunctionGraph, target: Target) -> FunctionGraph:
    """Reduce in two steps where there are too few results to keep the device busy."""

    def visit(node: Node) -> Sequence[Variable]:
        if not isinstance(node.op, Reduce) or (parts := _parts(node.op, node, target)) == 1:
            return node.outputs
        with building(node.origin):
            partial = PartialReduce(node.op)(node.inputs[0], size_variable(parts))
            return [replace(node.op, axes=(partial.ndim - 1,))(partial)]

    return graph.with_roots(rebuild(graph.roots, {}, visit))


def _parts(op: Reduce, node: Node, target: Target) -> Size:
    shape = node.inputs[0].type.shape
    rows, length = product(without(shape, op.axes)), product(shape[axis] for axis in op.axes)
    innermost = max((axis for axis, size in enumerate(shape) if size != 1), default=None)
    is_column = innermost not in op.axes
    if length == 1 or (not is_column and not isinstance(rows, int)):
        return 1  # Open rows are taken to be many.
    # How many rows fill the device, and the shortest share worth a thread or a block.
    if target.is_gpu:
        enough, shortest = (1 << 16, 32) if is_column else (256, 4096)
    else:
        enough, shortest = (8192, 512) if is_column else (16, 16384)
    if isinstance(length, int) and length < 2 * shortest:
        return 1
    return maximum(minimum(length // shortest, ceil_divide(enough, maximum(rows, 1))), 1)


def add_copies(graph: FunctionGraph, target: Target, options: Options) -> FunctionGraph:
    """Give each result and update memory of its own.

    A captured library call keeps its addresses, while arguments and results move with each call.
    So on a GPU, such ops work on copies of them in the arena.
    """
    arguments = set(graph.arguments)
    copies: dict[Variable, Variable] = {}

    def copied(variable: Variable) -> Variable:
        with building(variable.origin):
            return Copy()(variable)

    def keeps_addresses(node: Node) -> bool:
        op = node.op
        return isinstance(op, COp) and op.capturable and not op.only_launches(options.kernels)

    def with_fixed_inputs(node: Node) -> Sequence[Variable]:
        if not keeps_addresses(node):
            return node.outputs
        for variable in node.arrays:
            if memory_of(variable) in arguments and variable not in copies:
                copies[variable] = copied(variable)
        arrays = [copies.get(variable, variable) for variable in node.arrays]
        return node.with_inputs([*arrays, *node.sizes]).outputs

    taken: set[Variable] = set()
    if target.is_gpu:
        graph = graph.with_roots(rebuild(graph.roots, {}, with_fixed_inputs))
        calls = [node for node in graph.nodes if keeps_addresses(node)]
        taken = {memory_of(v) for node in calls for v in (*node.arrays, *node.outputs)}

    def own(variable: Variable) -> Variable:
        memory = memory_of(variable)
        is_free = memory.node is not None and memory not in taken
        taken.add(memory)
        return variable if is_free else copied(variable)

    return replace(
        graph,
        measured={atom: own(value) for atom, value in graph.measured.items()},
        results=[own(result) for result in graph.results],
        updates={
            shared: value if memory_of(value).node else copied(value)
            for shared, value in graph.updates.items()
            if memory_of(value) is not shared
        },
    )
