"""Matrix products: our own on the CPU, and through cuBLASLt on a GPU."""

from collections.abc import Iterable
from typing import Any, ClassVar

import numpy as np

from symgraph.graph import (
    Check,
    Gradients,
    Shape,
    TensorType,
    Variable,
    Variables,
    as_variable,
    dtypes,
    operation,
)
from symgraph.graph.records import record
from symgraph.graph.types import best_known
from symgraph.ops.broadcast import broadcast_together, drop_axes, with_ones
from symgraph.ops.c_op import C_CODE, COp
from symgraph.ops.cast import converted, promoted
from symgraph.ops.lowering import Decomposable
from symgraph.ops.shape import Reshape, moveaxis, ravel
from symgraph.ops.sizes import count_of, dim

_INNER_SIZES = "the inner sizes differ"


@record
class MatMul(COp, Decomposable):
    """`scale * a @ b` over the last two axes. An operand has the leading axes or is one matrix."""

    transpose_a: bool = False
    transpose_b: bool = False
    scale: float = 1.0

    files: ClassVar = {"cpu": C_CODE / "cpu_matmul.c", "cuda": C_CODE / "cublas_matmul.c"}
    libraries: ClassVar = {"cuda": ["cublasLt"]}
    capturable = True
    concurrent = True
    _has_constant_params = False

    @property
    def label(self) -> str:
        return "matmul"

    def _matrices(self, a: TensorType, b: TensorType) -> tuple[Shape, Shape]:
        return (
            a.shape[-2:][:: -1 if self.transpose_a else 1],
            b.shape[-2:][:: -1 if self.transpose_b else 1],
        )

    def infer(self, a: TensorType, b: TensorType) -> TensorType:
        (rows, _), (_, columns) = self._matrices(a, b)
        batches = [x.shape[:-2] for x in (a, b) if x.ndim > 2]
        batch = [best_known(*sizes) for sizes in zip(*batches, strict=True)]
        return TensorType((*batch, rows, columns), a.dtype)

    def checks(self, a: TensorType, b: TensorType) -> Iterable[Check]:
        (_, inner), (other_inner, _) = self._matrices(a, b)
        yield Check.equal(inner, other_inner, _INNER_SIZES)
        if a.ndim > 2 and b.ndim > 2:
            yield from Check.same_shape(a.shape[:-2], b.shape[:-2], "the leading sizes differ")

    def _oriented(self, a: Any, b: Any) -> tuple[Any, Any]:
        return (
            a.swapaxes(-1, -2) if self.transpose_a else a,
            b.swapaxes(-1, -2) if self.transpose_b else b,
        )

    def reference(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        product = np.matmul(*self._oriented(a, b))
        return product if self.scale == 1 else product * self.scale

    def grad(self, inputs: Variables, outputs: Variables, seeds: Variables) -> Gradients:
        # Rules fold transposes and scales only after differentiation, so there are none here.
        (a, b), [g] = inputs, seeds
        gradients = MatMul()(g, b.mT), MatMul()(a.mT, g)
        return [
            gradient.sum(tuple(range(g.ndim - 2))) if x.ndim < g.ndim else gradient
            for gradient, x in zip(gradients, inputs, strict=True)
        ]

    def decompose(self, *inputs: Variable) -> Variable | None:
        dtype = inputs[0].dtype
        if dtypes.is_float(dtype):
            return None
        a, b = self._oriented(*inputs)  # The section files multiply only floats.
        terms = with_ones(a, [a.ndim]) * with_ones(b, [b.ndim - 2])
        return converted(terms.sum(-2), dtype)


@operation
def matmul(x1: Any, x2: Any) -> Variable:
    """The matrix product over the last two axes; the leading ones broadcast."""
    a, b = promoted(x1, x2)
    if not a.ndim or not b.ndim:
        raise ValueError("a scalar has no matrix product; use *")
    if b.ndim == 1:
        product = matmul(a, with_ones(b, [1]))
        return drop_axes(product, [product.ndim - 1])
    if a.ndim == 1:
        return drop_axes(matmul(with_ones(a, [0]), b), [b.ndim - 2])
    if a.ndim > 2 and b.ndim == 2:  # One large product is faster than many.
        rows = Reshape()(a, count_of(a, range(a.ndim - 1)), dim(a, -1))
        return Reshape()(MatMul()(rows, b), *a.shape[:-1], dim(b, 1))
    return MatMul()(*(broadcast_together([a, b], skip=2) if a.ndim > 2 else (a, b)))


@operation
def dot(a: Any, b: Any) -> Variable:
    """NumPy's `dot`: sums over the last axis of `a` and the last but one of `b`."""
    a, b = as_variable(a), as_variable(b)
    if not a.ndim or not b.ndim:
        return a * b
    if b.ndim <= 2:
        return matmul(a, b)
    b = moveaxis(b, -2, 0)
    product = matmul(a, Reshape()(b, dim(b, 0), count_of(b, range(1, b.ndim))))
    return Reshape()(product, *a.shape[:-1], *b.shape[1:])


@operation
def outer(a: Any, b: Any) -> Variable:
    """Each element of `a` times each of `b`, as a matrix."""
    return with_ones(ravel(a), [1]) * ravel(b)
