"""The convolutions that the layout pass makes, built by hand and compared with PyTorch."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal
from torch.nn import functional

import symgraph as sg
from symgraph.ops.conv import Conv, ConvOperand


def channels_last(tensor):
    return np.ascontiguousarray(np.moveaxis(tensor.detach().numpy(), 1, -1), "float32")


class Passes:
    """The three passes of one convolution, with open sizes."""

    def __init__(self, padding, stride=1, dilation=1, groups=1):
        self.padding, self.groups = padding, groups
        rank = len(padding)
        self.stride, self.dilation = (
            value if isinstance(value, tuple) else (value,) * rank for value in (stride, dilation)
        )
        self.inputs = [sg.tensor(None, [None] * (rank + 2)) for _ in ConvOperand]
        self.outputs = [self._computed(operand) for operand in ConvOperand]

    def _computed(self, operand):
        op = Conv(operand, self.stride, self.dilation, self.groups, channels_last=True)
        befores = [before for before, _ in self.padding]
        return op(*(self.inputs[part] for part in op.given), *befores, *self.inputs[operand].shape)

    def case(self, rng, samples, channels, filters, image, window):
        """Arguments and results. Small integers make every sum exact, also in TF32."""

        def drawn(*shape):
            return torch.tensor(rng.integers(-3, 4, shape), dtype=torch.float64, requires_grad=True)

        x = drawn(samples, channels * self.groups, *image)
        w = drawn(filters * self.groups, channels, *window)
        padded = functional.pad(x, [width for pair in self.padding[::-1] for width in pair])
        conv = getattr(functional, f"conv{len(image)}d")
        y = conv(padded, w, None, self.stride, 0, self.dilation, self.groups)
        seed = drawn(*y.shape)
        results = *torch.autograd.grad(y, [x, w], seed), y
        return [*map(channels_last, (x, w, seed))], [*map(channels_last, results)]


def assert_right(function, case):
    arguments, expected = case
    for operand, actual, wanted in zip(ConvOperand, function(*arguments), expected, strict=True):
        shapes = [argument.shape for argument in arguments]
        assert_array_equal(np.asarray(actual), wanted, f"{operand.name} at {shapes}", strict=True)


@pytest.fixture(params=["reference", "cuda-auto", "cuda-library", "cuda-own"])
def compile_passes(request):
    if request.param == "reference":
        how = {"mode": "reference"}
    else:
        how = {"device": request.getfixturevalue("gpu"), "kernels": request.param[5:]}
    return lambda passes: sg.compile(passes.inputs, passes.outputs, precision="tf32", **how)


@pytest.mark.parametrize(
    "options",
    [
        {"padding": [(2, 2)], "stride": 3},
        {"padding": [(1, 1), (1, 1)]},
        {"padding": [(0, 3), (2, 1)], "dilation": (1, 2), "groups": 2},
        {"padding": [(1, 0), (1, 1), (0, 2)], "stride": (1, 2, 1), "groups": 3},
    ],
    ids=str,
)
def test_random_shapes_agree_with_torch(compile_passes, options):
    passes, rng = Passes(**options), np.random.default_rng(0)
    function, rank = compile_passes(passes), len(passes.padding)
    for channels, filters in [(8, 16), (3, 5), (40, 8)]:
        window = rng.integers(1, 4, rank).tolist()
        image = rng.integers(5, 9, rank).tolist()
        assert_right(function, passes.case(rng, 3, channels, filters, image, window))


def test_builds_for_cuda(build_for_cuda):
    passes = Passes([(1, 1), (1, 1)])
    build_for_cuda(passes.inputs, passes.outputs, precision="tf32")
