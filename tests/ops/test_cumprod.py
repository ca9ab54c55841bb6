from itertools import product

import numpy as np
from numpy.testing import assert_array_equal

import symgraph as sg


def test_three_derivatives_with_any_zeros_agree_with_written_out_products(how):
    def derivatives(y):
        for weights in ([1, 2, -1, 3], [2, -1, 1, 1], [1, 1, -2, 3]):
            y = sg.grad((y * np.float32(weights)).sum(), x)
            yield y

    x = sg.tensor("x", (None, 4))
    a, b, c, d = x.T
    written_out = sg.stack([a, a * b, a * b * c, a * b * c * d], 1)
    values = np.float32(list(product([0, 2, -3], repeat=4)))
    expected = sg.compile([x], [*derivatives(written_out)], mode="reference")(values)
    results = sg.compile([x], [*derivatives(x.cumprod(1))], **how)(values)
    for result, array in zip(results, expected, strict=True):
        assert_array_equal(result, array)


def test_products_have_numpys_bits(how):
    x = sg.tensor("x", (None, None, None))
    function = sg.compile([x], x.cumprod(1), **how)
    rng = np.random.default_rng(0)
    shapes = (2, 9, 257), (1, 5000, 1), (700, 10, 1), (2, 0, 3), (0, 2, 3)
    edges = [[0, 1e30, 1e30, -1], [2, np.inf, -1, 0], [-0.0, 1, np.nan, 1]]
    for values in *(rng.normal(1, 0.01, shape) for shape in shapes), np.array(edges)[..., None]:
        with np.errstate(invalid="ignore"):
            result, expected = np.asarray(function(values)), np.float32(values).cumprod(1)
        assert_array_equal(result, expected, strict=True)
        assert_array_equal(np.signbit(result[expected == 0]), np.signbit(expected[expected == 0]))
