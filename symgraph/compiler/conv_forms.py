"""Writes a convolution with its channels last, in the form that suits tensor cores."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from math import prod
from operator import add, le

from symgraph.graph import Shape, Size, Variable, sizes
from symgraph.graph.records import record
from symgraph.ops.conv import Conv, ConvOperand
from symgraph.ops.creation import zeros
from symgraph.ops.join import Concatenate
from symgraph.ops.shape import Reshape, moveaxis
from symgraph.ops.sizes import size_variable
from symgraph.ops.slicing import Slice, UpdateSlice
from symgraph.ops.unfold import Unfold

_VECTOR = 8  # Channels of bfloat16 in 16 bytes.
_TILE_CHANNELS, _TILE_FILTERS = 64, 128  # cuDNN's fastest kernels take so many at a time.


@record
class Convolution:
    """A node with its channels last, before it is built. Its arrays are by `ConvOperand`."""

    op: Conv
    arrays: dict[ConvOperand, Variable]  # The two that are given.
    padding: Shape
    result_shape: Shape

    def shape_of(self, part: ConvOperand) -> Shape:
        return self.result_shape if part is self.op.computed else self.arrays[part].type.shape


def for_tf32(conv: Convolution) -> Variable:
    return _in_whole_vectors(conv, least=4)


def for_bfloat16(conv: Convolution) -> Variable:
    if _skips_cells(conv):
        return _without_skipped_cells(conv)
    if folding := _Folding.of(conv):
        return folding.applied(conv)
    return _in_whole_vectors(conv)


def _in_whole_vectors(conv: Convolution, least: int = _VECTOR) -> Variable:
    """Pads the channels and the filters to `least`, or to a multiple of `_VECTOR`."""
    op = conv.op
    image, filter_, output = map(conv.shape_of, ConvOperand)

    def whole(count: Size, same: Size) -> Size:
        """Two arrays have each count, and one may know it only from a check in each call."""
        if not isinstance(count, int) or not isinstance(same, int) or op.groups > 1:
            return count
        return _rounded_up(count, least if count <= least else _VECTOR)

    padded = {
        ConvOperand.IMAGE: (*image[:-1], whole(image[-1], filter_[-1])),
        ConvOperand.FILTER: (
            whole(filter_[0], output[-1]),
            *filter_[1:-1],
            whole(filter_[-1], image[-1]),
        ),
        ConvOperand.OUTPUT: (*output[:-1], whole(output[-1], filter_[0])),
    }
    operands = (_resized(conv.arrays[part], padded[part]) for part in op.given)
    result = op(*operands, *map(size_variable, (*conv.padding, *padded[op.computed])))
    return _resized(result, conv.result_shape)


def _skips_cells(conv: Convolution) -> bool:
    taps = conv.shape_of(ConvOperand.FILTER)[1:-1]
    is_pointwise = all(n == 1 for n in taps) and all(n == 0 for n in conv.padding)
    return conv.op.computed is ConvOperand.IMAGE and is_pointwise and max(conv.op.stride) > 1


def _without_skipped_cells(conv: Convolution) -> Variable:
    """The zeros between the cells of the image's gradient are left to the kernel that reads it."""
    op, shape = conv.op, conv.result_shape
    compact = *conv.shape_of(ConvOperand.OUTPUT)[:-1], shape[-1]
    unstrided = replace(op, stride=(1,) * op.rank)
    x = _in_whole_vectors(replace(conv, op=unstrided, result_shape=compact))
    for axis, step in enumerate(op.stride, 1):
        inside = size_variable(sizes.ceil_divide(shape[axis], step))  # Padding may follow.
        x = _placed(Slice(axis, 1)(x, 0, inside), axis, shape[axis], step=step)
    return x


