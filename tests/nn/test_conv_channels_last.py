"""The convolutions that the layout pass makes, built by hand and compared with PyTorch."""

from dataclasses import dataclass

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal
from torch.nn import functional

import symgraph as sg
from symgraph.graph import dtypes
from symgraph.ops.conv import Conv, ConvOperand

STYLES = {ConvOperand.IMAGE: 8, ConvOperand.FILTER: 6, ConvOperand.OUTPUT: 8}
ENGINES = 8


@dataclass(frozen=True)
class InOneVariant(Conv):
    """Runs a given style of our tiles, or a given engine of cuDNN, whichever is the fastest."""

    variant: int = 0
    variants: int = 0
    must_suit: bool = False

    @property
    def files(self):
        return {"cuda": [*super().files["cuda"], "sections/one_variant.c"]}


class Passes:
    """The three passes of one convolution, with open sizes."""

    def __init__(self, padding, stride=1, dilation=1, groups=1, dtype="float32"):
        self.padding, self.groups, self.dtype = padding, groups, dtypes.as_dtype(dtype)
        rank = len(padding)
        self.stride, self.dilation = (
            value if isinstance(value, tuple) else (value,) * rank for value in (stride, dilation)
        )
        self.inputs = [sg.tensor(None, [None] * (rank + 2), dtype) for _ in ConvOperand]
        self.outputs = [self._computed(Conv, operand) for operand in ConvOperand]

    def in_every_style(self, must_suit):
        """A function with each pass in each style, and what each of its results is."""
        nodes = [(operand, style) for operand, count in STYLES.items() for style in range(count)]
        outputs = [
            self._computed(InOneVariant, o, style, STYLES[o], must_suit) for o, style in nodes
        ]
        options = {"precision": "tf32", "kernels": "own", "deterministic": True}
        return sg.compile(self.inputs, outputs, device="cuda", **options), [o for o, _ in nodes]

    def by_every_engine(self):
        """The same for the engines. The first must suit."""
        nodes = [(operand, place) for operand in ConvOperand for place in range(ENGINES)]
        outputs = [self._computed(InOneVariant, o, place, ENGINES, not place) for o, place in nodes]
        return sg.compile(self.inputs, outputs, device="cuda"), [o for o, _ in nodes]

    def _computed(self, kind, operand, *fields):
        op = kind(operand, self.stride, self.dilation, self.groups, True, *fields)
        befores = [before for before, _ in self.padding]
        return op(*(self.inputs[part] for part in op.given), *befores, *self.inputs[operand].shape)

    def case(self, rng, samples, channels, filters, image, window):
        """Arguments and results. Small integers make every sum exact, also in TF32."""

        def drawn(*shape):
            return torch.tensor(rng.integers(-3, 4, shape), dtype=torch.float64, requires_grad=True)

        def channels_last(tensor):
            return np.ascontiguousarray(np.moveaxis(tensor.detach().numpy(), 1, -1), self.dtype)

        x = drawn(samples, channels * self.groups, *image)
        w = drawn(filters * self.groups, channels, *window)
        padded = functional.pad(x, [width for pair in self.padding[::-1] for width in pair])
        conv = getattr(functional, f"conv{len(image)}d")
        y = conv(padded, w, None, self.stride, 0, self.dilation, self.groups)
        seed = drawn(*y.shape)
        results = *torch.autograd.grad(y, [x, w], seed), y
        return [*map(channels_last, (x, w, seed))], [*map(channels_last, results)]


def assert_right(function, case, operands=ConvOperand):
    arguments, expected = case
    for number, (operand, actual) in enumerate(zip(operands, function(*arguments), strict=True)):
        note = f"result {number}, {operand.name}, at {[argument.shape for argument in arguments]}"
        assert_array_equal(np.asarray(actual), expected[operand], note, strict=True)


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
        {"padding": [(1, 1), (2, 1)], "stride": (1, 2), "dtype": "bfloat16"},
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


def test_every_engine(gpu):
    passes, rng = (
        Passes([(1, 1), (2, 2)], (2, 1), (1, 2), dtype="bfloat16"),
        np.random.default_rng(0),
    )
    function, operands = passes.by_every_engine()
    assert_right(function, passes.case(rng, 3, 16, 24, (8, 7), (3, 2)), operands)


