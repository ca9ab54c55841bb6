"""Slices along one axis, read or replaced. Their bounds are sizes, so they may be symbolic."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from symgraph.graph import (
    Check,
    Gradients,
    Node,
    Op,
    Size,
    TensorType,
    Variable,
    Variables,
    dtypes,
    sizes,
)
from symgraph.graph.records import record
from symgraph.graph.sizes import if_negative, maximum, minimum
from symgraph.graph.types import size_values
from symgraph.loops.body import Body
from symgraph.loops.index import Index
from symgraph.loops.instructions import Ref
from symgraph.ops.creation import Iota, zeros_like
from symgraph.ops.lowering import Inlined, View
from symgraph.ops.sizes import ValueOf, as_size


def clamped_bound(bound: Size) -> Size:
    """Bounds such as `sys.maxsize` would overflow the arithmetic on sizes."""
    return max(-(2**61), min(bound, 2**61)) if isinstance(bound, int) else bound


def _inside(bound: Size, size: Size, least: Size) -> Size:
    """The position that a bound stands for, as `slice.indices` gives it."""
    from_end = minimum(bound, 0) + size  # Both sides are computed, and neither may overflow.
    return if_negative(bound, maximum(from_end, least), minimum(bound, size + least))


@record
class Window(Inlined):
    """Positions along `axis`, from two size operands that mean what a slice's bounds do.

    With no `step`, the first is the index of a single position, which must exist.
    """

    axis: int
    step: int | None

    def span(self, x: TensorType, bounds: Iterable[TensorType]) -> tuple[Size, Size]:
        """The first position and the number of positions."""
        size, (start, stop) = x.shape[self.axis], size_values(bounds)
        if self.step is None:
            return if_negative(start, start + size, start), 1
        start, stop = clamped_bound(start), clamped_bound(stop)
        if any(isinstance(symbol, ValueOf) for symbol in sizes.symbols(start, stop)):
            # These may be any int64, so their difference could overflow. Other bounds are left
            # free on the side where the window is empty anyway, which simplifies further.
            first, end = (_inside(b, size, 0 if self.step > 0 else -1) for b in (start, stop))
        elif self.step > 0:
            first = if_negative(start, maximum(start + size, 0), start)
            end = if_negative(stop, stop + size, minimum(stop, size))
        else:
            first = if_negative(start, start + size, minimum(start, size - 1))
            end = if_negative(stop, maximum(stop + size, -1), stop)
        distance = end - first if self.step > 0 else first - end
        return first, maximum(sizes.ceil_divide(distance, abs(self.step)), 0)

    def checks(self, x: TensorType, *others: TensorType) -> Iterable[Check]:
        if self.step is None:
            size, (index, _) = x.shape[self.axis], size_values(others[-2:])
            named = f"index {index}" if isinstance(index, int) else "an index"
            message = f"{named} is out of bounds for axis {self.axis}"
            yield Check.at_least(size - 1, index, message, IndexError)
            yield Check.at_least(index, -size, message, IndexError)

    def _at(self, items: tuple[Size, ...], item: Size) -> tuple[Size, ...]:
        return (*items[: self.axis], item, *items[self.axis + 1 :])

    def _numpy_key(self, start: np.ndarray, stop: np.ndarray) -> tuple[Any, ...]:
        window = [int(start)] if self.step is None else slice(int(start), int(stop), self.step)
        return (*[slice(None)] * self.axis, window)


@record
class Slice(Window, View):
    def infer(self, x: TensorType, *bounds: TensorType) -> TensorType:
        return TensorType(self._at(x.shape, self.span(x, bounds)[1]), x.dtype)

    def reference(self, x: np.ndarray, *bounds: np.ndarray) -> np.ndarray:
        return x[self._numpy_key(*bounds)]

    def grad(self, inputs: Variables, outputs: Variables, seeds: Variables) -> Gradients:
        return [UpdateSlice(self.axis, self.step)(zeros_like(inputs[0]), seeds[0], *inputs[1:])]

    def source_index(self, body: Body, node: Node, index: Index) -> Index:
        first, _ = self.span(node.inputs[0].type, [bound.type for bound in node.sizes])
        return self._at(index, first + index[self.axis] * (self.step or 1))


@record
class UpdateSlice(Window):
    """The first input with the window replaced by the second, which has the window's shape."""

    array_inputs = 2

    def infer(self, x: TensorType, *_: TensorType) -> TensorType:
        return TensorType(x.shape, x.dtype)

    def reference(self, x: np.ndarray, values: np.ndarray, *bounds: np.ndarray) -> np.ndarray:
        result = x.copy()
        result[self._numpy_key(*bounds)] = values
        return result

    def grad(self, inputs: Variables, outputs: Variables, seeds: Variables) -> Gradients:
        _, values, *bounds = inputs
        inside = Slice(self.axis, self.step)(seeds[0], *bounds)
        return [self(seeds[0], zeros_like(values), *bounds), inside]

    @property
    def cost(self) -> int:
        return 1

    def element(self, body: Body, node: Node, index: Index) -> Ref:
        x, values, *bounds = node.inputs
        first, count = self.span(x.type, [bound.type for bound in bounds])
        step = self.step or 1
        distance = (index[self.axis] - first) * (1 if step > 0 else -1)
        position = sizes.floor_divide(distance, abs(step))
        guards = [distance, count - 1 - position, -sizes.remainder(distance, abs(step))]
        inner = self._at(index, position if count != 1 else 0)
        return body.choose(guards, x.dtype, lambda: body.read(values, inner), body.read(x, index))


@record
class StridedSpan(Op):
    """A slice's first position or its length, from the axis' size, the step and the bounds."""

    is_length: bool
    has_start: bool
    has_stop: bool

    array_inputs = 0

    def infer(self, *operands: TensorType) -> TensorType:
        size, step, *bounds = size_values(operands)
        least = if_negative(step, -1, 0)
        first, end = if_negative(step, size - 1, 0), if_negative(step, -1, size)
        if self.has_start:
            first = _inside(bounds[0], size, least)
        if self.has_stop:
            end = _inside(bounds[-1], size, least)
        length = maximum(-sizes.floor_divide(first - end, step), 0)
        return TensorType((), dtypes.INT64, length if self.is_length else first)

    def checks(self, size: TensorType, step: TensorType, *_: TensorType) -> Iterable[Check]:
        [value] = size_values([step])
        yield Check.at_least(if_negative(value, 1, value), 1, "the step of a slice is 0")


def strided_positions(size: Any, start: Any, stop: Any, step: Variable) -> Variable:
    """The positions of a slice whose step, and so whose direction, only a call knows."""
    bounds = [bound for bound in (start, stop) if bound is not None]
    first, length = (
        StridedSpan(is_length, start is not None, stop is not None)(size, step, *bounds)
        for is_length in (False, True)
    )
    return Iota()(length) * as_size(step) + first
