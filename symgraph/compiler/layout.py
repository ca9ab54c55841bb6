"""Keeps channels last in memory around convolutions, as tensor cores need them.

A convolution starts a region in that layout, and the region grows through every op that can work
in it, gradients included. Anything else reads a transposed view, which is only index arithmetic.
"""

from collections.abc import Sequence
from dataclasses import replace

from symgraph.compiler.function_graph import FunctionGraph
from symgraph.graph import Node, Op, Size, Variable, dtypes, rebuild
from symgraph.graph.origin import building
from symgraph.ops.cast import Cast
from symgraph.ops.conv import Conv, ConvOperand
from symgraph.ops.creation import zeros
from symgraph.ops.elementwise import Elementwise
from symgraph.ops.join import Concatenate
from symgraph.ops.reduce import Reduce
from symgraph.ops.shape import moveaxis, transpose
from symgraph.ops.sizes import size_variable
from symgraph.ops.slicing import Slice, UpdateSlice, Window
from symgraph.ops.window_loops import ConvLoops, Windowed


def with_channels_last(graph: FunctionGraph) -> FunctionGraph:
    if not any(map(_uses_tensor_cores, graph.nodes)):
        return graph
    stored: dict[Variable, Variable] = {}  # For an array in a region, its form with channels last.

    def moved(x: Variable) -> Variable:
        return stored[x] if x in stored else moveaxis(x, 1, -1) if x.ndim else x

    def restored(x: Variable) -> Variable:
        stored[view := moveaxis(x, -1, 1)] = x
        return view

    def visit(node: Node) -> Sequence[Variable]:
        op = node.op
        with building(node.origin):
            if isinstance(op, Conv) and _uses_tensor_cores(node):
                result = _convolution(op, node, [moved(x) for x in node.arrays])
                is_filter = op.computed is ConvOperand.FILTER  # Its optimizer stays as it is.
                return [moveaxis(result, -1, 1) if is_filter else restored(result)]
            if not isinstance(op, ConvLoops) and stored.keys().isdisjoint(node.arrays):
                return node.outputs
            if isinstance(op, Reduce):
                return [_reduction(op, stored[node.inputs[0]])]
            if not (rearranged := _for_channels_last(op, node.outputs[0].ndim)):
                return node.outputs
            images = op.images(node) if isinstance(op, Windowed) else node.arrays
            inputs = [*map(moved, images), *node.inputs[len(images) :]]
            return [restored(x) for x in Node(rearranged, inputs, node.origin).outputs]

    return graph.with_roots(rebuild(graph.roots, {}, visit))


def _uses_tensor_cores(node: Node) -> bool:
    is_planar = isinstance(node.op, Conv) and not node.op.channels_last
    return is_planar and node.outputs[0].dtype == dtypes.FLOAT32


def _order(ndim: int) -> list[int]:
    """The axes of an (N, C, ...) array, in the order that they have with channels last."""
    return [0, *range(2, ndim), 1]


def _for_channels_last(op: Op, ndim: int) -> Op | None:
    if isinstance(op, Windowed):
        return replace(op, channels_last=True)
    if isinstance(op, (Window, Concatenate)):
        return replace(op, axis=_order(ndim).index(op.axis))
    return op if isinstance(op, (Elementwise, Cast)) else None


def _reduction(op: Reduce, x: Variable) -> Variable:
    order = _order(x.ndim)
    kept = [axis for axis in order if axis not in op.axes]
    result = replace(op, axes=tuple(sorted(map(order.index, op.axes))))(x)
    return transpose(result, [kept.index(axis) for axis in sorted(kept)])


def _convolution(op: Conv, node: Node, arrays: list[Variable]) -> Variable:
    """The result with channels last, from operands that are padded to whole tiles of channels."""

    def tiled(shape: Sequence[Size], part: ConvOperand) -> list[Size]:
        axes = (0, len(shape) - 1) if part is ConvOperand.FILTER else (len(shape) - 1,)
        return [_tiled(n) if a in axes and op.groups == 1 else n for a, n in enumerate(shape)]

    wanted = [node.outputs[0].type.shape[axis] for axis in _order(arrays[0].ndim)]
    operands = (
        _resized(x, tiled(x.type.shape, part)) for x, part in zip(arrays, op.given, strict=True)
    )
    shape = map(size_variable, tiled(wanted, op.computed))
    result = replace(op, channels_last=True)(*operands, *node.sizes[: op.rank], *shape)
    return _resized(result, wanted)


def _tiled(channels: Size) -> Size:
    tile = 4 if isinstance(channels, int) and channels <= 4 else 8
    return -(-channels // tile) * tile if isinstance(channels, int) else channels


def _resized(x: Variable, shape: Sequence[Size]) -> Variable:
    """`x` cut off, or filled up with zeros."""
    for axis, (old, new) in enumerate(zip(x.type.shape, shape, strict=True)):
        if isinstance(old, int) and isinstance(new, int) and new < old:
            x = Slice(axis, 1)(x, 0, new)
        elif new != old:
            larger = [*x.type.shape[:axis], new, *x.type.shape[axis + 1 :]]
            canvas = zeros([size_variable(size) for size in larger], x.dtype)
            x = UpdateSlice(axis, 1)(canvas, x, 0, size_variable(old))
    return x
