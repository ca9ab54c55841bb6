"""Index expressions: sizes that may also mention loop counters and loaded positions."""

import math
from collections.abc import Sequence
from functools import cache

from symgraph.graph import sizes
from symgraph.graph.memo import remembered
from symgraph.graph.records import record
from symgraph.graph.sizes import Atom, Call, Expr, Shape, Size

Index = tuple[Size, ...]


@record
class Counter(Atom):
    """The position along one axis of a kernel's loops."""

    axis: int


@record
class Loaded(Atom):
    """A position that an instruction of the kernel computes, and which is known to be valid."""

    instruction: int


@record
class Turn(Atom):
    """The position of a loop that runs the kernel again and again. The outermost has depth 0."""

    depth: int


PART = Counter(-1)  # Which share of a split reduction is being computed.
TASK = Counter(-2)  # On the CPU: which block of the loops a thread is computing.
OWN_ROW = Counter(-3)  # On the CPU: the number of a row that no other thread has as its own.


@cache
def counter(axis: int) -> Expr:
    return Expr.of(Counter(axis))


def without_constant(index: Size) -> tuple[Size, int]:
    """The symbolic terms of an index, and its constant term."""
    constant = index.terms.get(frozenset(), 0) if isinstance(index, Expr) else index
    return index - constant if constant else index, constant


def quotient(position: Size, divisor: Size) -> Size:
    """`position // divisor` for a position that is not negative, which is cheaper in C."""
    if position == 0 or divisor in (0, 1):
        return position
    if isinstance(position, int) and isinstance(divisor, int):
        return position // divisor
    if isinstance(position, Expr) and isinstance(divisor, int):
        varying, _ = without_constant(position)
        assert isinstance(varying, Expr)
        if (common := math.gcd(divisor, *varying.terms.values())) > 1:
            return quotient(position // common, divisor // common)
    return Expr.of(Call(QUOTIENT, position, divisor))


QUOTIENT = sizes.Function("quotient", quotient, all)


def ravel(index: Sequence[Size], shape: Sequence[Size]) -> Size:
    """The offset of `index` in a dense array in C order."""
    return _ravel(tuple(index), tuple(shape))


@remembered
def _ravel(index: Index, shape: Shape) -> Size:
    offset: Size = 0
    for position, size in zip(index, shape, strict=True):
        offset = offset * size + position
    return offset


def unravel(offset: Size, shape: Sequence[Size]) -> Index:
    """The inverse of `ravel`. Remainders are written as differences, so `ravel` cancels them."""
    index = []
    outer: Size = 0
    for axis, size in enumerate(shape):
        reached = quotient(offset, sizes.product(shape[axis + 1 :]))
        index.append(reached - outer * size)
        outer = reached
    return tuple(index)


def reshape_index(index: Index, shape: Shape, other: Shape) -> Index:
    """The index in `other` of the element at `index` in `shape`.

    Axes that both shapes start or end with are passed through, so they cost no division.
    """
    given = [(position, size) for position, size in zip(index, shape, strict=True) if size != 1]
    wanted = [size for size in other if size != 1]
    front: list[Size] = []
    back: list[Size] = []
    while given and len(wanted) > 1 and given[0][1] == wanted[0]:
        front.append(given.pop(0)[0])
        del wanted[0]
    while given and len(wanted) > 1 and given[-1][1] == wanted[-1]:
        back.insert(0, given.pop()[0])
        del wanted[-1]
    offset = ravel([position for position, _ in given], [size for _, size in given])
    positions = iter((*front, *unravel(offset, wanted), *back))
    return tuple(0 if size == 1 else next(positions) for size in other)


def is_known_on_host(atom: Atom) -> bool:
    """Whether `atom` has one value throughout a call."""
    return not any(isinstance(s, (Counter, Loaded, Turn)) for s in Expr.of(atom).symbols)
