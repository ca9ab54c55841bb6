"""Takes examples apart into fields, and stacks each field with padding."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np

from symgraph.graph import dtypes
from symgraph.graph.records import record
from symgraph.runtime.gpu_arguments import host_array


class PaddingError(ValueError, OverflowError):
    """A dtype cannot hold the padding. NumPy raises the one or the other, by the value."""


@record
class Stack:
    """One field of a batch, checked but not yet written anywhere."""

    arrays: Sequence[np.ndarray]
    shape: tuple[int, ...]
    dtype: np.dtype
    padding: Any

    def write(self, out: np.ndarray) -> np.ndarray:
        """Fill `out`, writing each element once."""
        for position, array in enumerate(self.arrays):
            inside: tuple[Any, ...] = (position, *map(slice, array.shape))
            out[inside] = array
            for axis, size in enumerate(array.shape, start=1):
                if size < self.shape[axis]:
                    out[(*inside[:axis], slice(size, None))] = self.padding
        return out

    def to_numpy(self) -> np.ndarray:
        return self.write(np.empty(self.shape, self.dtype))


def stacks(
    batch: Sequence[Any], padding: Any
) -> tuple[dict[Any, Stack], Callable[[list[Any]], Any]]:
    """The batch's fields, and a function that puts a value for each into the examples' form."""
    if len(batch) == 0:
        raise ValueError("the batch is empty")
    first = batch[0]
    keys = _keys(first)
    for position, example in enumerate(batch):
        if _keys(example) != keys:
            raise ValueError(f"example {position} does not have the same fields as example 0")
    if keys is None:
        return {None: _stack(list(batch), padding, "the examples")}, lambda values: values[0]

    if not isinstance(padding, (tuple, list, Mapping)):
        padding = dict.fromkeys(keys, padding)
    elif _keys(tuple(padding) if isinstance(padding, list) else padding) != keys:
        raise ValueError("the padding must be one value, or have one for each field")
    fields = {
        key: _stack([example[key] for example in batch], padding[key], f"field {key!r}")
        for key in keys
    }
    is_tuple = isinstance(first, tuple)
    return fields, tuple if is_tuple else lambda values: dict(zip(fields, values, strict=True))


def _keys(example: Any) -> Any:
    if isinstance(example, Mapping):
        return example.keys()
    return range(len(example)) if isinstance(example, tuple) else None


def _stack(items: Sequence[Any], padding: Any, label: str, dtype: np.dtype | None = None) -> Stack:
    parts = [_parts(item) for item in items]
    if dtype is None:
        found = list(_dtypes(items, parts)) or [dtypes.FLOAT64]
        dtype = reduce(_promoted, set(found), found[0])
    arrays = [
        _stack(item, padding, f"the rows within {label}", dtype).to_numpy()
        if isinstance(part, list)
        else part
        for item, part in zip(items, parts, strict=True)
    ]
    rank = max(array.ndim for array in arrays)
    arrays = [  # An empty list says nothing about further axes.
        np.empty(a.shape + (0,) * (rank - a.ndim), dtype) if _is_empty_list(item) else a
        for a, item in zip(arrays, items, strict=True)
    ]

    for position, array in enumerate(arrays):
        if array.ndim != arrays[0].ndim or (padding is None and array.shape != arrays[0].shape):
            remedy = (
                "pass a padding value"
                if array.ndim == arrays[0].ndim
                else "padding cannot add axes"
            )
            raise ValueError(
                f"the shapes of {label} differ: {arrays[0].shape} in example 0 and "
                f"{array.shape} in example {position}; {remedy}"
            )
    shape = (len(arrays), *map(max, zip(*(array.shape for array in arrays), strict=True)))
    return Stack(arrays, shape, dtype, None if padding is None else _held(padding, dtype, label))


def _is_empty_list(item: Any) -> bool:
    return isinstance(item, (list, tuple)) and all(map(_is_empty_list, item))


def _parts(item: Any) -> Any:
    """The item as an array, or if it is a ragged list, a list of its rows' parts."""
    try:
        return host_array(item)
    except ValueError:
        if not isinstance(item, (list, tuple)):
            raise
        return [_parts(row) for row in item]


def _dtypes(items: Sequence[Any], parts: Sequence[Any]) -> Iterator[np.dtype]:
    for item, part in zip(items, parts, strict=True):
        if isinstance(part, list):
            yield from _dtypes(item, part)
        elif not _is_empty_list(item):
            yield part.dtype


def _promoted(a: np.dtype, b: np.dtype) -> np.dtype:
    has_bfloat = "bfloat16" in (a.name, b.name)
    return dtypes.promote(a, b) if has_bfloat else np.result_type(a, b)


def _held(padding: Any, dtype: np.dtype, label: str) -> np.ndarray:
    """`padding` in `dtype`. Floats may round, but not overflow."""
    given = np.asarray(padding)
    try:
        with np.errstate(all="ignore"):
            held = given.real.astype(dtype) if dtype.kind != "c" else given.astype(dtype)
        is_rounded = dtype.kind in "fcV" and np.isfinite(held) == np.isfinite(float(given.real))
        if given.ndim == 0 and (is_rounded or held.item() == given.item()):
            return held
    except (TypeError, ValueError, OverflowError):
        pass
    raise PaddingError(f"the padding {padding!r} cannot be held by {dtype}, the dtype of {label}")
