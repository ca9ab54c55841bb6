"""`gammaln` and its derivatives, against mpmath."""

from functools import cache

import mpmath
import numpy as np
import pytest
from numpy import inf, nan
from numpy.testing import assert_allclose, assert_array_equal

import symgraph as sg

ROOT = 1.4616321449683622
POSITIVE = [*np.geomspace(1e-6, 1e6, 37), 1e30, ROOT, ROOT + 1e-6, 1 - 1e-6, 2, 2 + 1e-6]
NEGATIVE = [-1e-6, -0.3, -0.5, -0.999, -1.001, -2.7, -4.5, -7.25, -20.6, -100.01]


def derivatives(dtype):
    x = sg.vector("x", dtype)
    outputs = [sg.gammaln(x)]
    for _ in range(5):
        outputs.append(sg.grad(outputs[-1].sum(), x))
    return [x], outputs


@cache
def exact(order, x):
    with mpmath.workdps(40):
        return float(mpmath.polygamma(order - 1, x) if order else mpmath.loggamma(x).real)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_values_and_five_derivatives(dtype, how):
    function, info = sg.compile(*derivatives(dtype), **how), np.finfo(dtype)
    points = np.array(POSITIVE + NEGATIVE, dtype)
    for order, result in enumerate(function(points)):
        expected = [exact(order, float(x)) for x in points]
        assert_allclose(result, expected, 16 * info.eps, info.tiny, err_msg=f"order {order}")

    logarithm, first, second, third, *_ = function([0.0, -0.0, -1, -2, -1e30, inf, -inf, nan])
    assert_array_equal(logarithm, [inf, inf, inf, inf, inf, inf, inf, nan])
    assert_array_equal(first, [-inf, inf, nan, nan, nan, inf, nan, nan])
    assert_array_equal(second, [inf, inf, inf, inf, inf, 0, nan, nan])
    assert_array_equal(third, [-inf, -inf, -inf, -inf, -inf, 0, nan, nan])
