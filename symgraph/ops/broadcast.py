"""Adding and dropping axes. All broadcasting is spelled out with these two ops."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from symgraph.graph import Check, Gradients, Node, TensorType, Variable, Variables, as_variable
from symgraph.graph.origin import operation
from symgraph.graph.records import record
from symgraph.graph.sizes import show_shape
from symgraph.graph.types import size_values
from symgraph.loops.body import Body
from symgraph.loops.index import Index
from symgraph.ops.lowering import View
from symgraph.ops.sizes import Axes, as_size, as_sizes, checked_axes, dim

T = TypeVar("T")

NO_BROADCAST = "the shapes differ (only an axis known to be 1 when the graph is built broadcasts)"


def inserted(items: Iterable[T], axes: Sequence[int], new: Iterable[T]) -> tuple[T, ...]:
    """`items` with `new` ones at the positions `axes`, which ascend."""
    result = list(items)
    for axis, item in zip(axes, new, strict=True):
        result.insert(axis, item)
    return tuple(result)


def without(items: Iterable[T], axes: Sequence[int]) -> tuple[T, ...]:
    return tuple(item for axis, item in enumerate(items) if axis not in axes)


@record
class Broadcast(View):
    """Repeats an array along new axes, one for each size operand."""

    axes: tuple[int, ...]

    def infer(self, x: TensorType, *sizes: TensorType) -> TensorType:
        return TensorType(inserted(x.shape, self.axes, size_values(sizes)), x.dtype)

    def checks(self, x: TensorType, *sizes: TensorType) -> Iterable[Check]:
        return (Check.at_least(size, 0, "a size is negative") for size in size_values(sizes))

    def reference(self, x: np.ndarray, *sizes: np.ndarray) -> np.ndarray:
        shape = inserted(x.shape, self.axes, map(int, sizes))
        return np.broadcast_to(np.expand_dims(x, self.axes), shape)

    def grad(self, inputs: Variables, outputs: Variables, seeds: Variables) -> Gradients:
        return [seeds[0].sum(self.axes)]

    def source_index(self, body: Body, node: Node, index: Index) -> Index:
        return without(index, self.axes)

    def keeps_memory(self, node: Node) -> bool:
        return all(size.type.value == 1 for size in node.sizes)

    def repeats(self, node: Node, operand: Variable) -> bool:
        return not self.keeps_memory(node)


@record
class Squeeze(View):
    """Drops axes of size 1."""

    axes: tuple[int, ...]

    def infer(self, x: TensorType) -> TensorType:
        return TensorType(without(x.shape, self.axes), x.dtype)

    def checks(self, x: TensorType) -> Iterable[Check]:
        return (Check.equal(x.shape[a], 1, f"axis {a} must have size 1") for a in self.axes)

    def reference(self, x: np.ndarray) -> np.ndarray:
        return np.squeeze(x, self.axes)

    def grad(self, inputs: Variables, outputs: Variables, seeds: Variables) -> Gradients:
        return [with_ones(seeds[0], self.axes)]

    def source_index(self, body: Body, node: Node, index: Index) -> Index:
        return inserted(index, self.axes, [0] * len(self.axes))

    def keeps_memory(self, node: Node) -> bool:
        return True


@record
class AssertSize(View):
    """Requires one axis to have a given size."""

    axis: int
    message: str
    error: type[Exception] = ValueError

    def infer(self, x: TensorType, size: TensorType) -> TensorType:
        shape = inserted(without(x.shape, [self.axis]), [self.axis], size_values([size]))
        return x if isinstance(x.shape[self.axis], int) else TensorType(shape, x.dtype)

    def checks(self, x: TensorType, size: TensorType) -> Iterable[Check]:
        yield Check.equal(x.shape[self.axis], size_values([size])[0], self.message, self.error)

    def reference(self, x: np.ndarray, size: np.ndarray) -> np.ndarray:
        return x

    def grad(self, inputs: Variables, outputs: Variables, seeds: Variables) -> Gradients:
        return seeds

    def source_index(self, body: Body, node: Node, index: Index) -> Index:
        return index

    def keeps_memory(self, node: Node) -> bool:
        return True


def shaped_as(
    x: Variable, sizes: Sequence[Any], message: str, error: type[Exception] = ValueError
) -> Variable:
    """`x`, which must have exactly these sizes: nothing broadcasts."""
    if x.ndim != len(sizes):
        raise error(message)
    for axis, size in enumerate(sizes):
        x = AssertSize(axis, message, error)(x, size)
    return x


def with_axes(x: Variable, sizes: Mapping[int, Any]) -> Variable:
    """`x` repeated along new axes, given by their position in the result."""
    axes = tuple(sorted(sizes))
    return Broadcast(axes)(x, *(sizes[axis] for axis in axes)) if axes else x


def with_ones(x: Variable, axes: Iterable[int]) -> Variable:
    return with_axes(x, dict.fromkeys(axes, 1))


def spread_like(x: Variable, axes: Iterable[int], model: Variable) -> Variable:
    """`x`, which lacks `axes` of `model`, repeated along them."""
    return with_axes(x, {axis: dim(model, axis) for axis in axes})


def drop_axes(x: Variable, axes: Iterable[int]) -> Variable:
    axes = tuple(sorted(axes))
    return Squeeze(axes)(x) if axes else x


def stretched(x: Variable, sizes: Mapping[int, Any], ndim: int) -> Variable:
    """`x` aligned to the last of `ndim` axes, with the missing ones and those in `sizes` grown."""
    missing = ndim - x.ndim
    grown = {**dict.fromkeys(range(missing), 1), **sizes}
    return with_axes(drop_axes(x, [axis - missing for axis in sizes if axis >= missing]), grown)


def broadcast_together(operands: Sequence[Variable], skip: int = 0) -> list[Variable]:
    """Give the operands one rank and grow their axes of size 1, but for the last `skip` axes.

    Sizes that are not 1 stay as they are: the op that takes the results checks that they agree.
    """
    ndim = max(x.ndim for x in operands)
    shapes = [(1,) * (ndim - x.ndim) + x.type.shape for x in operands]
    growth: list[dict[int, Any]] = [{} for _ in operands]
    for axis in range(ndim - skip):
        full = [x for x, shape in zip(operands, shapes, strict=True) if shape[axis] != 1]
        if full and len(full) < len(operands):
            size = dim(full[0], axis - ndim)
            for sizes, shape in zip(growth, shapes, strict=True):
                if shape[axis] == 1:
                    sizes[axis] = size
    return [stretched(x, sizes, ndim) for x, sizes in zip(operands, growth, strict=True)]


@operation
def broadcast_to(array: Any, shape: Any) -> Variable:
    """Repeat an array along new leading axes and along those known to have size 1."""
    x, sizes = as_variable(array), as_sizes(shape)
    missing = len(sizes) - x.ndim
    wanted = show_shape(size_values(as_size(size).type for size in sizes))
    if missing < 0:
        raise ValueError(f"it has more axes than the shape {wanted}")
    growing = [a for a in range(len(sizes)) if a < missing or x.type.shape[a - missing] == 1]
    x = stretched(x, {axis: sizes[axis] for axis in growing}, len(sizes))
    for axis in without(range(len(sizes)), growing):
        if not (isinstance(sizes[axis], int) and x.type.shape[axis] == sizes[axis]):
            x = AssertSize(axis, f"axis {axis} does not broadcast to the shape wanted")(
                x, sizes[axis]
            )
    return x


@operation
def broadcast_arrays(*args: Any) -> tuple[Variable, ...]:
    """The arrays, broadcast to one shape."""
    first, *others = broadcast_together([as_variable(arg) for arg in args])
    return first, *(broadcast_to(other, first.shape) for other in others)


@operation
def expand_dims(a: Any, axis: int | Sequence[int]) -> Variable:
    """Insert axes of size 1."""
    x = as_variable(a)
    return with_ones(x, checked_axes(axis, x.ndim + np.size(axis)))


@operation
def squeeze(a: Any, axis: Axes = None) -> Variable:
    """Drop the given axes, which must have size 1, or else all that are known to."""
    x = as_variable(a)
    if axis is None:
        return drop_axes(x, [axis for axis, size in enumerate(x.type.shape) if size == 1])
    return drop_axes(x, checked_axes(axis, x.ndim))
