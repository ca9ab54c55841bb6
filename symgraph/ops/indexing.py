"""NumPy's indexing, for reading and for changed copies, taken apart into simpler ops."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from symgraph.graph import Variable, as_variable, dtypes, operation
from symgraph.graph.origin import perform
from symgraph.graph.sizes import show_shape
from symgraph.ops.broadcast import broadcast_arrays, broadcast_to, drop_axes, with_ones
from symgraph.ops.cast import converted
from symgraph.ops.gather import Gather, Scatter, scatter_set, valid_positions
from symgraph.ops.shape import moveaxis, ravel
from symgraph.ops.sizes import checked_axis, dim
from symgraph.ops.slicing import Slice, UpdateSlice, clamped_bound

_ALL = slice(None)


class Selection:
    """A key applied to an array: first its slices and integers, then its arrays."""

    def __init__(self, x: Variable, key: Any) -> None:
        items = [_item(item) for item in (key if isinstance(key, tuple) else (key,))]
        has_arrays = any(_is_array(item) for item in items)
        # Beside an array, NumPy treats an integer as an array too.
        advanced = [n for n, item in enumerate(items) if has_arrays and _picks(item)]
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
            if has_arrays and _picks(item):
                arrays[position] = valid_positions(item, dim(x, axis))
            elif isinstance(item, slice):
                x = self._sliced(x, axis, item)
            else:
                x = self._window(x, axis, None, item, item)
                dropped.append(axis)
            axis += 1
        self._undo.append(lambda new: with_ones(drop_axes(new, added), dropped))
        x = with_ones(drop_axes(x, dropped), added)

        # `source` has the axes that `indices` pick from at its front.
        front = range(len(arrays))
        self.source = moveaxis(x, list(arrays), front)
        self._undo.append(lambda new: moveaxis(new, front, list(arrays)))
        self.indices = broadcast_arrays(*arrays.values()) if arrays else ()
        self._picked = range(self.indices[0].ndim if arrays else 0)
        start = min(arrays) if arrays and are_adjacent else 0
        self._placed = [start + axis for axis in self._picked]

    def _sliced(self, x: Variable, axis: int, item: slice) -> Variable:
        if isinstance(item.step, Variable):
            raise TypeError("the step of a slice must be a plain integer")
        step = 1 if item.step is None else operator.index(item.step)
        if step == 0:
            raise ValueError("the step of a slice is 0")
        if item.start is None and item.stop is None and step == 1:
            return x
        start, stop = (0, dim(x, axis)) if step > 0 else (-1, -1 - dim(x, axis))
        start = start if item.start is None else _clamped(item.start)
        return self._window(
            x, axis, step, start, stop if item.stop is None else _clamped(item.stop)
        )

    def _window(self, x: Variable, axis: int, step: int | None, *bounds: Any) -> Variable:
        self._undo.append(lambda new: UpdateSlice(axis, step)(x, new, *bounds))
        return Slice(axis, step)(x, *bounds)

    def read(self) -> Variable:
        if not self.indices:
            return self.source
        return moveaxis(Gather()(self.source, *self.indices), self._picked, self._placed)

    def fitted(self, value: Any) -> Variable:
        """`value` cast and broadcast to the selection, with the axes in `Gather`'s order."""
        x, selected = converted(value, self.source.dtype), self.read()
        if any(size != 1 for size in x.type.shape[: max(x.ndim - selected.ndim, 0)]):
            shapes = (show_shape(v.type.shape) for v in (x, selected))
            raise ValueError(
                "values of shape {} do not fit a selection of shape {}".format(*shapes)
            )
        x = broadcast_to(drop_axes(x, range(x.ndim - selected.ndim)), selected.shape)
        return moveaxis(x, self._placed, self._picked)

    def restored(self, source: Variable) -> Variable:
        """The whole array, with `source` in place of `self.source`."""
        for undo in reversed(self._undo):
            source = undo(source)
        return source


def _item(item: Any) -> Any:
    """One entry of a key as None, ..., a slice, an int or an integer variable."""
    if item is None or item is Ellipsis or isinstance(item, slice):
        return item
    if isinstance(item, (int, np.integer)) and not isinstance(item, bool):
        return int(item)
    is_empty_list = isinstance(item, (list, tuple)) and np.size(item if not item else 0) == 0
    index = as_variable(np.zeros(0, dtypes.INT64) if is_empty_list else item)
    if index.dtype == dtypes.BOOL:
        raise IndexError("a boolean mask is not supported as an index; use where(mask, a, b)")
    return index


def _clamped(bound: Any) -> Any:
    return bound if isinstance(bound, Variable) else clamped_bound(operator.index(bound))


def _picks(item: Any) -> bool:
    return isinstance(item, (int, Variable))


def _is_array(item: Any) -> bool:
    return isinstance(item, Variable) and item.type.value is None


def _filled(items: list[Any], ndim: int) -> list[Any]:
    """The key with an entry for each axis, in place of its ellipsis or at its end."""
    ellipses = [n for n, item in enumerate(items) if item is Ellipsis]
    used = sum(item is not None and item is not Ellipsis for item in items)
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
        selection = Selection(x, self.key)
        new = selection.fitted(value)
        if selection.indices:
            new = scatter_set(selection.source, new, selection.indices)
        return selection.restored(new)

    def _add(self, x: Variable, value: Any) -> Variable:
        value = as_variable(value)
        if dtypes.category(value.dtype) > dtypes.category(x.dtype):
            raise TypeError(f"{value.dtype} values cannot be added into {x.dtype}; cast one side")
        selection = Selection(x, self.key)
        source, values = selection.source, selection.fitted(value)
        if not selection.indices:
            return selection.restored(source + values)
        return selection.restored(Scatter("Sum")(source, values, *selection.indices))


@operation
def take(a: Any, indices: Any, axis: int | None = None) -> Variable:
    """The elements at `indices` along one axis, or of the flattened array."""
    x = as_variable(a)
    if axis is None:
        return ravel(x)[indices,]
    return x[(*[_ALL] * checked_axis(axis, x.ndim), indices)]
