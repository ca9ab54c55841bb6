"""Convolution, and the two gradients that come with it."""

import enum
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from symgraph.graph import Check, Gradients, TensorType, Variables, dtypes
from symgraph.graph.records import record
from symgraph.graph.types import size_values
from symgraph.ops.c_op import C_CODE, COp


class ConvOperand(enum.IntEnum):
    """The arrays of a convolution. The values are those of c_code/conv.h."""

    IMAGE = 0  # (N, C, ...)
    FILTER = 1  # (K, C / groups, ...)
    OUTPUT = 2  # (N, K, ...)


def _cut(array: Any, spatial: list[slice]) -> np.ndarray:
    return array[(..., *spatial)]


@record
class Conv(COp):
    """One array of a convolution, from the other two.

    `sum(conv(image, filter) * output)` is linear in each of the three, and this op is its
    derivative by the `computed` one. So its own gradients are this op again.

    The inputs are the image and the filter, with the output in place of the computed one. Then
    come the padding before each spatial axis, and the shape of the result, which implies the
    padding after.

    With `channels_last`, all three arrays have their axis 1 moved to the end. Only the compiler
    sets it, on a GPU, once gradients are written out and sizes are checked. So too with arrays of
    bfloat16, whose products are added in float32.
    """

    computed: ConvOperand
    stride: tuple[int, ...]
    dilation: tuple[int, ...]
    groups: int
    channels_last: bool = False

    array_inputs = 2
    files: ClassVar = {
        "cpu": C_CODE / "cpu_conv.c",
        "cuda": [C_CODE / "cuda_conv.c", C_CODE / "dnn_conv.c"],
    }
    libraries: ClassVar = {"cuda": ["cudnn"]}
    capturable = True
    concurrent = True
    _has_constant_params = False

    def _files_for(self, device: str, dtype: np.dtype) -> list[Path]:
        """The rival of cuDNN's legacy calls."""
        if device == "cuda" and dtype.name == "bfloat16":
            return [C_CODE / "dnn_conv_engines.c"]
        is_tiled = device == "cuda" and dtype == dtypes.FLOAT32 and self.channels_last
        return [C_CODE / "cuda_tiled_conv.c"] if is_tiled else []

    @property
    def label(self) -> str:
        return ("conv_transpose", "conv_filter_grad", "conv")[self.computed]

    @property
    def rank(self) -> int:
        return len(self.stride)

    @property
    def given(self) -> list[ConvOperand]:
        """What the two array inputs are."""
        usual = ConvOperand.IMAGE, ConvOperand.FILTER
        return [ConvOperand.OUTPUT if part is self.computed else part for part in usual]

    @property
    def _axes(self) -> list[int]:
        """The axes of an array, in the order that has the channels second."""
        last = self.rank + 1
        return [0, last, *range(1, last)] if self.channels_last else [*range(last + 1)]

    def _arranged(self, first: Any, second: Any, result: Any) -> list[Any]:
        """The image, the filter and the output."""
        parts = dict(zip([*self.given, self.computed], [first, second, result], strict=True))
        return [parts[part] for part in ConvOperand]

    def infer(self, first: TensorType, second: TensorType, *sizes: TensorType) -> TensorType:
        return TensorType(size_values(sizes[self.rank :]), first.dtype)

    def checks(self, first: TensorType, second: TensorType, *sizes: TensorType) -> Iterable[Check]:
        result = size_values(sizes[self.rank :])
        shapes = self._arranged(first.shape, second.shape, result)
        image, filter_, output = ([shape[axis] for axis in self._axes] for shape in shapes)
        yield Check.equal(filter_[0] % self.groups, 0, self._about_groups("the filters"))
        yield Check.equal(image[1] % self.groups, 0, self._about_groups("the channels"))
        yield Check.equal(
            image[1], filter_[1] * self.groups, "the filter needs axis 1 to be channels / groups"
        )
        yield Check.equal(output[1], filter_[0], "the filter needs axis 0 to be the channels")
        yield Check.equal(image[0], output[0], "the batch sizes differ")
        is_transposed = self.computed is ConvOperand.IMAGE
        no_windows = (
            "a spatial axis is empty"
            if is_transposed
            else "the filter is larger than the padded image"
        )
        for axis in range(2, 2 + self.rank):
            yield Check.at_least(filter_[axis], 1, "a spatial axis of the filter is empty")
            yield Check.at_least(output[axis], 1, no_windows)
            yield Check.at_least(image[axis], 0, "the padding is larger than the result")

    def _about_groups(self, what: str) -> str:
        return f"{self.groups} groups do not divide {what}"

    def grad(self, inputs: Variables, outputs: Variables, seeds: Variables) -> Gradients:
        arrays = self._arranged(inputs[0], inputs[1], seeds[0])
        padding = inputs[2 : 2 + self.rank]
        return [
            op(*(arrays[part] for part in op.given), *padding, *arrays[op.computed].shape)
            for op in (replace(self, computed=part) for part in self.given)
        ]

    def reference(self, first: np.ndarray, second: np.ndarray, *sizes: np.ndarray) -> np.ndarray:
        padding = [int(size) for size in sizes[: self.rank]]
        wide = dtypes.widened(first.dtype)
        result = np.zeros([int(size) for size in sizes[self.rank :]], wide)
        arrays = self._arranged(np.asarray(first, wide), np.asarray(second, wide), result)
        image, filter_, output = (array.transpose(self._axes) for array in arrays)
        spans = [
            (count - 1) * s + 1 for count, s in zip(output.shape[2:], self.stride, strict=True)
        ]
        taps = filter_.shape[2:]
        widths = [
            (before, max(span + (window - 1) * gap - before - size, 0))
            for before, size, span, window, gap in zip(
                padding, image.shape[2:], spans, taps, self.dilation, strict=True
            )
        ]
        padded = np.pad(image, [(0, 0), (0, 0), *widths])
        x, w, y = self._grouped(padded, 1), self._grouped(filter_, 0), self._grouped(output, 1)
        for tap in np.ndindex(*taps):
            steps = zip(tap, self.dilation, spans, self.stride, strict=True)
            cells = _cut(x, [slice(t * gap, t * gap + span, s) for t, gap, span, s in steps])
            weights = w[(..., *tap)]
            if self.computed is ConvOperand.OUTPUT:
                y += np.einsum("ngc...,gkc->ngk...", cells, weights)
            elif self.computed is ConvOperand.IMAGE:
                cells += np.einsum("ngk...,gkc->ngc...", y, weights)
            else:
                axes = "xyz"[: self.rank]
                weights += np.einsum(f"ngc{axes},ngk{axes}->gkc", cells, y)
        if self.computed is ConvOperand.IMAGE:
            inside = zip(padding, image.shape[2:], strict=True)
            image[...] = _cut(padded, [slice(before, before + size) for before, size in inside])
        return result.astype(first.dtype, copy=False)

    def _grouped(self, array: np.ndarray, axis: int) -> np.ndarray:
        """A view with `axis` split into the groups and their members."""
        split = self.groups, array.shape[axis] // self.groups
        return array.reshape(*array.shape[:axis], *split, *array.shape[axis + 1 :])
