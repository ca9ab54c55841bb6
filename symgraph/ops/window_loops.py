"""Pooling and convolution with small, known windows, as loops that fuse with their neighbours.

Only the compiler makes these ops, once gradients are written out and sizes are checked. After its
arrays, each takes the padding before each spatial axis, and its result's shape as (N, C, ...).
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import field
from functools import partial, reduce
from itertools import product
from math import prod
from typing import TypeVar

from symgraph.graph import Node, Shape, Size, TensorType, Variable, dtypes, sizes
from symgraph.graph.records import record
from symgraph.graph.types import size_values
from symgraph.loops.body import Body, Piece
from symgraph.loops.index import Index, quotient, ravel
from symgraph.loops.instructions import Ref
from symgraph.ops.lowering import Inlined, Looped
from symgraph.ops.pool import PoolMode

T = TypeVar("T")
Tap = tuple[int, ...]  # A place in a window.


@record
class Windowed(Looped):
    """Its images are (N, C, ...), or with `channels_last` (N, ..., C)."""

    window: tuple[int, ...]
    stride: tuple[int, ...]
    channels_last: bool = field(default=False, kw_only=True)

    def infer(self, *inputs: TensorType) -> TensorType | list[TensorType]:
        return TensorType(self._joined(*self._result(inputs)), inputs[0].dtype)

    def images(self, node: Node) -> Sequence[Variable]:
        """The leading arrays that have the op's layout."""
        return node.arrays

    def _result(self, inputs: Sequence[TensorType]) -> tuple[Size, Size, Shape]:
        samples, channels, *spatial = size_values(inputs[-2 - len(self.window) :])
        return samples, channels, tuple(spatial)

    def _padding(self, node: Node) -> Shape:
        return size_values(size.type for size in node.sizes[: len(self.window)])

    def _split(self, items: Sequence[T]) -> tuple[T, T, Sequence[T]]:
        """The sample, the channel and the spatial part of an index or a shape."""
        if self.channels_last:
            return items[0], items[-1], items[1:-1]
        return items[0], items[1], items[2:]

    def _joined(self, sample: T, channel: T, spatial: Sequence[T]) -> tuple[T, ...]:
        return (sample, *spatial, channel) if self.channels_last else (sample, channel, *spatial)

    def _taps(self) -> Iterator[Tap]:
        return product(*map(range, self.window))

    def _starts(self, node: Node, windows: Sequence[Size]) -> list[Size]:
        """The first cell of each window, which may lie in the padding."""
        axes = zip(windows, self.stride, self._padding(node), strict=True)
        return [position * stride - padding for position, stride, padding in axes]

    def _inside(self, image: Variable, cells: Sequence[Size]) -> list[Size]:
        """Guards that hold where the cells lie in the image."""
        ends = zip(self._split(image.type.shape)[2], cells, strict=True)
        return [*cells, *(size - 1 - cell for size, cell in ends)]


@record
class _Pooling(Windowed):
    mode: PoolMode

    def _averaged(
        self, body: Body, node: Node, total: Ref, image: Variable, windows: Sequence[Size]
    ) -> Ref:
        if self.mode is PoolMode.SUM:
            return total
        count: Size = 1
        extents, starts = self._split(image.type.shape)[2], self._starts(node, windows)
        for size, start, window, padding in zip(
            extents, starts, self.window, self._padding(node), strict=True
        ):
            margin = padding if self.mode is PoolMode.AVERAGE else 0
            count *= sizes.minimum(window, size + margin - start) - sizes.maximum(
                -margin - start, 0
            )
        return body.compute("{0} / {T}({1})", image.dtype, total, body.position(count))


