"""Keeps channels last in memory around convolutions, as tensor cores need them.

A convolution starts a region in that layout, and the region grows through every op that can work
in it, gradients included. Anything else reads a transposed view, which is only index arithmetic.
"""

from collections.abc import Sequence
from dataclasses import replace

from symgraph.compiler.conv_forms import Convolution, for_bfloat16, for_tf32
from symgraph.compiler.function_graph import FunctionGraph
from symgraph.graph import Node, Op, Variable, dtypes, rebuild
from symgraph.graph.origin import building
from symgraph.graph.types import size_values
from symgraph.ops.cast import Cast
from symgraph.ops.conv import Conv, ConvOperand
from symgraph.ops.elementwise import Elementwise
from symgraph.ops.join import Concatenate
from symgraph.ops.reduce import Reduce
from symgraph.ops.shape import moveaxis, transpose
from symgraph.ops.slicing import Window
from symgraph.ops.window_loops import ConvLoops, Windowed


def with_channels_last(graph: FunctionGraph, precision: str) -> FunctionGraph:
    if not any(map(_uses_tensor_cores, graph.nodes)):
        return graph
    built = for_bfloat16 if precision == "bfloat16" else for_tf32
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
                result = built(_convolution(op, node, [moved(x) for x in node.arrays]))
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


def _convolution(op: Conv, node: Node, arrays: list[Variable]) -> Convolution:
    shape = node.outputs[0].type.shape
    return Convolution(
        replace(op, channels_last=True),
        dict(zip(op.given, arrays, strict=True)),
        size_values(size.type for size in node.sizes[: op.rank]),
        tuple(shape[axis] for axis in _order(len(shape))),
    )
