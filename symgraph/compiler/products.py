"""Gives small matrix products to generated kernels on a GPU, which fuse what follows them.

With an open size, a product may turn out large. It then gets both ways, and each plan runs one.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from symgraph.compiler.commit import copying
from symgraph.compiler.function_graph import FunctionGraph
from symgraph.compiler.program import OpCall, Operand, Program, Step
from symgraph.graph import Node, Size, Variable, dtypes, rebuild, sizes
from symgraph.graph.origin import building
from symgraph.graph.sizes import if_negative, minimum
from symgraph.loops.index import ravel
from symgraph.loops.instructions import Buffer, Entry, Load
from symgraph.loops.kernel import Kernel
from symgraph.ops.matmul import MatMul
from symgraph.ops.small_matmul import SmallMatMul

# Beyond these, a library's larger tiles save more than the launches cost.
_MOST_TERMS, _MOST_ENTRIES, _DEEPEST = 100 << 20, 1 << 20, 2048
_FEWEST_OPEN = 16  # A product that is large from this open size on is left to the library.


def product_sizes(node: Node) -> tuple[Size, Size, Size]:
    """The rows and the columns of a product of two matrices, and the terms of each entry."""
    assert isinstance(node.op, MatMul)
    rows, columns = node.outputs[0].type.shape
    return rows, columns, node.inputs[0].type.shape[0 if node.op.transpose_a else 1]


def _room(rows: Size, columns: Size, depth: Size) -> Size:
    """It is negative if the product is large."""
    rows, columns, depth = (minimum(size, _MOST_ENTRIES + 1) for size in (rows, columns, depth))
    of_result = minimum(_MOST_TERMS - rows * columns * depth, _MOST_ENTRIES - rows * columns)
    return minimum(of_result, _DEEPEST - depth)


def with_small_products(graph: FunctionGraph) -> FunctionGraph:
    def visit(node: Node) -> Sequence[Variable]:
        [result, *_] = node.outputs
        if not isinstance(node.op, MatMul) or (result.dtype, result.ndim) != (dtypes.FLOAT32, 2):
            return node.outputs
        known = [size for size in product_sizes(node) if isinstance(size, int)]
        least = (size if isinstance(size, int) else _FEWEST_OPEN for size in product_sizes(node))
        if len(known) < 2 or min(known) < 2 or not sizes.is_nonnegative(_room(*least)):
            return node.outputs
        with building(node.origin):
            return [SmallMatMul(node.op)(*node.inputs)]

    return graph.with_roots(rebuild(graph.roots, {}, visit))


def with_library_alternatives(program: Program) -> Program:
    moving = {*program.arguments, *(result.buffer for result in program.results)}
    return program.with_steps(lambda steps: [new for step in steps for new in _ways(step, moving)])


def _ways(step: Step, moving: set[Buffer]) -> Iterator[Step]:
    """The way that a plan does not take has no blocks, and no elements."""
    entry = step.entry if isinstance(step, Kernel) else None
    if not entry or isinstance(room := _room(*product_sizes(entry.node)), int):
        yield step
        return
    node, op = entry.node, entry.node.op
    assert isinstance(step, Kernel) and isinstance(op, MatMul)
    yield replace(step, only_if=room)

    def if_large(size: Size) -> Size:
        return if_negative(room, size, 0)

    factors = list(entry.factors)
    for position, source in enumerate(factors):
        if source in moving:  # A captured library call keeps its addresses.
            factors[position] = Buffer(source.dtype, (if_large(sizes.product(source.shape)),))
            yield copying(source, factors[position])

    rows, columns, depth = product_sizes(node)
    # Only the product is stored, as a whole and where a library can write it.
    is_bare = len(step.statements) == 2 and step.writes[0].shape == (rows, columns)
    is_bare = is_bare and step.writes[0] not in moving
    result = step.writes[0] if is_bare else Buffer(entry.dtype, (if_large(rows), columns))
    left = Operand(factors[0], (if_large(rows), depth)[:: -1 if op.transpose_a else 1])
    yield OpCall(
        Node(replace(op, scale=1.0), node.inputs, node.origin),  # The kernel's statements scale.
        [left, Operand(factors[1], node.inputs[1].type.shape)],
        [Operand(result, (if_large(rows), columns))],
    )
    if not is_bare:
        load = Load(entry.dtype, result, ravel((entry.row, entry.column), (rows, columns)))
        instructions = tuple(load if isinstance(i, Entry) else i for i in step.instructions)
        yield replace(step, instructions=instructions, only_if=-room - 1).collapsed()
