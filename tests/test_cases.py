"""Inputs that other compilers have got wrong, each with its mathematically right value."""

import pickle

import numpy as np
import pytest
from numpy import inf, nan
from numpy.testing import assert_allclose, assert_array_equal

import symgraph as sg


def vectors(names, dtype="float64"):
    return [sg.vector(name, dtype) for name in names]


def test_log_sum_exp_at_the_extremes(how):
    [x] = vectors("x")
    function = sg.compile([x], sg.log(sg.sum(sg.exp(x))), **how)
    assert float(function([-inf, -inf])) == -inf
    assert_allclose(function([1000, 1000]), 1000.6931471805599, rtol=1e-15)


def test_softplus_keeps_double_precision(how):
    [x] = vectors("x")
    function = sg.compile([x], [sg.nn.softplus(x), sg.log(1 + sg.exp(x))], **how)
    for result in function([17, -40, 800]):
        assert_allclose(result, [17.000000041399375, 4.248354255291589e-18, 800], rtol=1e-15)


def test_cross_entropy_of_saturated_sigmoids_through_a_reshape(how):
    logits = sg.matrix("logits")
    p, target = sg.nn.sigmoid(logits).reshape(2), np.array([1, 0], "float32")
    cost = -(target * sg.log(p) + (1 - target) * sg.log(1 - p)).sum()
    value, gradient = sg.compile([logits], [cost, sg.grad(cost, logits)], **how)([[-800, 800]])
    assert float(value) == 1600
    assert_array_equal(gradient, [[-1, 1]])


def test_algebra_hides_no_nan(how):
    x, y = vectors("xy")
    function = sg.compile([x, y], [x / x, 0 * y, y - y], **how)
    quotient, product, difference = function([0, inf, 2], [0, inf, nan])
    assert_array_equal(quotient, [nan, nan, 1])
    assert_array_equal(product, [0, nan, nan])
    assert_array_equal(difference, [0, nan, nan])


def test_derivative_of_the_zeroth_power_at_zero(how):
    x, exponent = sg.scalar("x"), sg.scalar("exponent")
    function = sg.compile([x, exponent], [sg.grad(x**0, x), sg.grad(x**exponent, x)], **how)
    assert [*map(float, function(0, 0))] == [0, 0]


def test_floored_division(how):
    (a, b), (x, y) = vectors("ab", "int32"), vectors("xy")
    function = sg.compile([a, b, x, y], [a // b, a % b, x // y, x % y], **how)
    results = function([-7, 7, 4], [2, -2, -2], [-7, 7, 4], [2, -2, -2])
    assert_array_equal([*map(np.asarray, results)], [[-4, -4, -2], [1, -1, 0]] * 2)

    quotient, rest, tenths, _ = function([-2147483648, 5], [-1, 0], [1.0], [0.1])
    assert_array_equal(quotient, [-2147483648, 0])
    assert_array_equal(rest, [0, 0])
    assert_array_equal(tenths, [9])


def test_empty_product_after_a_call_that_dirtied_memory(how):
    m, v = sg.matrix("m"), sg.vector("v")
    function = sg.compile([m, v], [m @ v, sg.tanh((m + 1) @ v)], **how)
    assert np.isnan(np.asarray(function(np.full((3, 2), nan), np.ones(2))[1])).all()
    for result in function(np.ones((3, 0)), np.ones(0)):
        assert_array_equal(result, [0, 0, 0])


def test_open_sizes_do_not_broadcast(how):
    x, y = vectors("xy")
    with pytest.raises(ValueError, match=r"add: \(1,\) and \(3,\)"):
        sg.compile([x, y], sg.sum(x + y), **how)([1], [1, 2, 3])


def test_repeated_indices_accumulate(how):
    x, added = vectors("xa")
    outputs = [sg.grad(sg.sum(x[[0, 0, 2]]), x), sg.zeros_like(x).at[[0, 0]].add(added)[[0, 0]]]
    gradient, read = sg.compile([x, added], outputs, **how)([5, 6, 7], [1, 2])
    assert_array_equal(gradient, [2, 0, 1])
    assert_array_equal(read, [3, 3])


def test_updates_happen_together(how):
    a, b, c = (sg.shared(np.float32(value)) for value in (1, 2, 3))
    sg.compile([], [], updates={a: a, b: c, c: b}, **how)()
    assert [variable.get_value() for variable in (a, b, c)] == [1, 3, 2]


def test_arguments_that_share_memory(how):
    x, y, row = sg.matrix("x"), sg.matrix("y"), sg.vector("row")
    function = sg.compile([x, y, row], [x.at[0].add(row) + y.T, x @ y - row], **how)
    array = np.array([[1, 2], [3, 4]], "float32")
    total, product = function(array, array, array[0])
    assert_array_equal(total, [[3, 7], [5, 8]])
    assert_array_equal(product, [[6, 8], [14, 20]])
    assert_array_equal(array, [[1, 2], [3, 4]])


def test_two_thousand_sines(how):
    y = x = sg.scalar("x", "float64")
    for _ in range(2000):
        y = sg.sin(y)
    x, *outputs = pickle.loads(pickle.dumps([x, y, sg.grad(y, x)]))
    value, derivative = sg.compile([x], outputs, **how)(1.0)
    assert_allclose(value, 0.038662301280887656, rtol=1e-12)
    assert_allclose(derivative, 4.415885002312244e-05, rtol=1e-12)


def test_cross_entropy_mean_divides_by_the_weights(how):
    logits = sg.matrix("logits")
    loss = sg.nn.cross_entropy(logits, [0], weights=[1, 3])
    assert_allclose(sg.compile([logits], sg.grad(loss, logits), **how)([[0, 0]]), [[-0.5, 0.5]])
