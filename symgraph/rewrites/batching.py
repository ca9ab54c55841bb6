"""What a node computes in each step of a loop, for all steps at once, along a new first axis."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from symgraph.graph import Node, Op, Variable
from symgraph.ops.bounds import InRange
from symgraph.ops.broadcast import Broadcast, Squeeze, with_axes
from symgraph.ops.cast import Cast
from symgraph.ops.creation import positions
from symgraph.ops.elementwise import Elementwise
from symgraph.ops.gather import Gather, Scatter
from symgraph.ops.join import Concatenate
from symgraph.ops.matmul import MatMul, matmul
from symgraph.ops.reduce import Reduce
from symgraph.ops.shape import Reshape, Transpose
from symgraph.ops.slicing import Window
from symgraph.ops.softmax import Normalizing
from symgraph.rewrites.rules import sizes_of

Stacks = Sequence[Variable | None]  # For each array of a node; None if all steps have the same.


_UNCHANGED = Cast, InRange
_WITH_AXES = Broadcast, Squeeze, Reduce, Normalizing
_WITH_AXIS = Window, Concatenate
_OTHERS = Elementwise, Transpose, Reshape, Gather, Scatter, MatMul


def has_rule(op: Op) -> bool:
    return isinstance(op, (*_UNCHANGED, *_WITH_AXES, *_WITH_AXIS, *_OTHERS))


def batched(node: Node, stacks: Stacks, length: Variable) -> Variable | None:
    """The node's outputs in all the steps, or None for a product that cannot be batched."""
    op: Any = node.op
    pairs = list(zip(node.arrays, stacks, strict=True))
    full = [with_axes(x, {0: length}) if stack is None else stack for x, stack in pairs]
    if isinstance(op, Elementwise):
        grown = dict(enumerate(sizes_of(node.outputs[0]), 1))
        return op(
            *(
                whole if x.ndim else x if stack is None else with_axes(stack, grown)
                for (x, stack), whole in zip(pairs, full, strict=True)
            )
        )
    if isinstance(op, _UNCHANGED):
        return op(*full, *node.sizes)
    if isinstance(op, _WITH_AXES):
        return replace(op, axes=tuple(axis + 1 for axis in op.axes))(*full, *node.sizes)
    if isinstance(op, _WITH_AXIS):
        return replace(op, axis=op.axis + 1)(*full, *node.sizes)
    if isinstance(op, Transpose):
        return Transpose((0, *(axis + 1 for axis in op.axes)))(*full)
    if isinstance(op, Reshape):
        return op(*full, length, *node.sizes)
    if isinstance(op, Gather):
        if stacks[0] is None:
            return Gather()(node.inputs[0], *full[1:])
        return Gather()(full[0], positions(full[1], 0), *full[1:])
    if isinstance(op, Scatter):
        return op(*full[:2], positions(full[2], 0), *full[2:])
    return _product(node, stacks, full) if op == MatMul() else None


def _product(node: Node, stacks: Stacks, full: Sequence[Variable]) -> Variable | None:
    a, b = node.inputs
    if stacks[1] is None and b.ndim == 2:
        return matmul(full[0], b)
    if stacks[0] is None and a.ndim == 2:
        return matmul(full[1].mT, a.T).mT
    return MatMul()(*full) if a.ndim == b.ndim else None


def summed_product(a: Variable, b: Variable) -> Variable:
    """The sum of the products of two stacks of matrices, as one product."""
    (count, rows, depth), columns = sizes_of(a), sizes_of(b)[2]
    terms = count * depth
    return MatMul()(Reshape()(a.mT, terms, rows).T, Reshape()(b, terms, columns))
