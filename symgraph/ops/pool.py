"""Pooling and its gradients.

After its arrays, each op takes the window, the stride and the padding, with a size for each
spatial axis. A gradient op then takes the spatial sizes of the image.
"""

import enum
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import field
from functools import reduce
from typing import Any, ClassVar, NamedTuple

import numpy as np

from symgraph.graph import Check, Gradients, TensorType, Variable, Variables, dtypes, sizes
from symgraph.graph.records import record
from symgraph.graph.types import size_values
from symgraph.ops.broadcast import broadcast_together
from symgraph.ops.c_op import C_CODE, COp
from symgraph.ops.cast import astype
from symgraph.ops.creation import positions
from symgraph.ops.gather import Gather
from symgraph.ops.shape import Reshape
from symgraph.ops.sizes import count_of


class PoolMode(enum.IntEnum):
    """The values are those of c_code/pool.h."""

    MAX = 0
    SUM = 1
    AVERAGE = 2  # Padding counts, but not what `ceil_mode` lets hang over its end.
    AVERAGE_OF_CELLS = 3


class Axis(NamedTuple):
    """The windows along one axis, as sizes, variables or ints."""

    size: Any
    window: Any
    stride: Any
    padding: Any

    def windows(self, ceil_mode: bool) -> Any:
        slack = self.size + 2 * self.padding - self.window
        if not ceil_mode:
            return sizes.floor_divide(slack, self.stride) + 1
        starting_inside = sizes.ceil_divide(self.size + self.padding, self.stride)
        return sizes.minimum(sizes.ceil_divide(slack, self.stride) + 1, starting_inside)


def _axes(image: Sequence[Any], settings: Sequence[Any]) -> list[Axis]:
    rank = len(image)
    return [Axis(size, *settings[axis : 3 * rank : rank]) for axis, size in enumerate(image)]