@record
class PoolLoops(_Pooling):
    """What `Pool` gives. Maxima come with their places, as from `ArgmaxPool`."""

    overhangs: bool  # Whether a window may reach past the padding.

    array_inputs = 1

    def infer(self, *inputs: TensorType) -> list[TensorType]:
        shape = self._joined(*self._result(inputs))
        places = [TensorType(shape, "uint8")] if self.mode is PoolMode.MAX else []
        return [TensorType(shape, inputs[0].dtype), *places]

    def repeats(self, node: Node, operand: Variable) -> bool:
        return any(size > step for size, step in zip(self.window, self.stride, strict=True))

    def pieces(self, node: Node) -> Iterable[Piece]:
        emit = self._maximum if self.mode is PoolMode.MAX else self._sum
        yield Piece(node.outputs[0].type.shape, node.arrays, partial(emit, node))

    def _cells(self, body: Body, node: Node, index: Index, outside: Ref) -> Iterator[Ref]:
        x, (sample, channel, windows) = node.inputs[0], self._split(index)
        padding, starts = self._padding(node), self._starts(node, windows)
        for tap in self._taps():
            cells = [start + offset for start, offset in zip(starts, tap, strict=True)]
            # Only the first taps can meet the padding before, and only the last that after.
            margins = [*tap, *(window - 1 - n for window, n in zip(self.window, tap, strict=True))]
            guards = [
                guard
                for guard, margin, width in zip(
                    self._inside(x, cells), margins, padding * 2, strict=True
                )
                if self.overhangs or not sizes.is_nonnegative(margin - width)
            ]
            read = partial(body.read, x, self._joined(sample, channel, cells))
            yield body.choose(guards, x.dtype, read, outside)

    def _sum(self, node: Node, body: Body, index: Index) -> None:
        x = node.inputs[0]
        total = _added(body, x, self._cells(body, node, index, body.literal(0, x.dtype)))
        average = self._averaged(body, node, total, x, self._split(index)[2])
        body.write(node.outputs[0], index, average)

    def _maximum(self, node: Node, body: Body, index: Index) -> None:
        # Padding stands for the least value, so it never beats the first real cell.
        dtype, starts = node.inputs[0].dtype, self._starts(node, self._split(index)[2])
        best, *others = self._cells(body, node, index, body.literal(dtypes.limits(dtype)[0], dtype))
        padded = zip(starts, self._padding(node), strict=True)
        first = [0 if padding == 0 else sizes.maximum(-start, 0) for start, padding in padded]
        place = body.compute("{0}", dtypes.INT32, body.position(ravel(first, self.window)))
        for number, cell in enumerate(others, 1):
            wins = body.compute("!({0} <= {1}) & ({1} == {1})", dtypes.BOOL, cell, best)
            best = body.compute("{0} ? {1} : {2}", dtype, wins, cell, best)
            place = body.compute(f"{{0}} ? {number} : {{1}}", dtypes.INT32, wins, place)
        pooled, places = node.outputs
        body.write(pooled, index, best)
        body.write(places, index, body.compute("{0}", places.dtype, place))


