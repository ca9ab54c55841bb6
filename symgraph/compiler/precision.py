"""Half precision: the dtype that products and convolutions work in, and what is stored in it.

All other arithmetic stays in float32. The casts are inlined, so they cost no pass over memory.
"""

from collections import Counter
from collections.abc import Sequence
from itertools import islice

import numpy as np

from symgraph.compiler.function_graph import FunctionGraph
from symgraph.compiler.options import Options, Target
from symgraph.graph import Node, Variable, dtypes, nodes_in_order, rebuild
from symgraph.graph.origin import building
from symgraph.ops.approximate import APPROXIMATED, Approximate
from symgraph.ops.broadcast import Broadcast, Squeeze
from symgraph.ops.cast import Cast, converted
from symgraph.ops.conv import Conv
from symgraph.ops.elementwise import Elementwise
from symgraph.ops.join import Concatenate
from symgraph.ops.lowering import Inlined
from symgraph.ops.matmul import MatMul
from symgraph.ops.shape import Reshape, Transpose
from symgraph.ops.window_loops import Windowed
from symgraph.rewrites.rules import operands, producer

_REARRANGING = (Reshape, Squeeze, Transpose)


def with_half_products(graph: FunctionGraph, options: Options, target: Target) -> FunctionGraph:
    """Where no library takes half precision, the rounded operands are multiplied in float32."""

    def visit(node: Node) -> Sequence[Variable]:
        if not isinstance(node.op, (MatMul, Conv)):
            return node.outputs
        dtype = node.outputs[0].dtype
        is_mixed = options.precision == "bfloat16" and dtype == dtypes.FLOAT32
        rounded = dtypes.as_dtype("bfloat16") if is_mixed else dtype
        computed = rounded if target.multiplies_bfloat16 else dtypes.widened(rounded)
        if dtype == rounded == computed:
            return node.outputs
        with building(node.origin):
            arrays = (cast_early(cast_early(x, rounded), computed) for x in node.arrays)
            return [converted(converted(node.op(*arrays, *node.sizes), rounded), dtype)]

    return graph.with_roots(rebuild(graph.roots, {}, visit))


def cast_early(x: Variable, dtype: np.dtype) -> Variable:
    """A cast before joins and views, so that no copy in the old dtype is made, and one in this."""
    if x.dtype == dtype:
        return x
    views = []
    while x.node and isinstance(x.node.op, _REARRANGING):
        views.append(x.node)
        x = x.node.inputs[0]
    if join := producer(x, Concatenate):
        x = join(*(converted(part, dtype) for part in operands(x, Concatenate)))
    x = converted(x, dtype)
    for view in reversed(views):
        x = view.op(x, *view.sizes)
    return x


def with_half_storage(graph: FunctionGraph) -> FunctionGraph:
    """Rounds the values between products that come from bfloat16 and would be stored in float32.

    Those are joined, pooled and shared values, such as a residual sum, whose sources take more
    bytes to read again. Whatever has a part in float32, as a transformer's residual stream does,
    stays so. So does what follows the last product, such as a sum of gradients.
    """
    half = dtypes.as_dtype("bfloat16")
    uses = Counter(x for node in graph.nodes for x in set(node.arrays))
    copied = {n.inputs[0] for n in graph.nodes if isinstance(n.op, Cast) and n.op.dtype == half}
    before_rounding = set(nodes_in_order(list(copied)))
    sources: dict[Variable, frozenset[Variable]] = {}
    current: dict[Variable, Variable] = {}
    for node in graph.nodes:
        new = node.with_inputs([current.get(x, x) for x in node.inputs])
        current.update(zip(node.outputs, new.outputs, strict=True))
        output = node.outputs[0]
        if not (found := _sources(node, sources, half)):
            continue
        # Two sources take the bytes of a float32, and one those of a copy that is made anyway.
        is_shared = uses[output] > 1 and len(found) > (1 if output in copied else 2)
        is_stored = is_shared or not isinstance(node.op, Inlined)
        if is_stored and output.dtype == dtypes.FLOAT32 and node in before_rounding:
            with building(node.origin):
                current[output] = converted(cast_early(new.outputs[0], half), output.dtype)
            found = frozenset([output])
        sources[output] = found
    return graph.with_roots([current.get(root, root) for root in graph.roots])


def with_approximations(graph: FunctionGraph) -> FunctionGraph:
    """What rounding to bfloat16 does to their argument is a hundred times their own error."""
    half = dtypes.as_dtype("bfloat16")
    sources: dict[Variable, frozenset[Variable]] = {}

    def visit(node: Node) -> Sequence[Variable]:
        op, [output, *others] = node.op, node.outputs
        if found := _sources(node, sources, half):
            is_single = output.dtype == dtypes.FLOAT32
            if is_single and isinstance(op, Elementwise) and op.function in APPROXIMATED:
                with building(node.origin):
                    output = Approximate(op.function)(*node.inputs)
            sources[output] = found
        return [output, *others]

    return graph.with_roots(rebuild(graph.roots, {}, visit))


def _sources(
    node: Node, known: dict[Variable, frozenset[Variable]], half: np.dtype
) -> frozenset[Variable]:
    """Up to three bfloat16 arrays that the node's elements come from, if they have no others.

    Masks and indices do not count as others, nor does an operand that repeats, such as a bias.
    """
    op, output = node.op, node.outputs[0]
    if output.dtype == half:
        return frozenset([output])
    is_followed = isinstance(op, (Concatenate, Inlined, Windowed)) and not isinstance(op, Broadcast)
    if not is_followed or dtypes.is_integer(output.dtype):
        return frozenset()
    found: set[Variable] = set()
    for x in node.arrays:
        if not x.ndim or (_repeats(x) and not isinstance(op, Concatenate)):
            continue
        if x.dtype == half or x in known:
            found.update(known.get(x, [x]))
        elif dtypes.is_float(x.dtype):
            return frozenset()
    return frozenset(islice(found, 3))


def _repeats(x: Variable) -> bool:
    return bool(x.node and isinstance(x.node.op, Broadcast) and not x.node.op.keeps_memory(x.node))
