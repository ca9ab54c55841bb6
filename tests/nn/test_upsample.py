import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal
from torch.nn import functional

import symgraph as sg
from tests.nn.comparison import Comparison, assert_close, open_tensor

MODES = [("nearest", False), ("linear", False), ("linear", True)]


def in_torch(x, scale, mode, align_corners):
    scales = np.broadcast_to(scale, x.ndim - 2).tolist()
    size = [extent * factor for extent, factor in zip(x.shape[2:], scales, strict=True)]
    if not x.numel():  # PyTorch takes only an empty batch.
        return x.reshape(*x.shape[:2], *size)
    if mode == "nearest":
        return functional.interpolate(x, size, mode="nearest-exact")
    name = ["linear", "bilinear", "trilinear"][x.ndim - 3]
    return functional.interpolate(x, size, mode=name, align_corners=align_corners)


def all_modes(rank, dtype, scale):
    return Comparison(
        [open_tensor(rank + 2, dtype)],
        lambda x: [sg.nn.upsample(x, scale, *mode) for mode in MODES],
        lambda x: [in_torch(x, scale, *mode) for mode in MODES],
    )


def check_random_shapes(comparison, rng, rank, count):
    for _ in range(count):
        comparison.check(rng, rng.standard_normal(rng.integers(1, [4, 4, *[8] * rank])))
    for axis in range(rank + 2):
        comparison.check(rng, np.ones(np.where(np.arange(rank + 2) == axis, 0, 2)))


@pytest.mark.parametrize(("rank", "dtype", "scale"), [(2, "float32", 2), (3, "float64", (2, 1, 3))])
def test_values_and_gradients_agree_with_torch(rank, dtype, scale, how):
    comparison, rng = all_modes(rank, dtype, scale).compile(**how), np.random.default_rng(rank)
    check_random_shapes(comparison, rng, rank, 10)
    for extents in (1, 3, 5), (3, 1, 5), (5, 3, 1):
        comparison.check(rng, rng.standard_normal((2, 2, *extents[:rank])))
    for leading in (65_536, 1), (1, 65_536):
        comparison.check(rng, rng.standard_normal((*leading, *[1] * (rank - 2), 2, 1)))


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_random_scales_agree_with_torch(rank):
    rng = np.random.default_rng(rank)
    for _ in range(4):
        comparison = all_modes(rank, "float64", rng.integers(1, 6, rank))
        check_random_shapes(comparison.compile(mode="reference"), rng, rank, 3)


def test_known_sizes_and_other_dtypes(how):
    rng = np.random.default_rng(0)
    volume = rng.standard_normal((1, 2, 2, 1, 3)).astype("float16")
    labels = np.array([[[1, 2**62 + 1]]])
    x, y = sg.tensor("x", volume.shape, "float16"), sg.tensor("y", labels.shape, "int64")
    outputs = [sg.nn.upsample(y, 3), *(sg.nn.upsample(x, 3, *mode) for mode in MODES)]
    repeated, *results = sg.compile([x, y], outputs, **how)(volume, labels)
    assert_array_equal(repeated, labels.repeat(3, 2))
    for result, mode in zip(results, MODES, strict=True):
        assert result.dtype == "float16"
        assert_close(result, in_torch(torch.tensor(volume).double(), 3, *mode))


def test_builds_for_cuda(build_for_cuda):
    comparison = all_modes(1, "float32", 3)
    build_for_cuda(comparison.inputs, comparison.outputs)


@pytest.mark.parametrize(
    ("x", "arguments", "error", "message"),
    [
        (open_tensor(2), [2], ValueError, "1, 2 or 3 spatial axes"),
        (open_tensor(4), [0], ValueError, "at least 1, not 0"),
        (open_tensor(4), [(2, 2, 2)], ValueError, "one for each of the 2 spatial axes"),
        (open_tensor(4), [1.5], TypeError, "integer"),
        (open_tensor(4), [2, "cubic"], ValueError, "mode must be"),
        (open_tensor(4), [2, "nearest", True], ValueError, "align_corners needs"),
        (open_tensor(4, "uint8"), [2, "linear"], TypeError, "needs floats"),
    ],
)
def test_bad_arguments(x, arguments, error, message):
    with pytest.raises(error, match=f"upsample: .*{message}"):
        sg.nn.upsample(x, *arguments)
