"""What `grad` and `vjp` mean. The gradient of each op is tested with the table of ops."""

import math
from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import symgraph as sg

X, Y = sg.vector("x", "float64"), sg.vector("y", "float64")
S = sg.scalar("s", "float64")


def evaluated(outputs, values, **options):
    results = sg.compile([*values], outputs, mode="reference", **options)(*values.values())
    return [r.tolist() for r in results] if isinstance(outputs, list) else results.tolist()


def test_one_variable_gives_one_gradient_and_a_list_a_list():
    cost, values = (X * Y).sum(), {X: [1, 2], Y: [3, 4]}
    assert evaluated(sg.grad(cost, X), values) == [3, 4]
    assert evaluated(sg.grad(cost, [Y]), values) == [[1, 2]]
    assert evaluated(sg.grad(cost, (X, Y, X, cost)), values) == [[3, 4], [1, 2], [3, 4], 1]


def test_what_the_cost_does_not_depend_on_smoothly_gets_zeros():
    cost = sg.floor(X).sum() + X.argmax() + X.shape[0] + (X > 0).mean()
    assert evaluated(sg.grad(cost, [X, Y]), {X: [1.5], Y: [3, 4]}) == [[0], [0, 0]]


def test_gradients_have_the_dtype_of_their_variable():
    half, single = sg.vector("half", "float16"), sg.shared(np.ones(2, "float32"))
    gradients = sg.grad((half * single * X).sum(), [half, single, X])
    results = sg.compile([half, X], gradients, mode="reference")([1, 2], [3, 4])
    assert [result.dtype for result in results] == ["float16", "float32", "float64"]
    assert [result.tolist() for result in results] == [[3, 4], [3, 8], [1, 2]]


def test_vjp_sums_over_outputs_and_holds_seeds_constant():
    gradient = sg.vjp([X * X, X.sum(), X], X, [X, 10, [100, 200]])
    assert evaluated(gradient, {X: [1, 2]}) == [112, 218]


def test_vjp_is_differentiable_in_its_seed():
    product = sg.vjp(X**3, X, Y)
    assert evaluated(sg.grad(product.sum(), [X, Y]), {X: [2], Y: [5]}) == [[60], [12]]


def test_seeds_must_match_their_outputs():
    with pytest.raises(ValueError, match="as many seeds"):
        sg.vjp([X, Y], X, [X])
    with pytest.raises(ValueError, match="a seed needs its output's shape"):
        sg.vjp(X * 2, X, 1.0)
    with pytest.raises(ValueError, match="a seed needs its output's shape"):
        evaluated(sg.vjp(X * 2, X, Y), {X: [1, 2], Y: [1]})


def test_stop_gradient_holds_at_every_order():
    cost = S**2 * sg.stop_gradient(S)
    first = sg.grad(cost, S)
    assert evaluated([cost, first, sg.grad(first, S)], {S: 3}) == [27, 18, 6]


def test_third_derivative(how):
    derivatives = [sg.sin(S) * sg.exp(S)]
    for _ in range(3):
        derivatives.append(sg.grad(derivatives[-1], S))
    expected = [2 ** (n / 2) * math.exp(0.5) * math.sin(0.5 + n * math.pi / 4) for n in range(4)]
    assert_allclose([*map(float, sg.compile([S], derivatives, **how)(0.5))], expected, rtol=1e-14)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: sg.tanh(x @ x.T),
        lambda x: sg.nn.softmax(x) * sg.nn.log_softmax(x, 0) + sg.nn.logsumexp(x)[:, None],
        lambda x: sg.concatenate([x[[1, 1], ::-1], x.at[[0, 0]].set(x**2)]) ** 3,
        lambda x: sg.pad(x, 1, "reflect").std(1) * x.max(),
        lambda x: x.prod(1),
        lambda x: (x - np.array([0.3, 0.5, 0])).prod(1),
        lambda x: x ** x[::-1] * sg.arctan2(x, x[0]),
    ],
)
def test_second_derivatives_against_finite_differences(function):
    point = np.array([[0.3, 0.5, 0.9], [0.3, 1.2, 0.7]])
    sg.check_grad(lambda x: sg.grad(sg.sin(function(x)).sum(), x), point, mode="reference")


def test_powers_of_zero_at_every_order():
    derivatives = [S**2]
    for _ in range(4):
        derivatives.append(sg.grad(derivatives[-1], S))
    assert evaluated(derivatives, {S: 0}) == [0, 0, 2, 0, 0]


def test_gradients_at_ties_kinks_and_zeros(how):
    costs = [X.max(), sg.maximum(X, 2).sum(), abs(X).sum(), X.clip(0, 2).sum(), X.prod()]
    results = sg.compile([X], [sg.grad(cost, X) for cost in costs], **how)([2, 0, 2, -1])
    expected = [[0.5, 0, 0.5, 0], [0.5, 0, 0.5, 0], [1, 0, 1, -1], [1, 1, 1, 0], [0, -4, 0, 0]]
    assert_array_equal([*map(np.asarray, results)], expected)


def test_the_gradient_of_an_angle_at_any_radius():
    radii = np.array([1e-200, 1, 1e200])
    gradients = evaluated(sg.grad(sg.arctan2(Y, X).sum(), [Y, X]), {X: radii, Y: radii})
    assert_allclose(gradients, [0.5 / radii, -0.5 / radii])


def test_intermediates():
    hidden = X * 3
    cost = (hidden**2 + X).sum()
    assert evaluated(sg.grad(cost, [hidden, X]), {X: [1]}) == [[6], [19]]