def test_the_parts_of_a_split_batch_are_added_in_float32(gpu):
    """One call takes 2^15 samples. In bfloat16, 256 + 1 is 256."""
    passes = Passes([(0, 0)], dtype="bfloat16")
    x = np.zeros((3 * 2**15, 1, 1), passes.dtype)
    x[:: 2**15, 0, 0] = 256, 1, 1
    function = sg.compile(passes.inputs, passes.outputs[ConvOperand.FILTER], device=gpu)
    assert np.asarray(function(x, x[:1], np.ones_like(x))).tolist() == [[[258]]]


@pytest.fixture(scope="module")
def padded_styles(gpu):
    passes = Passes([(1, 1), (1, 1)], groups=2)
    return passes, *passes.in_every_style(must_suit=False)


def test_every_style_with_ragged_edges(gpu):
    passes = Passes([(1, 1), (2, 0)])
    function, operands = passes.in_every_style(must_suit=True)
    assert_right(
        function, passes.case(np.random.default_rng(1), 2, 68, 76, (5, 7), (3, 4)), operands
    )


@pytest.mark.parametrize(
    "sizes",
    [
        (2, 4, 8, (11, 27), (3, 3)),
        (9, 8, 4, (2, 13), (4, 3)),
        (2, 20, 12, (6, 5), (5, 5)),
        (5, 8, 8, (1, 9), (1, 1)),
    ],
    ids=["many tiles", "one row of windows", "many taps", "one tap"],
)
def test_every_style_in_groups(padded_styles, sizes):
    passes, function, operands = padded_styles
    assert_right(function, passes.case(np.random.default_rng(2), *sizes), operands)


@pytest.mark.parametrize(
    ("options", "image", "window"),
    [
        ({"padding": [(3, 9)], "dilation": 3}, (300,), (5,)),
        ({"padding": [(0, 0), (1, 1)], "dilation": (2, 1)}, (9, 70), (5, 2)),
        ({"padding": [(4, 0), (0, 3)], "stride": (2, 3)}, (17, 31), (3, 2)),
        ({"padding": [(1, 0), (0, 1), (1, 1)]}, (4, 5, 9), (3, 2, 3)),
    ],
    ids=["one axis", "dilated", "strided", "three axes"],
)
def test_every_style_in_other_geometries(gpu, options, image, window):
    passes = Passes(**options)
    function, operands = passes.in_every_style(must_suit=False)
    assert_right(function, passes.case(np.random.default_rng(3), 2, 8, 12, image, window), operands)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_special_value_reaches_only_the_sums_that_hold_it(padded_styles, value):
    passes, function, operands = padded_styles
    arguments, _ = passes.case(np.random.default_rng(4), 3, 8, 12, (5, 7), (4, 4))
    x, _, seed = arguments = [abs(argument) + 1 for argument in arguments]
    x[2, 4, 6, 8] = seed[1, 2, 3, 12] = value
    reference = sg.compile(passes.inputs, passes.outputs, mode="reference")
    assert_right(function, (arguments, reference(*arguments)), operands)


def test_tf32_rounds_to_nearest(padded_styles):
    """Cutting the operands' bits off would make every sum too small, by 7e-4 on average."""
    passes, function, operands = padded_styles
    rng = np.random.default_rng(5)
    arguments, _ = passes.case(rng, 4, 16, 16, (6, 6), (3, 3))
    arguments = [rng.uniform(1, 2, argument.shape).astype("float32") for argument in arguments]
    expected = sg.compile(passes.inputs, passes.outputs, mode="reference")(*arguments)
    for operand, actual in zip(operands, function(*arguments), strict=True):
        assert abs(np.mean(np.asarray(actual) / expected[operand], dtype=float) - 1) < 5e-5


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_builds_for_cuda(build_for_cuda, dtype):
    passes = Passes([(1, 1), (1, 1)], dtype=dtype)
    build_for_cuda(passes.inputs, passes.outputs, precision="tf32")
