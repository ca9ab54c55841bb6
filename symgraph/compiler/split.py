"""Reduces in two steps where there are too few results to keep the device busy."""

from collections.abc import Sequence
from dataclasses import replace

from symgraph.compiler.function_graph import FunctionGraph
from symgraph.compiler.options import Target
from symgraph.graph import Node, Size, Variable, rebuild
from symgraph.graph.origin import building
from symgraph.graph.sizes import ceil_divide, maximum, minimum, product
from symgraph.ops.broadcast import without
from symgraph.ops.reduce import PartialReduce, Reduce
from symgraph.ops.sizes import size_variable

_NARROW = 256  # Fewer columns than this do not fill a GPU's block.
_BLOCKS = 264  # Two for each processor of a large GPU.
_CPU_PARTS = 64  # Enough tasks for any number of threads, on which the result must not depend.


def split_reductions(graph: FunctionGraph, target: Target) -> FunctionGraph:
    reductions = [(node.op, node) for node in graph.nodes if isinstance(node.op, Reduce)]
    along_rows = {node.inputs[0].type.shape for op, node in reductions if not op.is_column(node)}

    def visit(node: Node) -> Sequence[Variable]:
        if not isinstance(op := node.op, Reduce):
            return node.outputs
        shape = node.inputs[0].type.shape
        rows, length = product(without(shape, op.axes)), product(shape[axis] for axis in op.axes)
        is_column = op.is_column(node)
        if is_column:
            parts = _of_columns(rows, length, target, may_tally=shape in along_rows)
        else:
            parts = _of_rows(rows, length, target)
        if length == 1 or parts == 1:
            return node.outputs
        # Both steps should write and read neighbours together.
        axis = 0 if is_column and not _is_narrow(rows) else node.outputs[0].ndim
        with building(node.origin):
            partial = PartialReduce(op, axis)(node.inputs[0], size_variable(parts))
            return [replace(op, axes=(axis,))(partial)]

    return graph.with_roots(rebuild(graph.roots, {}, visit))


def _is_narrow(columns: Size) -> bool:
    return isinstance(columns, int) and columns < _NARROW


def _of_rows(rows: Size, length: Size, target: Target) -> Size:
    if not isinstance(rows, int):  # Open rows are taken to be many, unless each is very long.
        is_long = target.is_gpu and isinstance(length, int) and length >= 1 << 18
        return _parts(length, 4096, ceil_divide(1024, maximum(rows, 1))) if is_long else 1
    if not target.is_gpu:
        return _parts(length, 16384, ceil_divide(_CPU_PARTS, max(rows, 1)))
    # A block that has a row to itself can hold it, so rows are split only if they are very few.
    is_held = isinstance(length, int) and length <= (32768 if rows >= 16 else 16384)
    return 1 if rows >= 256 or is_held else _parts(length, 4096, ceil_divide(1024, max(rows, 1)))


def _of_columns(columns: Size, length: Size, target: Target, *, may_tally: bool) -> Size:
    if not target.is_gpu:
        enough = minimum(ceil_divide(1 << 19, maximum(columns, 1)), _CPU_PARTS)
        return _parts(minimum(length // 32, length * columns // 65536), 1, enough)
    if isinstance(columns, int) and isinstance(length, int) and length <= 512:
        return 1  # The lanes of a block share it.
    if isinstance(columns, int) and _is_narrow(columns):
        return _parts(length, max(2048 // max(columns, 1), 32), 256)
    if isinstance(columns, int) and isinstance(length, int) and length >= 2048 and not may_tally:
        return _parts(length, 8, ceil_divide(_BLOCKS * _NARROW, columns))
    # A kernel that tallies has a block for each part, so even few rows make many parts.
    wanted = maximum(length // 16, minimum(length // 4, _BLOCKS))
    return _parts(wanted, 1, minimum(ceil_divide(1 << 20, maximum(columns, 1)), 2048))


def _parts(length: Size, shortest: int, enough: Size) -> Size:
    if isinstance(length, int) and length < 2 * shortest:
        return 1
    return maximum(minimum(length // shortest, enough), 1)
