"""Weak values: numbers, sizes, and floats computed only from those and from booleans."""

import numpy as np
import pytest

import symgraph as sg

X = sg.vector("x", "float32")
NAMES = {
    **vars(sg),
    "np": np,
    "x": X,
    "n": X.shape[0],
    "half": sg.vector("half", "float16"),
    "small": sg.vector("small", "int8"),
    "count": sg.scalar("count", "int64"),
}


@pytest.mark.parametrize(
    ("expression", "dtype"),
    [
        ("x.sum() / n", "float32"),
        ("x * where(x > 0, 1.0, 0.0)", "float32"),
        ("x / sqrt(n)", "float32"),
        ("x * (1 / (n - 1)) ** 0.5", "float32"),
        ("x * 2**n", "float32"),
        ("x * (x > 0).mean()", "float32"),
        ("x * ((x > 0) * 0.5)", "float32"),
        ("x * constant(2.0)", "float32"),
        ("half * 0.1 / n", "float16"),
        ("small + n", "int8"),
        ("small + 1", "int8"),
        ("small + 1.0", "float64"),
        ("(x > 0) + 1", "int64"),
        ("x * np.float64(2)", "float64"),
        ("x * np.array(2.0)", "float64"),
        ("x * constant(2.0, 'float64')", "float64"),
        ("x * n.astype('int64')", "float64"),
        ("x * (x > 0).astype('float64')", "float64"),
        ("x * (x > 0).sum()", "float64"),
        ("x * count", "float64"),
        ("x * (count * 1.0)", "float64"),
        ("x * arange(n)", "float64"),
        ("x * ones(n)", "float64"),
    ],
)
def test_dtype(expression, dtype):
    assert eval(expression, NAMES).dtype == dtype


def test_a_weak_integer_must_fit():
    small = NAMES["small"]
    with pytest.raises(OverflowError, match="does not fit in int8"):
        small + 128
    total = small + small.shape[0]
    assert total.eval({small: [-1] * 127})[0] == 126
    with pytest.raises(OverflowError, match="does not fit in int8"):
        total.eval({small: [0] * 128})


def test_a_weak_float_keeps_double_precision_until_it_is_used():
    x = sg.vector("x", "float64")
    assert (x * (0.1 / x.shape[0])).eval({x: [1, 1, 1]})[0] == 0.1 / 3


def test_an_update_of_another_dtype_names_the_promotion():
    w = sg.shared(np.zeros(3, "float32"), "w")
    step = w * np.float64(0.1)
    message = rf"float64 in multiply at test_promotion\.py:{step.origin.line};"
    with pytest.raises(TypeError, match=message):
        sg.compile([], [], updates={w: w - sg.tanh(step)}, mode="reference")


@pytest.mark.parametrize("dtype", ["complex64", "object", "U3"])
def test_unsupported_dtypes(dtype):
    with pytest.raises(TypeError, match="not supported"):
        sg.vector("x", dtype)