class _Windows:
    """The windows over an image of a known shape, for the NumPy references."""

    def __init__(self, image: Sequence[Any], settings: Sequence[Any], ceil_mode: bool) -> None:
        self.axes = _axes([int(size) for size in image], [int(size) for size in settings])
        self.shape = [axis.windows(ceil_mode) for axis in self.axes]

    def taps(self) -> Iterator[tuple[int, tuple[Any, ...], tuple[Any, ...]]]:
        """Each place in a window: its number, the windows where it is a cell, and those cells."""
        for place, tap in enumerate(np.ndindex(*(axis.window for axis in self.axes))):
            windows, cells = [], []
            for axis, count, offset in zip(self.axes, self.shape, tap, strict=True):
                met = np.arange(count) * axis.stride - axis.padding + offset
                windows.append(np.flatnonzero((met >= 0) & (met < axis.size)))
                cells.append(met[windows[-1]])
            yield place, (..., *np.ix_(*windows)), (..., *np.ix_(*cells))

    def divisors(self, mode: PoolMode) -> Any:
        if mode is PoolMode.SUM:
            return 1
        lengths = []
        for axis, count in zip(self.axes, self.shape, strict=True):
            starts = np.arange(count) * axis.stride - axis.padding
            margin = axis.padding if mode is PoolMode.AVERAGE else 0
            ends = np.minimum(starts + axis.window, axis.size + margin)
            lengths.append(ends - np.maximum(starts, -margin))
        return reduce(np.multiply.outer, lengths)

    def winners(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        best = np.zeros((*x.shape[:2], *self.shape), x.dtype)
        places = np.full(best.shape, -1)
        for place, windows, cells in self.taps():
            new, old = x[cells], best[windows]
            wins = (places[windows] < 0) | (~(new <= old) & (old == old))
            best[windows] = np.where(wins, new, old)
            places[windows] = np.where(wins, place, places[windows])
        return best, places


@record
class Pooling(COp):
    rank: int
    ceil_mode: bool
    # For the CPU, the compiler fills in the spatial sizes of the image and of the pooled array,
    # the window, the stride and the padding, with -1 for those that are open.
    known: tuple[int, ...] = field(default=(), kw_only=True)

    array_inputs = 1
    files: ClassVar = {"cpu": C_CODE / "cpu_pool.c", "cuda": C_CODE / "dnn_pool.c"}
    capturable = True
    concurrent = True

    @property
    def fields(self) -> dict[str, Any]:
        return {name: value for name, value in super().fields.items() if value != ()}


@record
class _Forward(Pooling):
    def _pooled(self, x: TensorType, settings: Sequence[TensorType]) -> TensorType:
        counts = [
            axis.windows(self.ceil_mode) for axis in _axes(x.shape[2:], size_values(settings))
        ]
        return TensorType([*x.shape[:2], *counts], x.dtype)

    def checks(self, x: TensorType, *settings: TensorType) -> Iterable[Check]:
        bits = 60 // self.rank  # So that the places in a window can be numbered.
        for size, window, stride, padding in _axes(x.shape[2:], size_values(settings)):
            yield Check.at_least(window, 1, "the window must be at least 1")
            yield Check.at_least(stride, 1, "the stride must be at least 1")
            yield Check.at_least(padding, 0, "the padding must not be negative")
            yield Check.at_least(window - 1, padding, "the padding must be less than the window")
            yield Check.at_least(2**bits, window, f"the window must be at most 2^{bits}")
            yield Check.at_least(2**60, stride, "the stride must be at most 2^60")
            message = "the window is larger than the padded image"
            yield Check.at_least(size + 2 * padding, window, message)
            yield Check.at_least(size, 1, "a spatial axis is empty")


@record
class _Backward(Pooling):
    def infer(self, seed: TensorType, *rest: TensorType) -> TensorType:
        return TensorType([*seed.shape[:2], *size_values(rest[-self.rank :])], seed.dtype)

    def _start(self, seed: np.ndarray, settings: Sequence[Any]) -> tuple[_Windows, np.ndarray]:
        """For the references: the windows, and an image of zeros."""
        image = [int(size) for size in settings[-self.rank :]]
        zeros = np.zeros((*seed.shape[:2], *image), seed.dtype)
        return _Windows(image, settings, self.ceil_mode), zeros


@record
class Pool(_Forward):
    """The maximum, the sum or an average of each window."""

    mode: PoolMode

    main = "APPLY_SPECIFIC(pool)"
    libraries: ClassVar = {"cuda": ["cudnn"]}

    @property
    def label(self) -> str:
        return ("max_pool", "sum_pool", "avg_pool", "avg_pool")[self.mode]

    def infer(self, x: TensorType, *settings: TensorType) -> TensorType:
        return self._pooled(x, settings)

    def reference(self, x: np.ndarray, *settings: np.ndarray) -> np.ndarray:
        windows = _Windows(x.shape[2:], settings, self.ceil_mode)
        if self.mode is PoolMode.MAX:
            return windows.winners(x)[0]
        sums = np.zeros((*x.shape[:2], *windows.shape))
        for _, holders, cells in windows.taps():
            sums[holders] += x[cells]
        return (sums / windows.divisors(self.mode)).astype(x.dtype)

    def grad(self, inputs: Variables, outputs: Variables, seeds: Variables) -> Gradients:
        x, *settings = inputs
        if self.mode is PoolMode.MAX:
            argmax = ArgmaxPool.suited_to(settings, self.ceil_mode)
            return argmax.grad(inputs, argmax(*inputs), seeds)
        op = PoolGrad(self.rank, self.ceil_mode, self.mode)
        return [op(seeds[0], *settings, *x.shape[2:])]


@record
class PoolGrad(_Backward):
    """The transpose of a sum or an average over windows."""

    mode: PoolMode

    main = "APPLY_SPECIFIC(pool_grad)"
    libraries: ClassVar = {"cuda": ["cudnn"]}

    def reference(self, seed: np.ndarray, *settings: np.ndarray) -> np.ndarray:
        windows, image = self._start(seed, settings)
        shares = seed / windows.divisors(self.mode)
        for _, holders, cells in windows.taps():
            image[cells] += shares[holders]
        return image

    def grad(self, inputs: Variables, outputs: Variables, seeds: Variables) -> Gradients:
        return [Pool(self.rank, self.ceil_mode, self.mode)(seeds[0], *inputs[1 : -self.rank])]


@record
class ArgmaxPool(_Forward):
    """The maximum of each window, and its place there: in row-major order, padding included."""

    fits_byte: bool

    files: ClassVar = {"cpu": C_CODE / "cpu_pool.c", "cuda": C_CODE / "cuda_argmax_pool.c"}
    main = "APPLY_SPECIFIC(argmax_pool)"

    def only_launches(self, kernels: str) -> bool:
        return True

    @staticmethod
    def suited_to(settings: Variables, ceil_mode: bool) -> "ArgmaxPool":
        """The op with places of one byte, if the window is known to allow it."""
        rank = len(settings) // 3
        volume = sizes.product(size_values(size.type for size in settings[:rank]))
        return ArgmaxPool(rank, ceil_mode, isinstance(volume, int) and volume <= 256)

    @property
    def place_dtype(self) -> str:
        return "uint8" if self.fits_byte else "int64"

    def infer(self, x: TensorType, *settings: TensorType) -> list[TensorType]:
        pooled = self._pooled(x, settings)
        return [pooled, TensorType(pooled.shape, self.place_dtype)]

    def reference(self, x: np.ndarray, *settings: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        best, places = _Windows(x.shape[2:], settings, self.ceil_mode).winners(x)
        return best, places.astype(self.place_dtype)

    def grad(self, inputs: Variables, outputs: Variables, seeds: Variables) -> Gradients:
        x, *settings = inputs
        op = ArgmaxPoolGrad(self.rank, self.ceil_mode)
        return [op(seeds[0], outputs[1], *settings, *x.shape[2:])]


@record
class ArgmaxPoolGrad(_Backward):
    """Zeros, with each window's seed added at the place that `ArgmaxPool` gave."""

    array_inputs = 2
    files: ClassVar = {"cpu": C_CODE / "cpu_pool.c", "cuda": C_CODE / "cuda_argmax_pool_grad.c"}
    main = "APPLY_SPECIFIC(argmax_pool_grad)"

    def only_launches(self, kernels: str) -> bool:
        return True

    def reference(self, seed: np.ndarray, places: np.ndarray, *settings: np.ndarray) -> np.ndarray:
        windows, image = self._start(seed, settings)
        for place, holders, cells in windows.taps():
            image[cells] += np.where(places[holders] == place, seed[holders], 0)
        return image

    def grad(self, inputs: Variables, outputs: Variables, seeds: Variables) -> Gradients:
        [seed], (_, places, *settings) = seeds, inputs
        indices = plane_indices(places, settings[-self.rank :], settings)
        planes = Reshape()(seed, *seed.shape[:2], count_of(seed, range(2, seed.ndim)))
        return [Gather()(planes, *within_planes(indices))]


def plane_indices(places: Variable, image: Sequence[Any], settings: Variables) -> Variable:
    """Places in windows as indices into one unpadded plane of the image."""
    rest = astype(places, dtypes.INT64)
    indices, step = 0, 1
    for number, axis in reversed(list(enumerate(_axes(image, settings), 2))):
        rest, tap = divmod(rest, axis.window) if number > 2 else (rest, rest)
        cell = positions(places, number) * axis.stride - axis.padding + tap
        indices, step = cell * step + indices, step * axis.size
    return astype(indices, dtypes.INT64)


def within_planes(indices: Variable) -> list[Variable]:
    """The sample, the channel and the index of each element, for an array of flat planes."""
    return broadcast_together([positions(indices, 0), positions(indices, 1), indices])