def test_equal_intermediates_keep_gradients_of_their_own():
    a, b, same = X * 2, X * 2, X * 1
    cost = (a * b * b + same * X * X).sum()
    assert evaluated(sg.grad(cost, [a, b, same, X]), {X: [1]}) == [[4], [8], [1], [27]]


def test_a_gradient_can_be_a_wrt():
    slope = sg.grad(S**3, S)
    assert evaluated(sg.grad(slope**2 + S, [slope, S]), {S: 2}) == [24, 289]


def test_separate_calls_share_one_backward_pass():
    w = [sg.matrix(f"w{n}") for n in range(3)]
    cost = sg.tanh(sg.tanh(w[0] @ w[1]) @ w[2]).sum()
    function = sg.compile(w, [sg.grad(cost, each) for each in w], mode="reference")
    assert sg.pprint(function).count("matmul(") == 2 + 4


def test_a_given_input_acts_as_if_its_value_were_passed():
    cubic, product = sg.grad((X**3).sum(), X), sg.grad((X * Y).sum(), X)
    assert evaluated(cubic, {Y: [1, 2]}, givens={X: Y * 2}) == [12, 48]
    assert evaluated(cubic, {}, givens={X: [1, 2]}) == [3, 12]
    assert evaluated(product, {X: [1, 2]}, givens={Y: X}) == [1, 2]
    assert evaluated(product, {Y: [1, 2]}, givens={X: Y}) == [1, 2]


def test_a_given_intermediate_cuts_off_what_it_was_computed_from():
    hidden = sg.tanh(X)
    cost = (S * hidden**2).sum()
    gradients = sg.grad(cost, [S, hidden])
    assert evaluated(gradients, {S: 3, Y: [1, 2]}, givens={hidden: Y}) == [5, [6, 12]]
    assert gradients[0].eval({S: 3, hidden: [1, 2]}) == 5
    assert evaluated(sg.grad(cost, X), {S: 3, X: [1, 2]}, givens={hidden: 2 * X}) == [24, 48]


def test_a_later_gradient_flows_through_a_substitution():
    slope = sg.substitute(sg.grad((X**3).sum(), X), {X: Y * 2})
    assert evaluated(sg.grad(slope.sum(), Y), {Y: [1, 2]}) == [24, 48]


@pytest.mark.parametrize(
    ("cost", "wrt", "message"),
    [
        (X * 2, X, r"^grad: \(\?,\).*the cost must be a scalar"),
        (sg.tensor("one", (1,)), X, "the cost must be a scalar"),
        ([S], S, "the cost must be a scalar"),
        (1.0, X, "the cost must be a variable"),
        (X.argmax(), X, "the cost must hold floats"),
        (S, sg.scalar("count", "int32"), "must hold floats, but <count"),
        (S, [np.ones(2)], "must be a variable, not ndarray"),
    ],
)
def test_what_has_no_gradient(cost, wrt, message):
    with pytest.raises(TypeError, match=message):
        sg.grad(cost, wrt)


@dataclass(frozen=True)
class Cube(sg.Op):
    """Its gradient is right for a factor of 3."""

    factor: float

    def infer(self, x):
        return x

    def reference(self, x):
        return x**3

    def grad(self, inputs, outputs, seeds):
        return [seeds[0] * self.factor * inputs[0] ** 2]


@pytest.mark.parametrize(("dtype", "wrong"), [("float64", 3.001), ("float32", 3.2)])
def test_check_grad_tells_right_from_wrong(dtype, wrong):
    point, count = np.array([0.5, -2], dtype), np.int8(2)
    sg.check_grad(lambda n, x: n * Cube(3)(x), count, point, mode="reference")
    with pytest.raises(AssertionError, match=r"argument 1 at \(\d,\) is .* finite differences"):
        sg.check_grad(lambda n, x: n * Cube(wrong)(x), count, point, mode="reference")


def test_check_grad_catches_nan_and_a_stopped_gradient():
    for function in Cube(math.nan), lambda x: x * sg.stop_gradient(x):
        with pytest.raises(AssertionError):
            sg.check_grad(function, [1.0, 2.0], mode="reference")
    with pytest.raises(TypeError, match="at least one float"):
        sg.check_grad(sg.exp, [1, 2])


def test_check_grad_on_a_device(device):
    with pytest.raises(AssertionError, match="argument 1"):
        sg.check_grad(lambda x, s: x * s + sg.stop_gradient(s), [1.0, 2.0], 3.0, device=device)


def test_gradients_that_are_taken_one_by_one(how):
    @dataclass(frozen=True)
    class Opaque(sg.Op):
        def infer(self, x):
            return x

        def reference(self, x):
            return x

    a, b, c, unasked = (sg.shared(np.float64(value)) for value in (2, 3, 5, 7))
    x, opaque = sg.scalar("x", "float64"), Opaque()(unasked)
    cost = a * b**2 * sg.sin(c) * opaque
    by_a, by_b, by_c, again = (sg.grad(cost, param) for param in (a, b, c, b))
    second = [sg.grad(by_b, param) for param in (a, b, c)]
    outputs = [by_a, by_b, by_c, *second, sg.grad(by_b * again, again)]
    results = sg.compile([x], outputs, givens={opaque: x, c: x + 1}, **how)(4.0)
    sine, cosine = 4 * np.sin(5), 4 * np.cos(5)
    expected = [9 * sine, 12 * sine, 18 * cosine, 6 * sine, 4 * sine, 12 * cosine, 12 * sine]
    np.testing.assert_allclose(results, expected, rtol=1e-12)

    # Nobody asks for the gradient that `Opaque` lacks.
    np.testing.assert_allclose([by_b.eval(), by_c.eval()], [84 * np.sin(5), 126 * np.cos(5)])
