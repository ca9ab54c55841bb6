"""Diagonals and triangles of matrices. Offsets may be integer scalars."""

from typing import Any

from symgraph.graph import Variable, as_variable, operation
from symgraph.ops.arithmetic import maximum, minimum
from symgraph.ops.broadcast import with_ones
from symgraph.ops.creation import Iota, zeros
from symgraph.ops.gather import Gather
from symgraph.ops.logic import where
from symgraph.ops.pad import pad
from symgraph.ops.shape import moveaxis
from symgraph.ops.sizes import as_size, checked_axes, dim


def _offsets(x: Variable) -> Variable:
    """The number of the diagonal that each place lies on. A vector counts as a square's rows."""
    if not x.ndim:
        raise ValueError("a scalar has no diagonals")
    rows = dim(x, -2 if x.ndim > 1 else -1)
    return Iota()(dim(x, -1)) - with_ones(Iota()(rows), [1])


def _corner(offset: Any) -> tuple[Variable, Variable]:
    """The row and the column where a diagonal starts."""
    k = as_size(offset)
    return maximum(-k, 0), maximum(k, 0)


@operation
def tril(m: Any, k: Any = 0) -> Variable:
    """The matrices with zeros above their `k`-th diagonal."""
    x = as_variable(m)
    return where(_offsets(x) <= k, x, zeros((), x.dtype))


@operation
def triu(m: Any, k: Any = 0) -> Variable:
    """The matrices with zeros below their `k`-th diagonal."""
    x = as_variable(m)
    return where(_offsets(x) >= k, x, zeros((), x.dtype))


@operation
def diagonal(a: Any, offset: Any = 0, axis1: int = 0, axis2: int = 1) -> Variable:
    """The elements at `[i, i + offset]` of two axes, along a new last axis."""
    x = as_variable(a)
    if x.ndim < 2:
        raise ValueError("a diagonal needs at least two axes")
    x = moveaxis(x, checked_axes((axis1, axis2), x.ndim), (0, 1))
    row, column = _corner(offset)
    steps = Iota()(maximum(minimum(dim(x, 0) - row, dim(x, 1) - column), 0))
    return moveaxis(Gather()(x, steps + row, steps + column), 0, -1)


@operation
def diag(v: Any, k: Any = 0) -> Variable:
    """The `k`-th diagonal of a matrix, or a matrix with a vector on that diagonal."""
    x = as_variable(v)
    if x.ndim not in (1, 2):
        raise ValueError("it takes a vector or a matrix")
    if x.ndim == 2:
        return diagonal(x, k)
    row, column = _corner(k)
    by_column = pad(x, (column, row))
    return where(_offsets(by_column) == k, by_column, zeros((), x.dtype))


@operation
def trace(a: Any, offset: Any = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Variable:
    """The sum along a diagonal."""
    return diagonal(a, offset, axis1, axis2).sum(-1, dtype)
