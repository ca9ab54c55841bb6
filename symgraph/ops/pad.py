"""Padding, as a window into a constant or as a gather."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from symgraph.graph import Check, Op, TensorType, Variable, as_variable, operation
from symgraph.graph.records import record
from symgraph.graph.types import size_values
from symgraph.ops.arithmetic import clip, maximum, minimum
from symgraph.ops.creation import Iota, full
from symgraph.ops.gather import Gather
from symgraph.ops.logic import where
from symgraph.ops.shape import moveaxis
from symgraph.ops.sizes import dim
from symgraph.ops.slicing import UpdateSlice


def _reflected(position: Variable, size: Any) -> Variable:
    period = maximum(2 * size - 2, 1)
    return minimum(position % period, period - position % period)


def _mirrored(position: Variable, size: Any) -> Variable:
    return minimum(position % (2 * size), 2 * size - 1 - position % (2 * size))


# For each mode, the position inside an axis that a position beyond it repeats.
_SOURCES: dict[str, Callable[[Variable, Any], Variable]] = {
    "edge": lambda position, size: clip(position, 0, size - 1),
    "reflect": _reflected,
    "symmetric": _mirrored,
    "wrap": lambda position, size: position % size,
}


@record
class PadWidth(Op):
    """A width, as a size, checked against the axis that it extends."""

    repeats: bool

    array_inputs = 0

    def infer(self, width: TensorType, size: TensorType) -> TensorType:
        return width

    def checks(self, *operands: TensorType) -> Iterable[Check]:
        width, size = size_values(operands)
        yield Check.at_least(width, 0, "a width is negative")
        if self.repeats:
            yield Check.at_least(size * width, width, "an empty axis has nothing to repeat")


def _per_side(values: Any, ndim: int, what: str) -> np.ndarray:
    """NumPy's shorthands (one value, a pair, a pair per axis) as an array of `ndim` pairs."""

    def boxed(item: Any) -> Any:
        if isinstance(item, (list, tuple)) or (isinstance(item, np.ndarray) and item.ndim):
            return np.stack([boxed(part) for part in item])
        box = np.empty((), object)
        box[()] = item
        return box

    try:
        return np.broadcast_to(boxed(values), (ndim, 2))
    except ValueError:
        raise ValueError(f"{what} must be one value, a pair, or a pair for each axis") from None


@operation
def pad(
    array: Any, pad_width: Any, mode: str = "constant", *, constant_values: Any = 0
) -> Variable:
    """Extend each axis. `mode` is "constant", "edge", "reflect", "symmetric" or "wrap"."""
    if mode != "constant" and mode not in _SOURCES:
        raise ValueError(f"mode {mode!r} is not one of constant, {', '.join(_SOURCES)}")
    x = as_variable(array)
    fills = _per_side(constant_values, x.ndim, "constant_values")
    for axis, widths in enumerate(_per_side(pad_width, x.ndim, "pad_width")):
        size = dim(x, axis)
        before, after = (PadWidth(mode != "constant")(width, size) for width in widths)
        if before.type.value == after.type.value == 0:
            continue
        positions = Iota()(before + size + after) - before
        if mode == "constant":
            x = _surrounded(x, axis, positions, before, fills[axis])
        else:
            sources = _SOURCES[mode](positions, size)
            x = moveaxis(Gather()(moveaxis(x, axis, 0), sources), 0, axis)
    return x


def _surrounded(x: Variable, axis: int, positions: Variable, before: Any, fills: Any) -> Variable:
    first, last = (full((), fill, x.dtype) for fill in fills)
    border = first if fills[0] is fills[1] else where(positions < 0, first, last)
    shape = moveaxis(x, axis, -1).shape[:-1]
    canvas = moveaxis(full((*shape, dim(positions, 0)), border), -1, axis)
    return UpdateSlice(axis, 1)(canvas, x, before, before + dim(x, axis))
