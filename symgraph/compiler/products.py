"""Gives small matrix products to generated kernels on a GPU, which fuse what follows them.

With an open size, a product may turn out large. It then gets both ways, and each plan runs one.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import reduce

from symgraph.compiler.commit import copying
from symgraph.compiler.function_graph import FunctionGraph
from symgraph.compiler.program import OpCall, Operand, Program, Step
from symgraph.graph import Node, Size, Variable, dtypes, rebuild, sizes
from symgraph.graph.origin import building
from symgraph.graph.sizes import if_negative, minimum
from symgraph.loops.index import ravel
from symgraph.loops.instructions import Buffer, Entry, Load
from symgraph.loops.kernel import Kernel
from symgraph.ops.arithmetic import add
from symgraph.ops.biased_matmul import BiasedMatMul
from symgraph.ops.broadcast import Broadcast
from symgraph.ops.cast import Cast, converted
from symgraph.ops.matmul import MatMul
from symgraph.ops.shape import Reshape
from symgraph.ops.small_matmul import SmallMatMul
from symgraph.rewrites import Phase, Rule
from symgraph.rewrites.rules import either_order, operands, producer, sizes_of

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


def is_small(rows: Size, columns: Size, depth: Size) -> bool:
    """Whether a product is small, or may be for some value of its one open size."""
    known = [size for size in (rows, columns, depth) if isinstance(size, int)]
    least = (size if isinstance(size, int) else _FEWEST_OPEN for size in (rows, columns, depth))
    return len(known) >= 2 and min(known) >= 2 and sizes.is_nonnegative(_room(*least))


def is_plain_product(node: Node) -> bool:
    result = node.outputs[0]
    return isinstance(node.op, MatMul) and (result.dtype, result.ndim) == (dtypes.FLOAT32, 2)


def with_small_products(graph: FunctionGraph, *, open_too: bool) -> FunctionGraph:
    """With `open_too`, also those that are small only for some sizes."""

    def visit(node: Node) -> Sequence[Variable]:
        if not is_plain_product(node) or not is_small(*product_sizes(node)):
            return node.outputs
        if not open_too and not all(isinstance(size, int) for size in product_sizes(node)):
            return node.outputs
        assert isinstance(node.op, MatMul)
        with building(node.origin):
            return [SmallMatMul(node.op)(*node.inputs)]

    return graph.with_roots(rebuild(graph.roots, {}, visit))


def _with_bias(output: Variable, total: Variable) -> Variable | None:
    """A product and a bias that only another library call reads need no kernel in between."""
    if (total.dtype, output.dtype.name) != (dtypes.FLOAT32, "bfloat16"):
        return None
    for x, spread in either_order(operands(total, add)):
        [widened, *_] = operands(x, Reshape) or [x]
        [product] = operands(widened, Cast) or [widened]
        op, broadcast = producer(product, MatMul), producer(spread, Broadcast)
        if not (product.node and op and broadcast) or product.dtype != output.dtype:
            continue
        bias, leading = operands(spread, Broadcast)[0], tuple(range(total.ndim - 1))
        if broadcast.axes != leading or bias.type.shape != product.type.shape[1:]:
            continue
        # cuBLASLt's fast kernels need such sizes, and it cannot add a bias to an empty sum.
        if all(isinstance(n, int) and n and n % 8 == 0 for n in product_sizes(product.node)[1:]):
            biased = BiasedMatMul(op.transpose_a, op.transpose_b, op.scale)
            result = biased(*product.node.inputs, converted(bias, output.dtype))
            return Reshape()(result, *sizes_of(output))
    return None


FOLD_BIAS = Rule("fold_bias", Phase.SPECIALIZE, (Cast,), _with_bias, needs_sole_use=True)


def with_library_alternatives(program: Program) -> Program:
    moving = {*program.arguments, *(result.buffer for result in program.results)}
    return program.with_steps(lambda steps: [new for step in steps for new in _ways(step, moving)])


def _ways(step: Step, moving: set[Buffer]) -> Iterator[Step]:
    """The way that a plan does not take has no blocks, and no elements."""
    entries = step.products if isinstance(step, Kernel) else []
    room = reduce(minimum, [0, *(_room(*product_sizes(entry.node)) for entry in entries)])
    if not isinstance(step, Kernel) or isinstance(room, int):
        yield step
        return
    yield replace(step, only_if=room)

    rows, columns = shape = entries[0].node.outputs[0].type.shape
    # Only the product is stored, as a whole and where a library can write it.
    first = step.writes[0]
    if len(step.statements) == 2 and first.shape == shape and first not in moving:
        yield from _by_library(entries[0], first, room, moving)
        return
    results = {e.node: Buffer(e.dtype, (if_negative(room, rows, 0), columns)) for e in entries}
    for entry in entries:
        yield from _by_library(entry, results[entry.node], room, moving)
    instructions = tuple(
        Load(item.dtype, results[item.node], ravel((item.row, item.column), shape))
        if isinstance(item, Entry) and item.node in results
        else item
        for item in step.instructions
    )
    yield replace(step, instructions=instructions, only_if=-room - 1).collapsed()


def _by_library(entry: Entry, result: Buffer, room: Size, moving: set[Buffer]) -> Iterator[Step]:
    node, op, factors = entry.node, entry.node.op, list(entry.factors)
    assert isinstance(op, MatMul)
    for position, source in enumerate(factors):
        if source in moving:  # A captured library call keeps its addresses.
            count = if_negative(room, sizes.product(source.shape), 0)
            factors[position] = Buffer(source.dtype, (count,))
            yield copying(source, factors[position])
    rows, columns, depth = product_sizes(node)
    rows = if_negative(room, rows, 0)
    left = Operand(factors[0], (depth, rows) if op.transpose_a else (rows, depth))
    yield OpCall(
        Node(replace(op, scale=1.0), node.inputs, node.origin),  # The kernel's statements scale.
        [left, Operand(factors[1], node.inputs[1].type.shape)],
        [Operand(result, (rows, columns))],
    )
