"""Shares a kernel's loops out among a GPU's threads, and decides what each thread unrolls."""

import enum
import math
from dataclasses import replace

from symgraph.graph import Size, dtypes, sizes
from symgraph.graph.records import record
from symgraph.graph.sizes import Call, Expr, ceil_divide, if_negative, minimum, product
from symgraph.loops.index import Counter, counter
from symgraph.loops.instructions import Load, Store, Tally
from symgraph.loops.kernel import Kernel
from symgraph.loops.ranges import constant_divisor
from symgraph.loops.unroll import pruned, strided, unrolled, with_one_reduced_axis
from symgraph.loops.vectors import VECTOR_BYTES, with_vectors

WARP, BLOCK = 32, 256  # Threads.
_MOST_BLOCKS = 1 << 20
_BUSY_THREADS = 1 << 16  # With fewer, a kernel waits for latency and not for bandwidth.
_LEAST_VECTORIZED = 1 << 12  # Elements.
_LONGEST_UNROLLED = 1600  # Statements. Longer kernels are slow to build.
_LONGEST_LIGHT = 48  # Statements. A longer body has enough loads in flight by itself.
_MOST_TOTALS = 24  # Of a thread's registers, for the folds of several columns.
_MOST_HELD = 48  # Of a thread's registers, for its elements of a row.
_SHARED_BYTES = 40 << 10
_SECTOR_BYTES = 32  # The least that memory delivers.
_ROWS_OF_HALVES = 4  # That a thread takes at once, since each gives it only half the bytes.


class Skeleton(enum.Enum):
    """The values name templates."""

    MAP = "map"  # A thread for each position.
    HELD_ROW = "held_row"  # Lanes load a row once, and keep it in registers.
    ROW = "row"  # Lanes loop along a row, once for each sweep.
    COLUMN = "column"  # The same, but neighbouring threads take neighbouring rows.


@record
class Schedule:
    """`lanes` threads share each row of `kernel`, and a block takes `rows` at a time."""

    skeleton: Skeleton
    kernel: Kernel
    lanes: Size = 1
    rows: Size = BLOCK

    @property
    def row_count(self) -> Size:
        return product(self.kernel.extents(self.kernel.kept))

    @property
    def tiles(self) -> Size:
        """How many times a block's worth of rows goes into them."""
        return ceil_divide(self.row_count, self.rows)

    @property
    def blocks(self) -> Size:
        parts = 1 if self.kernel.parts is None else self.kernel.parts
        if self.kernel.tallies:
            return ceil_divide(parts, self.rows)
        return if_negative(self.kernel.only_if, 0, minimum(self.tiles * parts, _MOST_BLOCKS))

    @property
    def threads(self) -> tuple[Size, Size]:
        """Along x and y."""
        if self.skeleton in (Skeleton.MAP, Skeleton.COLUMN):
            return self.rows, self.lanes
        return self.lanes, self.rows


def schedule(kernel: Kernel, *, in_order: bool) -> Schedule:
    """With `in_order`, one thread makes all the stores that may hit one place."""
    kernel = pruned(kernel)
    if kernel.colliding and in_order:
        return Schedule(Skeleton.ROW, replace(kernel, reduced=kernel.colliding))
    if kernel.colliding:
        return Schedule(Skeleton.MAP, kernel)
    found = (
        _map(kernel)
        if not kernel.reduced
        else _column(kernel)
        if kernel.is_column
        else _held_row(kernel) or _row(kernel)
    )
    return replace(found, kernel=with_vectors(found.kernel))


def _map(kernel: Kernel) -> Schedule:
    if not kernel.axes:
        return Schedule(Skeleton.MAP, kernel)
    *outer, inner = kernel.axes
    is_large = _elements(kernel) >= 4 * _BUSY_THREADS
    crossed = [axis for axis in outer if is_large and kernel.is_transposed(axis, inner)]
    blocked = _blocked(kernel, [inner, *crossed[-1:]])
    if is_large and len(outer) == 1:
        blocked = _with_rows_of_halves(blocked, outer[0]) or blocked
    if blocked.axes == kernel.axes and is_large:
        blocked = _with_loads_in_flight(kernel, list(kernel.axes))
    return Schedule(Skeleton.MAP, blocked)