@record
class _Folding:
    """Makes more channels of a few, as in a first layer, by moving neighbouring cells into them.

    Along the last spatial axis, those are all the cells that a `block` of outputs reads. The
    outputs become further filters, which leaves them where they are in memory. Along the other
    axes they are the cells of one stride. What remains is a convolution with single steps. Its
    filter has zeros among the weights, so a NaN in the image may reach a neighbouring output.
    """

    stride: tuple[int, ...]
    taps: tuple[int, ...]
    channels: int
    block: int = 1

    @classmethod
    def of(cls, conv: Convolution) -> "_Folding | None":
        op, filter_shape = conv.op, conv.shape_of(ConvOperand.FILTER)
        known = [size for size in filter_shape if isinstance(size, int) and size > 0]
        is_plain = op.groups == max(op.dilation) == 1 and len(known) == len(filter_shape)
        if not is_plain or op.computed is ConvOperand.IMAGE:
            return None
        filters, *taps, channels = known
        if channels >= _VECTOR or not all(isinstance(width, int) for width in conv.padding):
            return None
        single, width = cls(op.stride, tuple(taps), channels), conv.shape_of(ConvOperand.OUTPUT)[-2]
        blocked = [
            replace(single, block=block)
            for block in range(_TILE_FILTERS // filters, 1, -1)
            if isinstance(width, int) and width % block == 0
        ]
        found = next((other for other in blocked if other.depth == single.depth), single)
        # The new image must not be much larger than the old one and the output.
        most = 3 * max(channels * prod(found.steps), found.block * filters)
        return found if found.depth <= most and all(map(le, op.stride, taps)) else None

    @property
    def spans(self) -> tuple[int, ...]:
        """For each axis, how many cells go into the channels."""
        return *self.stride[:-1], (self.block - 1) * self.stride[-1] + self.taps[-1]

    @property
    def steps(self) -> tuple[int, ...]:
        return *self.stride[:-1], self.block * self.stride[-1]

    @property
    def folded_taps(self) -> tuple[int, ...]:
        pairs = zip(self.taps[:-1], self.stride[:-1], strict=True)
        return *(-(-taps // stride) for taps, stride in pairs), 1

    @property
    def filled(self) -> int:
        """The number of channels afterwards."""
        return self.channels * prod(self.spans)

    @property
    def depth(self) -> int:
        """The same, padded to half a tile or to whole ones."""
        half = _TILE_CHANNELS // 2
        return half if self.filled <= half else _rounded_up(self.filled, _TILE_CHANNELS)

    def applied(self, conv: Convolution) -> Variable:
        samples, *outputs, width, _ = conv.shape_of(ConvOperand.OUTPUT)
        filters = conv.shape_of(ConvOperand.FILTER)[0]
        outputs.append(sizes.floor_divide(width, self.block))
        output_shape = samples, *outputs, self.block * filters
        counts = [n + taps - 1 for n, taps in zip(outputs, self.folded_taps, strict=True)]
        ones = (1,) * conv.op.rank
        image = self._folded(conv.arrays[ConvOperand.IMAGE], counts, conv.padding)

        def convolved(part: ConvOperand, other: Variable, shape: Shape) -> Variable:
            arrays = {ConvOperand.IMAGE: image, part: other}
            op = replace(conv.op, stride=ones)
            return _in_whole_vectors(Convolution(op, arrays, (0,) * op.rank, shape))

        if conv.op.computed is ConvOperand.OUTPUT:
            filter_ = self._folded_filter(conv.arrays[ConvOperand.FILTER])
            output = convolved(ConvOperand.FILTER, filter_, output_shape)
            return _reshaped(output, conv.result_shape)
        output = _reshaped(conv.arrays[ConvOperand.OUTPUT], output_shape)
        filter_shape = output_shape[-1], *self.folded_taps, self.depth
        return self._unfolded_filter(convolved(ConvOperand.OUTPUT, output, filter_shape), filters)

    def _folded(self, x: Variable, counts: Sequence[Size], padding: Shape) -> Variable:
        axes = zip(counts, self.spans, self.steps, padding, strict=True)
        for axis, (count, span, step, before) in enumerate(axes, 1):
            length = sizes.maximum((count - 1) * step + span, before + x.type.shape[axis])
            x = Unfold(axis, span, step)(_placed(x, axis, length, before), size_variable(count))
        outer = x.type.shape[: len(counts) + 1]
        return _resized(_reshaped(x, (*outer, self.filled)), (*outer, self.depth))

    def _folded_filter(self, w: Variable) -> Variable:
        last = len(self.taps)
        shifted = (_placed(w, last, self.spans[-1], n * self.stride[-1]) for n in range(self.block))
        return self._folded(Concatenate(0)(*shifted), self.folded_taps, (0,) * last)

    def _unfolded_filter(self, w: Variable, filters: Size) -> Variable:
        """The transpose of `_folded_filter`."""
        last, outer = len(self.taps), w.type.shape[:-1]
        w = _resized(w, (*outer, self.filled))
        w = _reshaped(w, (*outer, self.channels, *self.spans))
        w = moveaxis(w, range(-last, 0), range(2, 2 * last + 1, 2))  # Each span follows its taps.
        cells = (taps * span for taps, span in zip(self.folded_taps, self.spans, strict=True))
        w = _reshaped(w, (outer[0], *cells, self.channels))
        shape = filters, *self.taps, self.channels
        starts = ((n * filters, n * self.stride[-1]) for n in range(self.block))
        parts = (_from(_from(w, 0, filter_), last, cell) for filter_, cell in starts)
        return reduce(add, (_resized(part, shape) for part in parts))


def _rounded_up(count: int, unit: int) -> int:
    return -(-count // unit) * unit


def _reshaped(x: Variable, shape: Shape) -> Variable:
    return Reshape()(x, *map(size_variable, shape))


def _from(x: Variable, axis: int, start: Size) -> Variable:
    return Slice(axis, 1)(x, size_variable(start), size_variable(x.type.shape[axis]))


def _placed(x: Variable, axis: int, length: Size, start: Size = 0, step: int = 1) -> Variable:
    """`x` among zeros along one axis."""
    shape = x.type.shape
    if length == shape[axis] and step == 1:
        return x
    canvas = zeros([*map(size_variable, (*shape[:axis], length, *shape[axis + 1 :]))], x.dtype)
    bounds = map(size_variable, (start, start + shape[axis] * step))
    return UpdateSlice(axis, step)(canvas, x, *bounds)


def _resized(x: Variable, shape: Shape) -> Variable:
    """`x` cut off, or filled up with zeros."""
    for axis, (old, new) in enumerate(zip(x.type.shape, shape, strict=True)):
        is_cut = isinstance(old, int) and isinstance(new, int) and new < old
        x = Slice(axis, 1)(x, 0, new) if is_cut else _placed(x, axis, new)
    return x
