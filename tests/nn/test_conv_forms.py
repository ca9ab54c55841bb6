"""The forms that convolutions take in bfloat16 compute what PyTorch's convolution does."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import symgraph as sg
from symgraph.compiler.conv_forms import Convolution, for_bfloat16, for_tf32
from symgraph.graph import nodes_in_order
from symgraph.ops.conv import Conv, ConvOperand
from tests.nn.test_conv_channels_last import Passes
from tests.nn.test_window_loops import compare

SEVEN = {"padding": [(3, 3), (3, 3)], "stride": 2}

# The options; the channels, filters, image and window; and the filter that cuDNN gets.
FORMS = {
    "ResNet's first": (SEVEN, (3, 64, (12, 16), (7, 7)), (128, 4, 1, 64)),
    "odd width": (SEVEN, (3, 64, (11, 13), (7, 7)), (64, 4, 1, 64)),
    "few filters": ({"padding": [(0, 1), (2, 2)]}, (3, 6, (6, 12), (5, 5)), (40, 5, 1, 32)),
    "patches": ({"padding": [(0, 0)] * 2, "stride": 8}, (3, 8, (17, 23), (8, 8)), (8, 1, 1, 192)),
    "one axis": ({"padding": [(4, 1)], "stride": 3}, (2, 32, (39,), (9,)), (96, 1, 32)),
    "three axes": (
        {"padding": [(1, 0), (2, 2), (0, 3)], "stride": (1, 3, 2)},
        (1, 20, (4, 8, 9), (2, 4, 5)),
        (40, 2, 2, 1, 32),
    ),
    "too long to fold": ({"padding": [(0, 0)]}, (1, 8, (102,), (100,)), (8, 100, 8)),
    "dilated": ({**SEVEN, "dilation": 2}, (3, 64, (9, 9), (3, 3)), (64, 3, 3, 8)),
    "skipped cells": (
        {"padding": [(0, 0), (0, 5)], "stride": (2, 3)},
        (12, 5, (8, 7), (1, 1)),
        (8, 1, 1, 16),
    ),
}


def assert_agrees(form, passes, inputs, arrays, arguments, expected):
    """Compares the three passes on `arrays`, which come from `inputs`, and returns them."""

    def built(computed):
        op = Conv(computed, passes.stride, passes.dilation, 1, channels_last=True)
        given = {part: arrays[part] for part in op.given}
        padding = tuple(before for before, _ in passes.padding)
        return form(Convolution(op, given, padding, arrays[computed].type.shape))

    outputs = [*map(built, ConvOperand)]
    results = sg.compile(inputs, outputs, mode="reference")(*arguments)
    for result, wanted in zip(results, expected, strict=True):
        assert_array_equal(result, wanted, strict=True)
    return outputs


@pytest.mark.parametrize("is_open", [False, True], ids=["fixed", "open"])
@pytest.mark.parametrize("name", FORMS)
def test_forms_agree_with_torch(name, is_open):
    options, sizes, filter_shape = FORMS[name]
    passes = Passes(**options)
    arguments, expected = passes.case(np.random.default_rng(0), 2, *sizes)
    shapes = [list(argument.shape) for argument in arguments]
    if is_open:
        for part in (ConvOperand.IMAGE, ConvOperand.OUTPUT):
            shapes[part][:-1] = (f"{part.name}{axis}" for axis in range(len(shapes[part]) - 1))
    inputs = [sg.tensor(None, shape) for shape in shapes]
    outputs = assert_agrees(for_bfloat16, passes, inputs, inputs, arguments, expected)
    [forward] = (node for node in nodes_in_order(outputs[-1:]) if isinstance(node.op, Conv))
    assert is_open or forward.inputs[1].type.shape == filter_shape


@pytest.mark.parametrize("form", [for_tf32, for_bfloat16])
@pytest.mark.parametrize("name", ["few filters", "skipped cells"])
@pytest.mark.parametrize("part", ConvOperand)
def test_a_count_that_only_one_of_two_arrays_knows(form, name, part):
    """As with `x[:, :3]` of any number of channels."""
    options, sizes, _ = FORMS[name]
    passes = Passes(**options)
    arguments, expected = passes.case(np.random.default_rng(0), 2, *sizes)
    inputs = [sg.tensor(None, argument.shape) for argument in arguments]
    arrays, (first, *cells, last) = [*inputs], arguments[part].shape
    inputs[part] = sg.tensor(None, ("first", *cells, "last"))
    arrays[part] = inputs[part][:first, ..., :last]
    assert_agrees(form, passes, inputs, arrays, arguments, expected)


@pytest.mark.parametrize("open_axes", [(), (0, 2, 3)], ids=["fixed", "open"])
def test_a_network_agrees_with_torch(gpu, open_axes):
    def network(f, x, w1, w2):
        return f["conv"](f["conv"](x, w1, stride=2, padding=3), w2, stride=2)

    rng = np.random.default_rng(0)
    shapes = (2, 3, 13, 16), (40, 3, 7, 7), (48, 40, 1, 1)
    arrays = [rng.integers(-1, 2, shape).astype("float32") for shape in shapes]
    compare(network, arrays, open_axes, 2**-7, device=gpu, precision="bfloat16")