def _held_row(kernel: Kernel) -> Schedule | None:
    length = kernel.row_length
    is_split = kernel.parts is not None and not kernel.tallies
    if is_split or not isinstance(length, int) or length == 0:
        return None
    kernel = with_one_reduced_axis(kernel)
    [axis] = kernel.reduced
    arrays = sum(
        isinstance(s, (Load, Tally)) and kernel.is_per_element(s) for s in kernel.statements
    )
    most = max(min(_MOST_HELD // max(arrays, 1), _LONGEST_UNROLLED // len(kernel.statements)), 1)
    if length > 4 * BLOCK * min(most, 16) and not kernel.tallies:
        return None

    width = _vector_width(kernel, axis, most)
    vectors = length // width
    # A thread holds many elements, for fewer exchanges, only if there are threads enough anyway.
    held = min(most, 16 if length <= 16 * BLOCK else 32, _elements(kernel) / _BUSY_THREADS)
    chunks = max(int(held) // width, 1, math.ceil(vectors / (4 * BLOCK)))
    lanes = max(math.ceil(vectors / chunks), min(vectors, WARP // width))
    lanes = _power_of_two(lanes) if lanes <= WARP else math.ceil(lanes / WARP) * WARP
    kernel = strided(unrolled(kernel, axis, width), axis, math.ceil(vectors / lanes), lanes)
    return Schedule(Skeleton.HELD_ROW, kernel, lanes, 1 if lanes > WARP else 4 * WARP // lanes)


def _row(kernel: Kernel) -> Schedule:
    """The lanes are one thread, part of a warp, a warp, or the whole block."""
    along = [axis for axis in kernel.axes if axis in kernel.reduced]
    kernel = _with_loads_in_flight(_blocked(kernel, along[-1:]), along)
    length = product(kernel.extents(along))
    lanes: Size = 1
    rows: Size = BLOCK
    for shortest, width in ((2, 4), (17, WARP), (BLOCK, BLOCK)):
        lanes = if_negative(length - shortest, lanes, width)
        rows = if_negative(length - shortest, rows, BLOCK // width)
    return Schedule(Skeleton.ROW, kernel, lanes, rows)


def _column(kernel: Kernel) -> Schedule:
    along, inner = [axis for axis in kernel.axes if axis in kernel.reduced], list(kernel.axes)[-1]
    kernel = _blocked(kernel, [inner])
    columns = _known(product(kernel.extents(kernel.kept)), otherwise=BLOCK)
    parts = 1 if kernel.parts is None else _known(kernel.parts, otherwise=BLOCK)
    length = _known(product(kernel.extents(along)), otherwise=1 << 20) / parts

    rows = _power_of_two(min(columns, WARP))
    narrowest = _SECTOR_BYTES // VECTOR_BYTES
    while rows > narrowest and columns * parts < 64 * rows and length * rows > 2 * BLOCK:
        rows //= 2  # More blocks, each with less to do.
    while WARP <= rows < min(BLOCK, columns) and (
        length * rows < 2 * BLOCK or columns * parts * BLOCK > 8 * _BUSY_THREADS * rows
    ):
        rows *= 2  # Fewer lanes, each with more to do.
    total_bytes = sum(max(fold.dtype.itemsize, 4) for fold in kernel.folds)
    while rows > 1 and total_bytes * min(rows * BLOCK // WARP, BLOCK) > _SHARED_BYTES:
        rows //= 2
    if length * rows >= 4 * BLOCK:
        kernel = _with_rows_of_halves(kernel, along[0]) or _with_loads_in_flight(kernel, along)
    return Schedule(Skeleton.COLUMN, kernel, BLOCK // rows, rows)


def _blocked(kernel: Kernel, vectorized: list[int]) -> Kernel:
    """Unroll axes to fill vectors, and to do away with divisions by small numbers."""
    if _elements(kernel) < _LEAST_VECTORIZED:
        return kernel
    for axis in dict.fromkeys([*vectorized, *reversed(kernel.axes)]):
        most = _LONGEST_UNROLLED // len(kernel.statements)
        if axis not in kernel.reduced and kernel.folds:
            most = min(most, _MOST_TOTALS // len(kernel.folds))
        width = _vector_width(kernel, axis, most) if axis in vectorized else 1
        period = math.lcm(width, _period(kernel, axis))
        kernel = unrolled(kernel, axis, period if period <= min(most, max(width, 4)) else width)
    return kernel


def _with_loads_in_flight(kernel: Kernel, axes: list[int]) -> Kernel:
    """Memory reaches its bandwidth only if a thread asks for several things before it waits."""
    if len(kernel.statements) > _LONGEST_LIGHT:
        return kernel
    is_long = len(axes) == 1 or _known(kernel.axes[axes[-1]], otherwise=0) >= 4 * BLOCK
    axis = axes[-1] if is_long else axes[0]
    return strided(kernel, axis, min(4, max(_known(kernel.axes[axis], otherwise=4), 1)))


def _with_rows_of_halves(kernel: Kernel, axis: int) -> Kernel | None:
    """For a matrix in half precision. Its rows share the loads of what belongs to the columns."""
    has_halves = any(dtypes.widened(load.dtype) != load.dtype for load in kernel.loads)
    is_light = len(kernel.statements) * _ROWS_OF_HALVES <= _LONGEST_UNROLLED
    if not (has_halves and is_light and len(kernel.axes) == 2):
        return None
    return unrolled(kernel, axis, _ROWS_OF_HALVES)


def _vector_width(kernel: Kernel, axis: int, most: int) -> int:
    """How many neighbours along `axis` make aligned vectors for some access."""
    dense = _dense_along(kernel, axis)
    width = VECTOR_BYTES // max((a.buffer.dtype.itemsize for a in dense), default=VECTOR_BYTES)
    while width > 1:
        is_aligned = any(_divides(width, access.offset - counter(axis)) for access in dense)
        if width <= min(most, 8) and is_aligned and _divides(width, kernel.axes[axis]):
            break
        width //= 2
    return width


def _dense_along(kernel: Kernel, axis: int) -> list[Load | Store]:
    return [access for access in kernel.accesses if access.is_dense(axis)]


def _period(kernel: Kernel, axis: int) -> int:
    """The least multiple of the small numbers that the counter of `axis` is divided by."""
    indices = {index for statement in kernel.statements for index in statement.indices}
    divisors = (
        constant_divisor(atom)
        for index in indices
        if isinstance(index, Expr)
        for atom in index.factors()
        if isinstance(atom, Call) and sizes.symbols(*atom.args) == {Counter(axis)}
    )
    return math.lcm(*(divisor for divisor in divisors if divisor and divisor <= 4))


def _elements(kernel: Kernel) -> int:
    """Open sizes are taken to be large."""
    return _known(product(kernel.axes.values()), otherwise=1 << 30)


def _known(size: Size, otherwise: int) -> int:
    return size if isinstance(size, int) else otherwise


def _divides(divisor: int, size: Size) -> bool:
    return size == 0 or sizes.divide_exactly(size, divisor) is not None


def _power_of_two(least: int) -> int:
    return 1 << max(least - 1, 0).bit_length()
