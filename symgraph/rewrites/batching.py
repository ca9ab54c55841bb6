"""What a node computes in each step of a loop, for all steps at once, along a new first axis."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from symgraph.graph import Node, Op, Variable
from symgraph.ops.bounds import InRange
from symgraph.ops.broadcast import AssertSize, Broadcast, Squeeze, with_axes
from symgraph.ops.cast import Cast
from symgraph.ops.conv import Conv, ConvOperand
from symgraph.ops.creation import positions
from symgraph.ops.cumprod import Recurrence
from symgraph.ops.cumsum import Cumsum
from symgraph.ops.elementwise import Elementwise
from symgraph.ops.gather import Gather, Scatter
from symgraph.ops.join import Concatenate
from symgraph.ops.matmul import MatMul, matmul
from symgraph.ops.pool import ArgmaxPoolGrad, Pool, PoolGrad
from symgraph.ops.reduce import Reduce
from symgraph.ops.reordering import Roll
from symgraph.ops.shape import Reshape, Transpose, moveaxis
from symgraph.ops.slicing import Window
from symgraph.ops.softmax import Normalizing
from symgraph.ops.sort import Argsort
from symgraph.rewrites.rules import sizes_of

Stacks = Sequence[Variable | None]  # For each array of a node; None if all steps have the same.


_UNCHANGED = Cast, InRange, Argsort
_WITH_AXES = Broadcast, Squeeze, Reduce, Normalizing
_WITH_AXIS = Window, Concatenate, AssertSize, Cumsum, Recurrence
_POOLING = Pool, PoolGrad, ArgmaxPoolGrad
_OTHERS = Elementwise, Transpose, Reshape, Gather, Scatter, MatMul, Roll, Conv

# For each array of a convolution, the axis that only the other two have: the samples, the
# filters or the channels.
_CONV_AXES = {
    ConvOperand.FILTER: {ConvOperand.IMAGE: 0, ConvOperand.OUTPUT: 0},
    ConvOperand.IMAGE: {ConvOperand.FILTER: 0, ConvOperand.OUTPUT: 1},
    ConvOperand.OUTPUT: {ConvOperand.IMAGE: 1, ConvOperand.FILTER: 1},
}


def has_rule(op: Op) -> bool:
    return isinstance(op, (*_UNCHANGED, *_WITH_AXES, *_WITH_AXIS, *_POOLING, *_OTHERS))


def batched(node: Node, stacks: Stacks, length: Variable) -> Variable | None:
    """The node's outputs in all the steps, or None if these operands cannot be batched."""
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
    if isinstance(op, Roll):
        return Roll(op.axis + 1)(full[0], node.inputs[1]) if stacks[1] is None else None
    if isinstance(op, _POOLING):
        pooled = op(*(_joined(stack, 0) for stack in full), *node.sizes)
        return Reshape()(pooled, length, *sizes_of(node.outputs[0]))
    if isinstance(op, Conv):
        return _convolution(node, op, stacks, length)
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


def _convolution(node: Node, op: Conv, stacks: Stacks, length: Variable) -> Variable | None:
    """If the steps share one operand, they lie side by side in the other and in the result."""
    shared = [part for part, stack in zip(op.given, stacks, strict=True) if stack is None]
    if len(shared) != 1 or (op.groups > 1 and shared != [ConvOperand.FILTER]):
        return None
    axes = _CONV_AXES[shared[0]]
    arrays = [
        x if stack is None else _joined(stack, axes[part])
        for x, stack, part in zip(node.arrays, stacks, op.given, strict=True)
    ]
    axis, shape = axes[op.computed], sizes_of(node.outputs[0])
    before, after = shape[:axis], shape[axis + 1 :]
    result = op(*arrays, *node.sizes[: op.rank], *before, length * shape[axis], *after)
    return moveaxis(Reshape()(result, *before, length, shape[axis], *after), axis, 0)


def _joined(stack: Variable, axis: int) -> Variable:
    """The steps' arrays concatenated along an axis."""
    length, *shape = sizes_of(stack)
    shape[axis] = length * shape[axis]
    return Reshape()(moveaxis(stack, 0, axis), *shape)


def summed_product(a: Variable, b: Variable) -> Variable:
    """The sum of the products of two stacks of matrices, as one product."""
    (count, rows, depth), columns = sizes_of(a), sizes_of(b)[2]
    terms = count * depth
    return MatMul()(Reshape()(a.mT, terms, rows).T, Reshape()(b, terms, columns))
