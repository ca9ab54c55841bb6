"""Gives each attention its final form: fused on a GPU in half precision, and else composed.

The fused ops take the heads after the positions, so the transposes that a model writes around its
attention cancel. If it splits one array into q, k and v, they work on it and its gradient.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from symgraph.compiler.function_graph import FunctionGraph
from symgraph.compiler.options import Options, Target
from symgraph.compiler.precision import cast_early
from symgraph.graph import Node, Size, Variable, Variables, dtypes, rebuild
from symgraph.graph.origin import building
from symgraph.loops.index import Index, counter, ravel
from symgraph.ops.attention import OPERANDS, Attending, AttentionGradient, less_peak, up_to_query
from symgraph.ops.broadcast import AssertSize, Broadcast, Squeeze, with_axes
from symgraph.ops.cast import converted
from symgraph.ops.fused_attention import FusedAttention, FusedAttentionGradient
from symgraph.ops.join import Concatenate
from symgraph.ops.logic import isfinite, where
from symgraph.ops.shape import Reshape, Transpose
from symgraph.ops.slicing import Slice
from symgraph.rewrites import Phase, Rule, active_rules, rewrite
from symgraph.rewrites.rules import operands, producer, sizes_of

_VIEWS = AssertSize, Reshape, Slice, Squeeze, Transpose
_swapped = Transpose((0, 2, 1, 3))  # The heads with the positions.


def specialize_attention(graph: FunctionGraph, options: Options, target: Target) -> FunctionGraph:
    def visit(node: Node) -> Sequence[Variable]:
        if not isinstance(op := node.op, Attending):
            return node.outputs
        with building(node.origin):
            half = _fused_dtype(node, options, target)
            return [op.composed(*node.inputs) if half is None else _fused(op, node.inputs, half)]

    if not graph.has(Attending):
        return graph
    rules = active_rules([Phase.CANONICALIZE, Phase.SPECIALIZE], options.disable)
    return graph.with_roots(rewrite(rebuild(graph.roots, {}, visit), [*rules, _REJOIN]))


def _fused_dtype(node: Node, options: Options, target: Target) -> np.dtype | None:
    """What the fused op would compute in, or None if there is none for this node."""
    architecture = target.architecture or 0
    if not target.multiplies_bfloat16 or options.kernels == "own":
        return None
    if options.deterministic and architecture >= 100:  # The heuristics there do not promise it.
        return None
    q, _, v, *_ = node.inputs[isinstance(node.op, AttentionGradient) :]
    widths = range(8, (256 if architecture // 10 == 9 else 128) + 1, 8)
    if not all(isinstance(x.type.shape[3], int) and x.type.shape[3] in widths for x in (q, v)):
        return None
    if q.dtype == dtypes.FLOAT32 and options.precision == "bfloat16":
        return dtypes.as_dtype("bfloat16")
    return q.dtype if q.dtype.itemsize == 2 else None


def _fused(op: Attending, inputs: Variables, half: np.dtype) -> Variable:
    """The nodes for a result and its gradients come out equal where they can, and are merged."""
    dtype = inputs[0].dtype
    q, k, v, *bias = inputs[isinstance(op, AttentionGradient) :]
    packed = _packed(q, k, v)
    arrays = [_swapped(x) for x in (q, k, v)] if packed is None else [packed] * 3
    arrays = [cast_early(x, half) for x in arrays]
    arrays += [converted(_compact(x, op.causal), half) for x in bias]
    fields = op.causal, packed is not None, bool(bias)
    result, log_totals = FusedAttention(*fields)(*arrays)
    if not isinstance(op, AttentionGradient):
        return _swapped(converted(result, dtype))

    if bias:  # A query that sees no key has -inf there, which would make its gradients NaN.
        log_totals = where(isfinite(log_totals), log_totals, 0)
    seed, position = cast_early(_swapped(inputs[0]), half), OPERANDS.index(op.operand)
    gradients = FusedAttentionGradient(*fields)(seed, result, log_totals, *arrays)
    if packed is None:
        return _swapped(converted(gradients[position], dtype))
    heads = sizes_of(q)[1]
    return _swapped(
        Slice(2, 1)(converted(gradients, dtype), position * heads, (position + 1) * heads)
    )


def _compact(bias: Variable, causal: bool) -> Variable:
    """An equivalent bias that is stored once for the samples and the heads that share it.

    cuDNN's gradient is wrong if the queries share it. And beside a row that is all -1e9 it could
    not recover the weights from their total, so each row gets 0 as its greatest value.
    """
    if op := producer(bias, Broadcast):
        sizes = {axis: 1 if axis < 2 else sizes_of(bias)[axis] for axis in op.axes}
        bias = with_axes(operands(bias, Broadcast)[0], sizes)
    return less_peak(up_to_query(bias) if causal else bias)


def _packed(q: Variable, k: Variable, v: Variable) -> Variable | None:
    """The array of (N, T, 3 * heads, width) that the three are views of, if there is one."""
    if not q.type.shape == k.type.shape == v.type.shape:
        return None
    samples, heads, length, width = sizes_of(q)
    whole = _whole([_swapped(x) for x in (q, k, v)], axis=2)
    return None if whole is None else Reshape()(whole, samples, length, 3 * heads, width)


def _rejoined(output: Variable, *parts: Variable) -> Variable | None:
    op = producer(output, Concatenate)
    whole = _whole(parts, op.axis) if op else None
    return None if whole is None else Reshape()(whole, *sizes_of(output))


_REJOIN = Rule("rejoin", Phase.SPECIALIZE, (Concatenate,), _rejoined)


def _whole(parts: Variables, axis: int) -> Variable | None:
    """An array that the parts are views of, and whose memory is that of their concatenation."""
    joined = Concatenate(axis).infer(*(part.type for part in parts))
    found: list[list[Variable]] = []
    start: Size = 0
    for part in parts:
        index = tuple(0 if size == 1 else counter(n) for n, size in enumerate(part.type.shape))
        offset = ravel((*index[:axis], index[axis] + start, *index[axis + 1 :]), joined.shape)
        found.append(
            [x for x, at in _sources(part, index) if (x.type.size, at) == (joined.size, offset)]
        )
        start += part.type.shape[axis]
    common = set(found[0]).intersection(*found)
    return next((x for x in found[0] if x in common), None)


def _sources(x: Variable, index: Index) -> Iterator[tuple[Variable, Size]]:
    """Each array that `x` is a view of, with the offset in it of the element at `index`."""
    no_body: Any = None  # These views compute no positions from data.
    while (node := x.node) and isinstance(node.op, _VIEWS):
        x, index = node.inputs[0], node.op.source_index(no_body, node, index)
        yield x, ravel(index, x.type.shape)