@record
class PoolGradLoops(_Pooling, Inlined):
    """What `PoolGrad` gives, from the seed. For maxima it takes their places too."""

    @property
    def array_inputs(self) -> int:  # type: ignore[override]
        return 2 if self.mode is PoolMode.MAX else 1

    @property
    def _overlaps(self) -> list[int]:
        """How many windows along each axis may hold one cell."""
        return [-(-size // step) for size, step in zip(self.window, self.stride, strict=True)]

    @property
    def cost(self) -> int:
        return 1 if prod(self._overlaps) == 1 else 2

    def repeats(self, node: Node, operand: Variable) -> bool:
        return True

    def element(self, body: Body, node: Node, index: Index) -> Ref:
        seed, (sample, channel, cells) = node.inputs[0], self._split(index)
        zero = body.literal(0, seed.dtype)
        axes = zip(cells, self._padding(node), self.stride, strict=True)
        latest = [quotient(cell + padding, stride) for cell, padding, stride in axes]

        def share(windows: Sequence[Size], tap: Sequence[Size]) -> Ref:
            at = self._joined(sample, channel, windows)
            if self.mode is not PoolMode.MAX:
                return self._averaged(body, node, body.read(seed, at), node.outputs[0], windows)
            place, own = body.read(node.inputs[1], at), body.position(ravel(tap, self.window))
            code = "{0} == int({1}) ? {2} : {3}"
            return body.compute(code, seed.dtype, place, own, body.read(seed, at), zero)

        def shares() -> Iterator[Ref]:
            for earlier in product(*map(range, self._overlaps)):
                windows = [last - n for last, n in zip(latest, earlier, strict=True)]
                starts = self._starts(node, windows)
                tap = [cell - start for cell, start in zip(cells, starts, strict=True)]
                guards = self._inside(seed, windows) + [
                    size - 1 - offset
                    for size, offset, step, n in zip(
                        self.window, tap, self.stride, earlier, strict=True
                    )
                    if (n + 1) * step > size
                ]
                yield body.choose(guards, seed.dtype, partial(share, windows, tap), zero)

        return _added(body, seed, shares())


def _added(body: Body, like: Variable, terms: Iterable[Ref]) -> Ref:
    return reduce(partial(body.compute, "{0} + {1}", like.dtype), terms)


@record
class _Convolving(Windowed, Inlined):
    """`channels` and `filters` count within one group."""

    dilation: tuple[int, ...]
    channels: int
    filters: int

    array_inputs = 2

    def repeats(self, node: Node, operand: Variable) -> bool:
        return True

    def _cell(self, body: Body, node: Node, at: Index, channel: int, tap: Tap) -> Ref:
        """What a weight is multiplied with, for the output at `at`. Padding is a zero as any."""
        image, (sample, filter_, windows) = node.inputs[0], self._split(at)
        axes = zip(self._starts(node, windows), tap, self.dilation, strict=True)
        cells = [start + offset * gap for start, offset, gap in axes]
        is_whole = self._split(image.type.shape)[1] == self.channels
        first = 0 if is_whole else quotient(filter_, self.filters) * self.channels
        read = partial(body.read, image, self._joined(sample, first + channel, cells))
        return body.choose(
            self._inside(image, cells), image.dtype, read, body.literal(0, image.dtype)
        )


@record
class _WithWeights(_Convolving):
    """The second array is the filter, with its first axis moved to the end."""

    def images(self, node: Node) -> Sequence[Variable]:
        return node.arrays[:1]

    def needs_memory(self, node: Node) -> Sequence[Variable]:
        return node.arrays


@record
class ConvLoops(_WithWeights):
    """A convolution's output, from the image."""

    @property
    def cost(self) -> int:
        """A few terms from an array that is much smaller cost less than storing the result."""
        return 1 if self.channels * prod(self.window) <= 12 and self.filters >= 8 else 2

    def element(self, body: Body, node: Node, index: Index) -> Ref:
        weights, filter_ = node.inputs[1], self._split(index)[1]
        total = body.literal(0, weights.dtype)
        for channel, tap in product(range(self.channels), self._taps()):
            cell = self._cell(body, node, index, channel, tap)
            weight = body.read(weights, (channel, *tap, filter_))
            total = body.compute("fma({0}, {1}, {2})", weights.dtype, cell, weight, total)
        return total


@record
class ConvImageLoops(_WithWeights):
    """A convolution's gradient for the image, from that for the output."""

    @property
    def cost(self) -> int:
        return 2

    def element(self, body: Body, node: Node, index: Index) -> Ref:
        (seed, weights), (sample, channel, cells) = node.arrays, self._split(index)
        group = quotient(channel, self.channels)

        def plus_term(total: Ref, filter_: Size, tap: Tap, windows: Sequence[Size]) -> Ref:
            value = body.read(seed, self._joined(sample, filter_, windows))
            weight = body.read(weights, (channel - group * self.channels, *tap, filter_))
            return body.compute("fma({0}, {1}, {2})", seed.dtype, value, weight, total)

        total = body.literal(0, seed.dtype)
        for member, tap in product(range(self.filters), self._taps()):
            axes = zip(cells, self._padding(node), tap, self.dilation, strict=True)
            distances = [cell + padding - offset * gap for cell, padding, offset, gap in axes]
            windows = [d // stride for d, stride in zip(distances, self.stride, strict=True)]
            exact = [w * s - d for w, s, d in zip(windows, self.stride, distances, strict=True)]
            term = partial(plus_term, total, group * self.filters + member, tap, windows)
            total = body.choose([*self._inside(seed, windows), *exact], seed.dtype, term, total)
        return total


@record
class ConvWeightTerms(_Convolving):
    """From the image and the output's gradient: what adds up to one weight's, for each filter."""

    channel: int
    tap: Tap

    @property
    def cost(self) -> int:
        return 1

    def needs_memory(self, node: Node) -> Sequence[Variable]:
        return node.arrays[:1]

    def repeats(self, node: Node, operand: Variable) -> bool:
        return operand is node.inputs[0]

    def element(self, body: Body, node: Node, index: Index) -> Ref:
        seed, cell = node.inputs[1], self._cell(body, node, index, self.channel, self.tap)
        return body.compute("{0} * {1}", seed.dtype, cell, body.read(seed, index))
