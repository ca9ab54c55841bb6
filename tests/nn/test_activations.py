"""Activations and their gradients against PyTorch's, also at 0 and at large arguments."""

import numpy as np
import pytest
from numpy import inf, nan
from numpy.testing import assert_allclose, assert_array_equal

import symgraph as sg

# The name, and the further arguments, in both libraries.
ACTIVATIONS = [
    ("relu", {}),
    ("leaky_relu", {}),
    ("leaky_relu", {"negative_slope": -2.0}),
    ("elu", {}),
    ("elu", {"alpha": 0.5}),
    ("gelu", {}),
    ("gelu", {"approximate": "tanh"}),
    ("silu", {}),
    ("sigmoid", {}),
    ("softplus", {}),
]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_pointwise_activations_match_pytorch(dtype, how):
    torch = pytest.importorskip("torch")
    sizes = np.array([0, 1e-20, 0.3, 1, 2.5, 6, 40, 100, 800, 1e30], dtype)
    values = np.concatenate([sizes, -sizes])
    x = sg.vector("x", dtype)
    outputs = [getattr(sg.nn, name)(x, **arguments) for name, arguments in ACTIVATIONS]
    results = sg.compile([x], [*outputs, *(sg.grad(y.sum(), x) for y in outputs)], **how)(values)
    tolerance = 16 * np.finfo(dtype).eps
    for number, (name, arguments) in enumerate(ACTIVATIONS):
        point = torch.tensor(values, dtype=torch.float64, requires_grad=True)
        expected = getattr(torch.nn.functional, name)(point, **arguments)
        expected.sum().backward()
        for result, array in (number, expected.detach()), (len(outputs) + number, point.grad):
            assert_allclose(results[result], array, tolerance, tolerance, err_msg=name)


def test_nan_passes_through_every_activation():
    for name, arguments in ACTIVATIONS:
        assert np.isnan(getattr(sg.nn, name)(np.float32(nan), **arguments).eval()), name


def test_softmaxes_at_large_masked_and_empty_rows(how):
    x = sg.matrix("x")
    outputs = [sg.nn.softmax(x), sg.nn.log_softmax(x), sg.nn.logsumexp(x)]
    function = sg.compile([x], [*outputs, sg.grad(outputs[2].sum(), x)], **how)
    p, logs, totals, gradient = function([[-1e30, 1e30], [-inf, -900], [nan, 0]])
    assert_array_equal(p, [[0, 1], [0, 1], [nan, nan]])
    assert_array_equal(logs, np.float32([[-2e30, 0], [-inf, 0], [nan, nan]]))
    assert_array_equal(totals, np.float32([1e30, -900, nan]))
    assert_array_equal(gradient, [[0, 1], [0, 1], [nan, nan]])

    assert_array_equal(function([[inf, 0], [-inf, -inf]])[2], [inf, -inf])
    assert_array_equal(function(np.ones((2, 0)))[2], [-inf, -inf])
    for length in 4, 5, 32, 33, 1024, 1025:
        rows = np.random.default_rng(length).uniform(1, 2, (3, length))
        expected = rows / rows.sum(1, keepdims=True)
        assert_allclose(function(np.log(rows))[0], expected, rtol=2e-6)


def test_prelu_takes_the_slope_at_zero(how):
    x, slopes = sg.tensor("x", (None, None, None)), sg.vector("slopes")
    y = sg.nn.prelu(x, slopes)
    function = sg.compile([x, slopes], [y, *sg.grad(y.sum(), [x, slopes])], **how)
    value, for_x, for_slopes = function([[[-2, 0, 3], [-4, 0, 5]]], [0.5, 0.25])
    assert_array_equal(value, [[[-1, 0, 3], [-1, 0, 5]]])
    assert_array_equal(for_x, [[[0.5, 0.5, 1], [0.25, 0.25, 1]]])
    assert_array_equal(for_slopes, [-2, -4])
    with pytest.raises(ValueError, match=r"prelu: \(1, 2, 3\) and \(3,\)"):
        function(np.ones((1, 2, 3)), np.ones(3))


@pytest.mark.parametrize("shape", [(), (2,), (2, 3), (2, 3, 4)])
@pytest.mark.parametrize("slope", [0.5, [0.5]])
def test_prelu_with_one_slope(shape, slope):
    result = sg.nn.prelu(np.full(shape, -2.0), slope).eval()
    assert_array_equal(result, np.full(shape, -1.0), strict=True)


def test_bad_arguments():
    with pytest.raises(ValueError, match="approximate must be"):
        sg.nn.gelu(sg.vector(), "sigmoid")
    with pytest.raises(ValueError, match="one for each channel"):
        sg.nn.prelu(sg.matrix(), sg.matrix())
