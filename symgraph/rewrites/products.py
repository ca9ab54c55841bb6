"""Rules that hand transposes and scales to the BLAS call."""

import math
from dataclasses import replace

from symgraph.graph import Variable, dtypes
from symgraph.ops.arithmetic import divide, multiply, negative
from symgraph.ops.matmul import MatMul
from symgraph.ops.shape import Transpose
from symgraph.rewrites.rules import Phase, either_order, number, operands, producer, rule


def _blas_product(x: Variable) -> MatMul | None:
    return producer(x, MatMul) if dtypes.is_float(x.dtype) else None


def _unswapped(x: Variable) -> Variable | None:
    """The array that `x` is with its last two axes exchanged."""
    op, last = producer(x, Transpose), x.ndim - 1
    is_swap = op and op.axes == (*range(last - 1), last, last - 1)
    return operands(x, Transpose)[0] if is_swap else None


def _unscaled(x: Variable) -> tuple[Variable, float]:
    """`x` as an array times a number."""
    for array, factor in either_order(operands(x, multiply)):
        if array.ndim and number(factor):
            return array, number(factor)
    if (pair := operands(x, divide)) and pair[0].ndim and number(pair[1]):
        return pair[0], 1 / number(pair[1])
    return next(((array, -1.0) for array in operands(x, negative)), (x, 1.0))


def _scaled(op: MatMul, factor: float) -> MatMul | None:
    # BLAS skips the product for a scale of 0, and with it any NaN; far from 1, the unscaled
    # product could overflow.
    scale = op.scale * factor
    is_safe = factor != 1 and math.isfinite(scale) and 2**-20 <= abs(scale) <= 2**20
    return replace(op, scale=scale) if is_safe else None


@rule(Phase.SPECIALIZE, MatMul)
def fold_transposed_operand(output: Variable, a: Variable, b: Variable) -> Variable | None:
    if not (op := _blas_product(output)):
        return None
    if (plain := _unswapped(a)) is not None:
        return replace(op, transpose_a=not op.transpose_a)(plain, b)
    if (plain := _unswapped(b)) is not None:
        return replace(op, transpose_b=not op.transpose_b)(a, plain)
    return None


@rule(Phase.SPECIALIZE, Transpose, needs_sole_use=True)
def fold_transposed_result(output: Variable, x: Variable) -> Variable | None:
    if _unswapped(output) is None or not (op := _blas_product(x)):
        return None
    a, b = operands(x, MatMul)
    return MatMul(not op.transpose_b, not op.transpose_a, op.scale)(b, a)


@rule(Phase.SPECIALIZE, MatMul)
def fold_scaled_operand(output: Variable, a: Variable, b: Variable) -> Variable | None:
    (a, factor_a), (b, factor_b) = _unscaled(a), _unscaled(b)
    op = _blas_product(output)
    scaled = op and _scaled(op, factor_a * factor_b)
    return scaled(a, b) if scaled else None


@rule(Phase.SPECIALIZE, multiply, divide, negative, needs_sole_use=True)
def fold_scaled_result(output: Variable, *inputs: Variable) -> Variable | None:
    product, factor = _unscaled(output)
    op = _blas_product(product)
    scaled = op and _scaled(op, factor)
    return scaled(*operands(product, MatMul)) if scaled else None
