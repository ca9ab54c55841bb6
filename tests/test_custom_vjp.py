"""`custom_vjp`. Most rules here differ from the true gradient, to show which one was used."""

import pickle
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose

import symgraph as sg

X, W = sg.vector("x", "float64"), sg.vector("w", "float64")
x, w = np.array([0.3, 1.2, 2.5]), np.array([1.0, -2.0, 0.5])


def check(cases, how=None):
    outputs, expected = zip(*cases, strict=True)
    results = sg.compile([X, W], list(outputs), **how or {"mode": "reference"})(x, w)
    for result, wanted in zip(results, expected, strict=True):
        assert_allclose(np.asarray(result), wanted, rtol=1e-10)


def with_rule(function, backward):
    """`backward` gets the arguments as its residuals."""
    custom = sg.custom_vjp(function)
    custom.defvjp(lambda *args: (function(*args), args), backward)
    return custom


@partial(sg.custom_vjp, nondiff_argnums=[1])
def clip_gradient(value, bound=1.0):
    return value


clip_gradient.defvjp(lambda v, _: (v, None), lambda bound, _, g: (sg.clip(g, -bound, bound),))


@sg.custom_vjp
def growth(value):
    return sg.exp(value)


def _growth_forward(value):
    result = growth(value)
    return result, result


growth.defvjp(_growth_forward, lambda result, g: (2 * result * g,))


def test_a_rule_that_calls_its_function_serves_higher_orders(how):
    first = sg.grad(growth(X).sum(), X)
    second = sg.grad(first.sum(), X)
    cases = [(growth(X), np.exp(x)), (first, 2 * np.exp(x)), (second, 4 * np.exp(x))]
    cases += [(sg.grad(second.sum(), X), 8 * np.exp(x))]
    cases += [(sg.jvp(growth(X), X, W), 2 * np.exp(x) * w)]
    cases += [(sg.hessian(growth(X).sum(), X), np.diag(4 * np.exp(x)))]
    check([*cases, (sg.grad(sg.log(growth(X)).sum(), X), [2, 2, 2])], how)


def test_a_rule_need_not_be_linear():
    tall = sg.concatenate([clip_gradient(X) * 3, X])
    check(
        [
            (sg.grad((clip_gradient(X) * W).sum(), X), [1, -1, 0.5]),
            (sg.grad((clip_gradient(X, bound=0.1) * W + X).sum(), X), [1.1, 0.9, 1.1]),
            (sg.jacobian(tall, X), np.tile(np.eye(3), (2, 1))),
        ]
    )


def test_nested_arguments_and_results():
    def backward(args, seeds):
        [_, count], (product, total) = args, seeds["floats"]
        return {"b": product * count + total, "a": None}, None

    f = with_rule(lambda p, n: {"n": n + 1, "floats": (p["a"] * p["b"], p["b"].sum())}, backward)
    result = f({"a": X, "b": W}, 3)
    product, total = result["floats"]
    gradients = [*sg.grad(product.sum(), [X, W]), sg.grad(total, W)]
    check(zip([result["n"], product, *gradients], [4, x * w, 0, 3, 1], strict=True))


def test_closures_are_differentiated_as_usual():
    by_w = with_rule(lambda a: a * W, lambda _, g: (7 * g,))
    by_x = with_rule(lambda a: a * X, lambda _, g: (g * W,))
    gradients = [*sg.grad(by_w(X).sum(), [X, W]), *sg.grad(by_x(X).sum(), [X, W])]
    check(zip(gradients, [7, x, w + x, 0], strict=True))


def test_the_body_needs_no_gradient(how):
    def newton(a):
        return sg.while_loop(lambda r: abs(r * r - a).max() > 1e-13, lambda r: (r + a / r) / 2, a)

    def forward(a):
        result = root(a)
        return result, result

    def backward(result, g):
        return (g / sg.grad((result**2).sum(), result),)

    root = sg.custom_vjp(newton)
    root.defvjp(forward, backward)
    first = sg.grad(root(X).sum(), X)
    check([(first, x**-0.5 / 2), (sg.grad(first.sum(), X), -(x**-1.5) / 4)], how)


def test_in_loops_and_branches(how):
    last, _ = sg.scan(lambda c, _: (sg.log(growth(c)) * W, None), X, length=2)
    squares = sg.grad((last**2).sum(), X)
    chosen = sg.cond(X[0] > 0, growth, lambda a: a, X)
    cases = [(last, x * w**2), (squares, 8 * x * w**4), (sg.jvp(last, X, X), 4 * x * w**2)]
    cases += [(sg.grad(squares.sum(), X), 32 * w**4)]
    check([*cases, (sg.grad(chosen.sum(), X), 2 * np.exp(x))], how)


def test_the_result_and_the_residuals_share_a_random_draw(how):
    def forward(a):
        noise = rng.normal(size=a.shape, dtype="float64")
        return a * noise, noise

    rng, noisy = sg.random.Generator(0), sg.custom_vjp(lambda a: forward(a)[0])
    noisy.defvjp(forward, lambda noise, g: (2 * noise * g,))
    y = noisy(X)
    check([(sg.grad(y.sum(), X) * X / y, 2)], how)


def test_givens_pickles_and_the_cache_see_the_rule():
    for factor in (2, 3):
        f = with_rule(sg.floor, lambda args, g, factor=factor: (factor * args[0] * W * g,))
        a, b, gradient = pickle.loads(pickle.dumps((X, W, sg.grad(f(X).sum(), X))))
        assert_allclose(sg.compile([a], gradient, givens={b: a + 1})(x), factor * x * (x + 1))


def test_bad_rules():
    with pytest.raises(TypeError, match=r"sin: it has no rule yet.*test_custom_vjp.py"):
        sg.custom_vjp(sg.sin)(X)
    with pytest.raises(TypeError, match="must return a tuple of 1"):
        with_rule(lambda a: a, lambda _, g: g)(X)
    with pytest.raises(TypeError, match=r"at \[0\]\['a'\], where no argument is"):
        with_rule(lambda a: a, lambda _, g: ({"a": g},))(X)
    with pytest.raises(ValueError, match=r"gradient \[0\] needs its argument's shape"):
        with_rule(lambda a: a, lambda _, g: (g.sum(),))(X)
    f = sg.custom_vjp(lambda a: a)
    f.defvjp(lambda a: a, lambda _, g: (g,))
    with pytest.raises(TypeError, match=r"must return \(result, residuals\)"):
        f(X)
