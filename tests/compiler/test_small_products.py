"""Matrix products in generated kernels. Small integers are exact in TF32, so results are too."""

import itertools

import numpy as np
import pytest

import symgraph as sg
from symgraph.compiler.function_graph import prepare
from symgraph.compiler.options import Options, Target
from symgraph.compiler.passes import scheduled
from symgraph.compiler.program import OpCall


def whole(*shape):
    return np.random.default_rng(shape).integers(-8, 9, shape).astype("float32")


def compiled(formula, shapes, device):
    inputs = [sg.tensor(None, shape) for shape in shapes]
    return sg.compile(inputs, formula(sg, *inputs), device=device, precision="tf32")


def check(function, formula, arrays):
    for result, wanted in zip(function(*arrays), formula(np, *arrays), strict=True):
        np.testing.assert_array_equal(np.asarray(result), wanted)


@pytest.mark.parametrize(
    ("rows", "columns", "depth"),
    [(2, 2, 2), (37, 10, 131), (50, 7, 1100), (130, 198, 20), (100, 452, 6), (324, 356, 36)],
)
def test_products_of_every_orientation(gpu, rows, columns, depth):
    def formula(np_, a, a_t, b, b_t, bias):
        found = [x @ y for x, y in itertools.product([a, a_t.T], [b, b_t.T])]
        return [found[0], np_.maximum(found[1] + bias, 0), found[2] * 0.5, found[3] > bias]

    shapes = [(rows, depth), (depth, rows), (depth, columns), (columns, depth), (columns,)]
    check(compiled(formula, shapes, gpu), formula, [whole(*shape) for shape in shapes])


def test_an_open_size_may_make_a_product_large(gpu):
    def formula(np_, x, w, bias):
        h = np_.clip(x @ w + bias, -8, 8)
        return [h, 2 * (x.T @ h), (h @ w.T).max(1), np_.concatenate([x @ w[::-1], h], 1)]

    f = compiled(formula, [(None, 12), (12, 520), (520,)], gpu)
    for batch in (33, 0, 2020, 1, 2051, 33):
        check(f, formula, [whole(batch, 12), whole(12, 520), whole(520)])


def test_a_product_may_feed_one_of_its_own_shape_and_update_its_operand(gpu):
    start = whole(24, 24) // 4
    w, v = sg.shared(start), sg.shared(start.T)
    updates = {w: w @ w, v: (v + 1) @ (v @ w - 1)}
    sg.compile([], [], updates=updates, device=gpu, precision="tf32")()
    np.testing.assert_array_equal(w.get_value(), start @ start)
    np.testing.assert_array_equal(v.get_value(), (start.T + 1) @ (start.T @ start - 1))


def test_a_ragged_end_is_not_loaded_as_a_vector(build_for_cuda):
    def loads_bias_as_vector(columns):
        x, w, bias = (sg.tensor(None, shape) for shape in [(9, 8), (8, columns), (columns,)])
        source = build_for_cuda([x, w, bias], x @ w + bias, precision="tf32").source
        return "= vector_at<" in source

    assert loads_bias_as_vector(8) and not loads_bias_as_vector(7)


def test_nan_and_infinity_stay_in_their_rows_and_columns(gpu):
    def formula(np_, a, b):
        return [a @ b]

    a, b = whole(21, 18), whole(18, 11)
    a[20, 17], a[3, 0], b[17, 10] = np.inf, np.nan, -np.inf
    with np.errstate(invalid="ignore"):
        wanted = (a[:, :, None] * b).sum(1)
    np.testing.assert_array_equal(compiled(formula, [a.shape, b.shape], gpu)(a, b)[0], wanted)


def test_operands_are_rounded_and_not_cut_off(gpu):
    a = np.full((16, 64), 1 + 0.9 * 2**-10, "float32")
    [result] = compiled(lambda _, a: [a @ a.T], [a.shape], gpu)(a)
    np.testing.assert_allclose(np.asarray(result), a @ a.T, rtol=2**-11)


@pytest.mark.parametrize(
    ("options", "width", "calls"),
    [
        ({"precision": "tf32"}, 256, 0),
        ({"precision": "tf32"}, 4096, 1),
        ({"precision": "tf32", "kernels": "library"}, 256, 1),
        ({"precision": "full"}, 256, 1),
    ],
)
def test_a_small_layer_is_one_kernel(options, width, calls):
    x, w = sg.tensor("x", (100, width)), sg.shared(np.zeros((width, width), "float32"))
    graph = prepare([x], [sg.tanh(x @ w + 1)], None, None)
    steps = scheduled(graph, Options(**options), Target("cuda", 90)).steps
    assert sum(isinstance(step, OpCall) for step in steps) == calls
    assert calls or len(steps) == 1
