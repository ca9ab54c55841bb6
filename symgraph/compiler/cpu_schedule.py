"""Cuts a kernel's loops into tasks for the CPU's threads.

A task is a block of about a thousand elements, or a whole row or part. The blocks depend only on
the shapes, so the number of threads changes no bit of a result.
"""

from typing import NamedTuple

from symgraph.graph.records import record
from symgraph.graph.sizes import Size, ceil_divide, floor_divide, maximum, minimum, product
from symgraph.loops.index import PART, TASK, counter, quotient, unravel
from symgraph.loops.instructions import Compute
from symgraph.loops.kernel import Kernel

_BLOCK = 1024  # Elements.
_STRIP = 512  # Terms that are folded at a time. A float32 sum adds 16 of them in each lane.
_FOLDS_IN_CACHE = 4  # With more, each gets a narrower strip or tile.
_COSTLY, _ACCESS = 20, 4  # How many plain operations these are worth.


class Span(NamedTuple):
    begin: Size
    end: Size


@record
class Schedule:
    tasks: Size
    spans: dict[int, Span]  # For each axis, and for `PART`, what the task `TASK` covers.
    width: int  # Of a row kernel's strips, or of a column kernel's tiles.
    cost: int  # Of an element, in operations on float32.


def schedule(kernel: Kernel) -> Schedule:
    width = _STRIP if kernel.is_row else _BLOCK
    width = max(width >> (max(len(kernel.folds) - 1, 0) // _FOLDS_IN_CACHE).bit_length(), 64)
    parts = {} if kernel.parts is None else {PART.axis: kernel.parts}
    extents = parts | ({} if kernel.tallies else {a: kernel.axes[a] for a in kernel.kept})
    sides = dict.fromkeys(parts, 1) | _block_sides(kernel, width)
    counts = [_blocks_along(extents[axis], sides[axis]) for axis in extents]

    spans = {axis: Span(0, extent) for axis, extent in kernel.axes.items()}
    for axis, count, block in zip(
        extents, counts, unravel(counter(TASK.axis), counts), strict=True
    ):
        extent, side = extents[axis], sides[axis]
        end = (block + 1) * side
        spans[axis] = (
            Span(0, extent)
            if count == 1
            else Span(block * side, end if count * side == extent else minimum(end, extent))
        )
    if kernel.parts is not None:  # A part takes a share of the outermost axis that is split.
        axis = kernel.kept[0] if kernel.tallies else next(a for a in spans if a in kernel.reduced)
        ends = (kernel.axes[axis] * (counter(PART.axis) + n) for n in (0, 1))
        spans[axis] = Span(*(quotient(end, kernel.parts) for end in ends))
    return Schedule(product(counts), spans, width, _cost(kernel))


def _blocks_along(extent: Size, side: Size) -> Size:
    return 1 if side == extent else ceil_divide(extent, side)


def _block_sides(kernel: Kernel, width: int) -> dict[int, Size]:
    """Blocks grow from the last axis outwards. One task takes all stores that may collide."""
    sides: dict[int, Size] = {axis: kernel.axes[axis] for axis in kernel.colliding}
    if kernel.is_column:
        sides[kernel.kept[-1]] = width
    elif kernel.is_map and kernel.axes:
        *outer, last = kernel.axes
        if transposed := [axis for axis in outer if kernel.is_transposed(axis, last)]:
            sides |= _transposed_block(kernel, transposed[-1], last)
    # The elements in a block so far. Axes that collide lie outside it, and do not shrink it.
    taken = [minimum(side, kernel.axes[axis]) for axis, side in sides.items()]
    volume = kernel.row_length * (1 if kernel.colliding else product(taken))
    for axis in reversed(kernel.kept):
        if axis not in sides:
            sides[axis] = maximum(floor_divide(_BLOCK, volume), 1)
            volume *= kernel.axes[axis]
    return sides


def _transposed_block(kernel: Kernel, axis: int, last: int) -> dict[int, Size]:
    """For memory that is read along `axis` and written along `last`.

    Rows whose length is a multiple of a large power of two share a few sets of the cache, so a
    block takes fewer of them.
    """
    length = kernel.axes[axis]
    return (
        {axis: 128, last: 8}
        if isinstance(length, int) and length % 256 == 0
        else {axis: 32, last: 32}
    )


def _cost(kernel: Kernel) -> int:
    statements = kernel.statements
    count = sum(_COSTLY if isinstance(s, Compute) and s.costly else 1 for s in statements)
    count += (_ACCESS - 1) * len(kernel.accesses)
    is_wide = any(access.buffer.dtype.itemsize == 8 for access in kernel.stores)
    return count * (2 if is_wide else 1)
