"""`einsum` and `tensordot`, as matrix products of two operands at a time."""

import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np

from symgraph.graph import Variable, operation
from symgraph.ops.broadcast import AssertSize, drop_axes, with_ones, without
from symgraph.ops.cast import astype, promoted
from symgraph.ops.diagonals import diagonal
from symgraph.ops.matmul import MatMul
from symgraph.ops.shape import Reshape, transpose
from symgraph.ops.sizes import checked_axes, count_of, dim
from symgraph.ops.subscripts import Labels, from_sublists, parse

_OPEN_SIZE = 128  # What an open size counts as when the order of the products is chosen.


@dataclass(frozen=True, eq=False)
class Term:
    """An array with a label for each axis."""

    array: Variable
    labels: Labels

    def sizes(self, labels: Iterable[str]) -> list[Any]:
        return [dim(self.array, self.labels.index(label)) for label in labels]

    def arranged(self, labels: Sequence[str]) -> Variable:
        """The array with its axes in this order, and one of size 1 for each label that it lacks."""
        order = [self.labels.index(label) for label in labels if label in self.labels]
        lacking = [axis for axis, label in enumerate(labels) if label not in self.labels]
        return with_ones(transpose(self.array, order), lacking)

    def summed(self, kept: Collection[str]) -> "Term":
        axes = [axis for axis, label in enumerate(self.labels) if label not in kept]
        if not axes:
            return self
        return Term(self.array.sum(axes, self.array.dtype), without(self.labels, axes))

    def matrices(self, batch: Labels, rows: Labels, columns: Labels) -> Variable:
        """A stack of matrices. If the axes lie the other way round, BLAS gets to transpose them."""
        if rows and columns and self.labels.index(rows[-1]) > self.labels.index(columns[-1]):
            return self.matrices(batch, columns, rows).mT
        x, middle = self.arranged((*batch, *rows, *columns)), len(batch) + len(rows)
        height, width = count_of(x, range(len(batch), middle)), count_of(x, range(middle, x.ndim))
        return Reshape()(x, *self.sizes(batch), height, width)


def _product(a: Term, b: Term, kept: Collection[str]) -> Term:
    """The product, summed over the labels that both have and that are not `kept`."""
    batch = tuple(label for label in a.labels if label in b.labels and label in kept)
    inner = tuple(label for label in a.labels if label in b.labels and label not in kept)
    rows = tuple(label for label in a.labels if label not in b.labels)
    columns = tuple(label for label in b.labels if label not in a.labels)
    if not inner or (batch and not rows + columns):  # Dot products of rows fuse as plain sums.
        labels = a.labels + columns
        return Term(a.arranged(labels) * b.arranged(labels), labels).summed(kept)
    product = MatMul()(a.matrices(batch, rows, inner), b.matrices(batch, inner, columns))
    shape = *a.sizes(batch + rows), *b.sizes(columns)
    return Term(Reshape()(product, *shape), batch + rows + columns)


def _without_repeats(term: Term) -> Term:
    """The diagonal, for each label that the term has more than once."""
    x, labels = term.array, term.labels
    for first, second in combinations(range(x.ndim), 2):
        if labels[first] == labels[second]:
            x = AssertSize(second, _differing(labels[first]))(x, dim(x, first))
            rest = (*without(labels, [first, second]), labels[first])
            return _without_repeats(Term(diagonal(x, 0, first, second), rest))
    return term


def _differing(label: str) -> str:
    return f"the sizes for {repr(label) if label.isalpha() else 'the ellipsis'} differ"


def _agreeing(terms: Sequence[Term]) -> list[Term]:
    """The terms with one size for each label. An axis of size 1 broadcasts by being dropped."""
    sizes: dict[str, Any] = {}
    for term in terms:
        for axis, label in enumerate(term.labels):
            if term.array.type.shape[axis] != 1:
                sizes.setdefault(label, dim(term.array, axis))
    agreeing = []
    for term in terms:
        x, dropped = term.array, []
        for axis, label in enumerate(term.labels):
            if term.array.type.shape[axis] != 1:
                x = AssertSize(axis, _differing(label))(x, sizes[label])
            elif label in sizes:
                dropped.append(axis)
        agreeing.append(Term(drop_axes(x, dropped), without(term.labels, dropped)))
    return agreeing


def _contracted(terms: Sequence[Term], output: Labels) -> Variable:
    """The cheapest pair goes first, of equals that with the least result. Outer products wait."""

    def needed_beyond(*done: Term) -> set[str]:
        return set(output).union(*(term.labels for term in terms if term not in done))

    def volume(labels: Iterable[str]) -> int:
        return math.prod(estimates[label] for label in labels)

    def cost(pair: tuple[Term, Term]) -> tuple[bool, int, int]:
        a, b = (set(term.labels) for term in pair)
        is_outer = bool(a and b) and a.isdisjoint(b)
        return is_outer, volume(a | b), volume((a | b) & needed_beyond(*pair))

    estimates = {
        label: size if isinstance(size, int) else _OPEN_SIZE
        for term in terms
        for label, size in zip(term.labels, term.array.type.shape, strict=True)
    }
    terms = [term.summed(needed_beyond(term)) for term in terms]
    while len(terms) > 1:
        a, b = min(combinations(terms, 2), key=cost)
        product = _product(a, b, needed_beyond(a, b))
        terms = [product if term is a else term for term in terms if term is not b]
    return terms[0].arranged(output)


@operation
def einsum(*operands: Any, dtype: Any = None, optimize: Any = True) -> Variable:
    """Einstein summation, as `einsum("ij,jk->ik", a, b)` or `einsum(a, [0, 1], b, [1, 2])`.

    The order of the products is always chosen here, whatever `optimize` says.
    """
    if len(operands) < 2:
        raise ValueError("it needs subscripts and at least one operand")
    is_text = isinstance(operands[0], str)
    subscripts, given = (operands[0], operands[1:]) if is_text else from_sublists(operands)
    arrays = promoted(*given) if dtype is None else [astype(x, dtype) for x in given]
    inputs, output = parse(subscripts, [x.ndim for x in arrays])
    terms = [_without_repeats(term) for term in map(Term, arrays, inputs)]
    return _contracted(_agreeing(terms), output)


@operation
def tensordot(a: Any, b: Any, axes: Any = 2) -> Variable:
    """The sum of products over pairs of axes: two lists, or the last of `a` and first of `b`."""
    a, b = promoted(a, b)
    of_a, of_b = axes if np.iterable(axes) else (range(-axes, 0), range(axes))
    of_a, of_b = checked_axes(of_a, a.ndim), checked_axes(of_b, b.ndim)
    if len(of_a) != len(of_b):
        raise ValueError(f"{axes} must name as many axes of each operand")
    left, right = [f"a{axis}" for axis in range(a.ndim)], [f"b{axis}" for axis in range(b.ndim)]
    for first, second in zip(of_a, of_b, strict=True):
        b = AssertSize(second, f"axes {first} and {second} differ in size")(b, dim(a, first))
        right[second] = left[first]
    kept = without(left, of_a) + without(right, of_b)
    return _product(Term(a, tuple(left)), Term(b, tuple(right)), kept).array
