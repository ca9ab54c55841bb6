"""NumPy's indexing, for reading and for changed copies, taken apart into simpler ops."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from symgraph.graph import Constant, Variable, as_variable, dtypes, operation
from symgraph.graph.origin import perform
from symgraph.graph.sizes import show_shape
from symgraph.graph.types import size_values
from symgraph.ops.broadcast import (
    AssertSize,
    broadcast_to,
    drop_axes,
    inserted,
    shaped_as,
    with_ones,
    without,
)
from symgraph.ops.cast import astype, converted
from symgraph.ops.creation import Iota
from symgraph.ops.gather import Gather, Scatter, broadcast_indices, scatter_set, valid_positions
from symgraph.ops.logic import where
from symgraph.ops.masks import flatnonzero
from symgraph.ops.shape import Reshape, moveaxis, ravel
from symgraph.ops.sizes import as_size, checked_axis, count_of, dim
from symgraph.ops.slicing import Slice, UpdateSlice, clamped_bound, strided_positions

_ALL = slice(None)


class Selection:
    """A key applied to an array: first its slices and integers, then its arrays and masks."""

    def __init__(self, x: Variable, key: Any) -> None:
        items = [_item(item) for item in (key if isinstance(key, tuple) else (key,))]
        # For where the picked axes go, NumPy counts an integer as an array too.
        advanced = [n for n, item in enumerate(items) if isinstance(item, (int, Variable))]
        are_adjacent = not advanced or advanced[-1] - advanced[0] == len(advanced) - 1

        self._undo: list[Callable[[Variable], Variable]] = []
        dropped: list[int] = []
        added: list[int] = []
        arrays: dict[int, Variable] = {}
        axis = 0
        for item in _filled(items, x.ndim):
            position = axis - len(dropped) + len(added)
            if item is None:
                added.append(position)
                continue
            if _is_mask(item):
                x, arrays[position] = self._merged(x, axis, item)
            elif isinstance(item, Variable) and item.type.value is None:
                arrays[position] = valid_positions(item, dim(x, axis))
            elif isinstance(item, slice):
                x = self._sliced(x, axis, item)
            else:
                x = self._window(x, axis, None, item, item)
                dropped.append(axis)
            axis += 1
        self._undo.append(lambda new: with_ones(drop_axes(new, added), dropped))
        x = with_ones(drop_axes(x, dropped), added)

        # `_source` has the axes that `_arrays` pick from at its front.
        front = range(len(arrays))
        self._source = moveaxis(x, list(arrays), front)
        self._undo.append(lambda new: moveaxis(new, front, list(arrays)))
        self._arrays = list(arrays.values())
        self._picked = range(max((array.ndim for array in self._arrays), default=0))
        start = min(arrays) if arrays and are_adjacent else 0
        self._placed = [start + axis for axis in self._picked]

    def _merged(self, x: Variable, axis: int, mask: Variable) -> tuple[Variable, Variable]:
        """`x` with the axes that a mask covers made into one, and the mask as a vector."""
        shape, covered = x.shape, range(axis, axis + mask.ndim)
        self._undo.append(lambda new: Reshape()(new, *shape))
        message = "a mask must have the shape of the axes that it selects from"
        if isinstance(mask, Constant):  # It stays one, so that its count is known.
            for along, size in zip(covered, mask.shape, strict=True):
                x = AssertSize(along, message, IndexError)(x, size)
            flat: Variable = Constant(mask.value.ravel())
        else:
            flat = ravel(shaped_as(mask, shape[axis : covered.stop], message, IndexError))
        return Reshape()(
            x, *inserted(without(shape, covered), [axis], [count_of(x, covered)])
        ), flat

    def _sliced(self, x: Variable, axis: int, item: slice) -> Variable:
        start, stop, step = (
            None if part is None else _clamped(part) for part in (item.start, item.stop, item.step)
        )
        if isinstance(step, Variable):
            rows, picked = moveaxis(x, axis, 0), strided_positions(dim(x, axis), start, stop, step)
            self._undo.append(
                lambda new: moveaxis(scatter_set(rows, moveaxis(new, axis, 0), [picked]), 0, axis)
            )
            return moveaxis(Gather()(rows, picked), 0, axis)
        step = 1 if step is None else step
        if step == 0:
            raise ValueError("the step of a slice is 0")
        if start is None and stop is None and step == 1:
            return x
        first, end = (0, dim(x, axis)) if step > 0 else (-1, -1 - dim(x, axis))
        return self._window(
            x, axis, step, first if start is None else start, end if stop is None else stop
        )

    def _window(self, x: Variable, axis: int, step: int | None, *bounds: Any) -> Variable:
        self._undo.append(lambda new: UpdateSlice(axis, step)(x, new, *bounds))
        return Slice(axis, step)(x, *bounds)

    @cached_property
    def _indices(self) -> list[Variable]:
        return broadcast_indices([flatnonzero(a) if _is_mask(a) else a for a in self._arrays])

    def read(self) -> Variable:
        if not self._arrays:
            return self._source
        return moveaxis(Gather()(self._source, *self._indices), self._picked, self._placed)

    def changed(self, value: Any, *, adds: bool) -> Variable:
        """The whole array, with `value` in place of the selection or added to it."""
        source, value = self._source, converted(value, self._source.dtype)
        if not self._arrays or self._needs_no_positions(value):
            values = self._fitted(value, source.shape)
            new = source + values if adds else values
            for mask in self._arrays:
                new = where(with_ones(mask, range(1, source.ndim)), new, source)
        else:
            indices = self._indices
            values = self._fitted(value, (*indices[0].shape, *source.shape[len(indices) :]))
            if adds:
                new = Scatter("Sum")(source, values, *indices)
            else:
                new = scatter_set(source, values, indices)
        for undo in reversed(self._undo):
            new = undo(new)
        return new

    def _needs_no_positions(self, value: Variable) -> bool:
        """Whether the only array is a mask, and all that it selects get the same value."""
        if len(self._arrays) > 1 or not _is_mask(self._arrays[0]):
            return False
        from_end = self._source.ndim - self._placed[0]
        return value.ndim < from_end or value.type.shape[-from_end] == 1

    def _fitted(self, x: Variable, shape: Sequence[Any]) -> Variable:
        """Values for the selection, broadcast to its `shape`, which has the picked axes first."""
        selected = inserted(without(shape, self._picked), self._placed, shape[: len(self._picked)])
        extra = range(x.ndim - len(shape))
        if any(x.type.shape[axis] != 1 for axis in extra):
            wanted = size_values(as_size(size).type for size in selected)
            message = "values of shape {} do not fit a selection of shape {}"
            raise ValueError(message.format(show_shape(x.type.shape), show_shape(wanted)))
        return moveaxis(broadcast_to(drop_axes(x, extra), selected), self._placed, self._picked)


def _item(item: Any) -> Any:
    """One entry of a key as None, ..., a slice, an int or a variable."""
    if item is None or item is Ellipsis or isinstance(item, (slice, Variable)):
        return item
    if isinstance(item, (int, np.integer)) and not isinstance(item, bool):
        return int(item)
    if isinstance(item, (str, bytes)):
        raise IndexError(f"{item!r} is no index")
    index = as_variable(item)
    is_empty_list = isinstance(item, (list, tuple, range)) and index.type.size == 0
    return astype(index, dtypes.INT64) if is_empty_list else index


def _clamped(bound: Any) -> Any:
    return bound if isinstance(bound, Variable) else clamped_bound(operator.index(bound))


def _is_mask(item: Any) -> bool:
    return isinstance(item, Variable) and item.dtype == dtypes.BOOL


def _filled(items: list[Any], ndim: int) -> list[Any]:
    """The key with an entry for each axis, in place of its ellipsis or at its end."""
    ellipses = [n for n, item in enumerate(items) if item is Ellipsis]
    indexing = [item for item in items if item is not None and item is not Ellipsis]
    used = sum(item.ndim if _is_mask(item) else 1 for item in indexing)
    if len(ellipses) > 1:
        raise IndexError("an index can have only one ellipsis")
    if used > ndim:
        raise IndexError(f"{used} indices are too many for {ndim} axes")
    place = ellipses[0] if ellipses else len(items)
    return [*items[:place], *[_ALL] * (ndim - used), *items[place + 1 :]]


def getitem(x: Variable, key: Any) -> Variable:
    return perform("index", lambda x, key: Selection(x, key).read(), x, key)


@dataclass(frozen=True, eq=False)
class At:
    """What `x.at[key]` gives."""

    x: Variable
    key: Any = ...

    def __getitem__(self, key: Any) -> "At":
        return At(self.x, key)

    def set(self, value: Any) -> Variable:
        """A copy with the selection replaced. Of equal indices the last wins."""
        return perform("at.set", self._set, self.x, value)

    def add(self, value: Any) -> Variable:
        """A copy with `value` added to the selection. Equal indices accumulate."""
        return perform("at.add", self._add, self.x, value)

    def _set(self, x: Variable, value: Any) -> Variable:
        return Selection(x, self.key).changed(value, adds=False)

    def _add(self, x: Variable, value: Any) -> Variable:
        value = as_variable(value)
        if dtypes.category(value.dtype) > dtypes.category(x.dtype):
            raise TypeError(f"{value.dtype} values cannot be added into {x.dtype}; cast one side")
        return Selection(x, self.key).changed(value, adds=True)


@operation
def take(a: Any, indices: Any, axis: int | None = None) -> Variable:
    """The elements at `indices` along one axis, or of the flattened array."""
    x, index = as_variable(a), _item(indices)
    if _is_mask(index):
        index = astype(index, dtypes.INT64)
    if axis is None:
        return ravel(x)[index,]
    return x[(*[_ALL] * checked_axis(axis, x.ndim), index)]


@operation
def take_along_axis(arr: Any, indices: Any, axis: int | None = -1) -> Variable:
    """From each line along an axis, the elements at that line's own `indices`."""
    x, index = as_variable(arr), as_variable(indices)
    if axis is None:
        x, axis = ravel(x), 0
    axis = checked_axis(axis, x.ndim)
    if index.ndim != x.ndim:
        raise ValueError(f"the indices must have {x.ndim} axes, not {index.ndim}")
    # One index for each line is spelled as `x[arange(n), labels]` is, which rules know.
    single = [axis] if index.type.shape[axis] == 1 else []
    axes = without(range(x.ndim), single)
    key = [
        valid_positions(drop_axes(index, single), dim(x, axis))
        if along == axis
        else with_ones(Iota()(dim(x, along)), without(range(len(axes)), [axes.index(along)]))
        for along in range(x.ndim)
    ]
    return with_ones(Gather()(x, *broadcast_indices(key)), single)
