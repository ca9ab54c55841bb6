"""Arranges the body of a recurrent loop so that its products and its cell make one kernel.

A kernel can go on from a product only with loops of that product's shape.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

from symgraph.compiler.function_graph import FunctionGraph
from symgraph.compiler.nest import MOST_PRODUCTS
from symgraph.compiler.products import is_plain_product, is_small, product_sizes
from symgraph.graph import Node, Variable, rebuild, sizes
from symgraph.graph.origin import building
from symgraph.graph.traversal import depth_first
from symgraph.ops.creation import zeros
from symgraph.ops.elementwise import Elementwise
from symgraph.ops.logic import where
from symgraph.ops.loop import Carry, LoopParts, Scopes
from symgraph.ops.matmul import MatMul
from symgraph.ops.slicing import Slice
from symgraph.rewrites.loops import with_loops_changed
from symgraph.rewrites.rules import sizes_of


def with_cells_fused(graph: FunctionGraph) -> FunctionGraph:
    roots = with_loops_changed(graph.roots, _with_product_for_each_gate)
    return graph.with_roots(with_loops_changed(roots, _with_products_first))


def _has_fixed_weights(member: Node, loop: Node, scopes: Scopes) -> bool:
    return is_plain_product(member) and scopes.is_outside(member.inputs[1], loop)


def _with_product_for_each_gate(node: Node, scopes: Scopes) -> Sequence[Variable] | None:
    """`(h @ w + x)[:, a:b]` becomes `h @ w[:, a:b] + x[:, a:b]`, if only such slices are used."""
    users: dict[Variable, list[Node]] = defaultdict(list)
    for member in (*scopes.within(node), node):
        for variable in member.inputs:
            users[variable].append(member)

    def followers(variable: Variable) -> list[Variable]:
        return [user.outputs[0] for user in users[variable] if isinstance(user.op, Elementwise)]

    for member in scopes.body(node):
        if not _has_fixed_weights(member, node, scopes):
            continue
        wide = depth_first(member.outputs, followers)[::-1]
        gates = {u: None for v in wide for u in users[v] if not isinstance(u.op, Elementwise)}
        if _are_gates(list(gates), member, node, scopes):
            changes = {gate.outputs[0]: _sliced(gate, wide) for gate in gates}
            changes |= {variable: variable for variable in scopes.outer_operands(node)}
            changed = node.with_inputs(rebuild(node.inputs, changes))
            return _with_product_for_each_gate(changed, scopes) or changed.outputs
    return None


def _are_gates(users: Sequence[Node], product: Node, loop: Node, scopes: Scopes) -> bool:
    """Whether they take small slices of the columns, together no more than there are."""
    rows, columns, depth = product_sizes(product)
    if not 1 < len(users) <= MOST_PRODUCTS or any(user.op != Slice(1, 1) for user in users):
        return False
    widths = [user.outputs[0].type.shape[1] for user in users]
    others = set(scopes.within(loop, [user.inputs[0] for user in users]))
    return (
        sizes.is_nonnegative(columns - sum(widths))
        and all(is_small(rows, width, depth) for width in widths)
        and others.isdisjoint(users)
    )


def _sliced(gate: Node, wide: Sequence[Variable]) -> Variable:
    """What `gate` gives. `wide` are a product and then the elementwise functions of it."""
    parts: dict[Variable, Variable] = {}

    def cut(x: Variable, axis: int = 1) -> Variable:
        return parts[x] if x in parts else Slice(axis, 1)(x, *gate.sizes) if x.ndim else x

    for variable in wide:
        assert variable.node
        op, inputs = variable.node.op, variable.node.inputs
        with building(variable.origin):
            if isinstance(op, MatMul):
                parts[variable] = op(inputs[0], cut(inputs[1], 0 if op.transpose_b else 1))
            else:
                parts[variable] = op(*map(cut, inputs))
    return parts[gate.inputs[0]]


def _with_products_first(node: Node, scopes: Scopes) -> Sequence[Variable] | None:
    """A step that ends with a product hands on its operand, and the next one starts with it.

    That is how a backward pass comes out, whose cell can then follow the product.
    """
    loop = LoopParts.of(node)
    uses = Counter(v for member in (*scopes.within(node), node) for v in member.inputs)
    for number, (carry, new) in enumerate(zip(loop.carries, loop.nexts, strict=True)):
        member = new.node
        if not member or uses[new] > 1 or not scopes.is_own(new, node):
            continue
        if not _has_fixed_weights(member, node, scopes) or not is_small(*product_sizes(member)):
            continue
        (operand, weights), start = member.inputs, loop.starts[number]
        handed = Carry(-3 - number)(zeros(sizes_of(operand), operand.dtype), loop.step)
        is_first = loop.step == (loop.length - 1 if loop.reverse else 0)
        changes = {variable: variable for variable in scopes.outer_operands(node)}
        changes[carry] = where(is_first, start, member.op(handed, weights))
        carries, nexts = list(loop.carries), list(loop.nexts)
        carries[number], nexts[number] = handed, operand
        roots = rebuild([*nexts, *loop.ys], changes)
        count = len(nexts)
        last, ys = replace(loop, carries=carries, nexts=roots[:count], ys=roots[count:]).build()
        final = where(loop.length > 0, member.op(last[number], weights), start)
        return [*last[:number], final, *last[number + 1 :], *ys]
    return None
