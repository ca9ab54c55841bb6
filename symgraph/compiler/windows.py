"""Turns pooling and convolution into loops on a GPU, where their windows are small and known.

A library gains nothing there from its tensor cores, while loops fuse with bias, activation and
the gradients' sums.
"""

from collections.abc import Sequence
from functools import partial
from itertools import product
from math import prod

from symgraph.compiler.function_graph import FunctionGraph
from symgraph.graph import Node, Shape, Variable, rebuild
from symgraph.graph.origin import building
from symgraph.graph.types import size_values
from symgraph.ops.conv import Conv, ConvOperand
from symgraph.ops.join import stack
from symgraph.ops.pool import ArgmaxPool, ArgmaxPoolGrad, Pool, PoolGrad, PoolMode
from symgraph.ops.reduce import Sum
from symgraph.ops.shape import Reshape, moveaxis
from symgraph.ops.window_loops import (
    ConvImageLoops,
    ConvLoops,
    ConvWeightTerms,
    PoolGradLoops,
    PoolLoops,
)
from symgraph.rewrites.rules import sizes_of

_MOST_TERMS = 32  # For one element. They are written out.


def windows_as_loops(graph: FunctionGraph) -> FunctionGraph:
    def visit(node: Node) -> Sequence[Variable]:
        with building(node.origin):
            if isinstance(node.op, Conv) and not node.op.channels_last:
                return _convolution(node.op, node) or node.outputs
            if isinstance(node.op, (Pool, PoolGrad, ArgmaxPool, ArgmaxPoolGrad)):
                return _pooling(node.op, node) or node.outputs
        return node.outputs

    return graph.with_roots(rebuild(graph.roots, {}, visit))


def _small(sizes: Shape) -> tuple[int, ...]:
    """The sizes if they are known and their product is small, else none."""
    known = tuple(size for size in sizes if isinstance(size, int))
    return known if known == sizes and 0 < prod(known) <= _MOST_TERMS else ()


def _pooling(op: Pool | PoolGrad | ArgmaxPool | ArgmaxPoolGrad, node: Node) -> Sequence[Variable]:
    settings, rank = size_values(size.type for size in node.sizes), op.rank
    window = _small(settings[:rank])
    stride = tuple(step for size in settings[rank : 2 * rank] for step in _small((size,)))
    places = [*node.arrays[1:], *node.outputs[1:]]
    if not window or len(stride) < rank or any(x.dtype != "uint8" for x in places):
        return ()
    mode = op.mode if isinstance(op, (Pool, PoolGrad)) else PoolMode.MAX
    inputs = *node.arrays, *node.sizes[2 * rank : 3 * rank], *sizes_of(node.outputs[0])
    if isinstance(op, (PoolGrad, ArgmaxPoolGrad)):
        return [PoolGradLoops(window, stride, mode)(*inputs)]
    found = PoolLoops(window, stride, mode, op.ceil_mode)(*inputs)
    return found[: len(node.outputs)] if mode is PoolMode.MAX else [found]


def _convolution(op: Conv, node: Node) -> Sequence[Variable]:
    (first, second), [result] = node.arrays, node.outputs
    count, channels, *taps = (result if op.computed is ConvOperand.FILTER else second).type.shape
    if not isinstance(count, int) or not isinstance(channels, int) or count * channels == 0:
        return ()
    filters = count // op.groups
    terms = _small((filters if op.computed is ConvOperand.IMAGE else channels, *taps))
    if not terms:
        return ()
    window, padding = terms[1:], node.sizes[: op.rank]
    geometry = window, op.stride, op.dilation, channels, filters
    if op.computed is not ConvOperand.FILTER:
        kind = ConvLoops if op.computed is ConvOperand.OUTPUT else ConvImageLoops
        return [kind(*geometry)(first, moveaxis(second, 0, -1), *padding, *sizes_of(result))]
    total, terms_for = Sum((0, *range(2, first.ndim))), partial(ConvWeightTerms, *geometry)
    totals = [
        total(terms_for(channel, tap)(first, second, *padding, *sizes_of(second)))
        for channel, tap in product(range(channels), product(*map(range, window)))
    ]
    return [Reshape()(stack(totals, 1), *sizes_of(result))]
