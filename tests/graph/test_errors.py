"""An error names the user's operation, the full shapes and the user's line."""

import re

import numpy as np
import pytest

import symgraph as sg

A, B = sg.tensor("a", (32, 784)), sg.tensor("b", (768, 10))
BOTH = "(32, 784) and (768, 10)"


def place(function):
    return f"(test_errors.py:{function.__code__.co_firstlineno})"


def test_whole_message():
    def build():
        return A @ B

    with pytest.raises(ValueError) as raised:
        build()
    line = build.__code__.co_firstlineno + 1
    assert str(raised.value) == f"matmul: {BOTH}: the inner sizes differ (test_errors.py:{line})"


@pytest.mark.parametrize(
    ("build", "error", "opening"),
    [
        (lambda: A + B, ValueError, f"add: {BOTH}: the shapes differ"),
        (lambda: sg.where(A > 0, B, 0), ValueError, f"where: {BOTH}"),
        (lambda: sg.concatenate([A, B]), ValueError, f"concatenate: {BOTH}"),
        (lambda: sg.stack([A, B]), ValueError, f"stack: {BOTH}"),
        (lambda: sg.dot(A, B), ValueError, f"dot: {BOTH}"),
        (lambda: A.at[:].set(B), ValueError, f"at.set: {BOTH}"),
        (lambda: A @ 2, ValueError, "matmul: (32, 784): a scalar"),
        (lambda: A.sum(2), IndexError, "sum: (32, 784): axis 2 is out of bounds"),
        (lambda: A.var(-3), ValueError, "var: (32, 784): axis -3 is out of bounds"),
        (lambda: A.sum((0, -2)), ValueError, "sum: (32, 784): an axis is repeated"),
        (lambda: A[:0].max(), ValueError, "max: (0, 784): axis 0 is empty"),
        (lambda: A.reshape(5, -1), ValueError, "reshape: (32, 784): the elements do not fill"),
        (lambda: A.reshape(-1, -1), ValueError, "reshape: (32, 784): only one size"),
        (lambda: A.squeeze(0), ValueError, "squeeze: (32, 784): axis 0 must have size 1"),
        (lambda: A.transpose(0), ValueError, "transpose: (32, 784)"),
        (lambda: sg.broadcast_to(A, (784,)), ValueError, "broadcast_to: (32, 784)"),
        (lambda: sg.pad(A, -1), ValueError, "pad: (32, 784): a width is negative"),
        (lambda: sg.pad(A, 1, "mean"), ValueError, "pad: (32, 784): mode 'mean'"),
        (lambda: sg.zeros((2, -1)), ValueError, "zeros: a size is negative"),
        (lambda: A & A, TypeError, "bitwise_and: (32, 784) and (32, 784): it takes integers"),
        (lambda: A.argmax(0) ** -1, ValueError, "power: (784,): an integer cannot be raised"),
        (lambda: A[32], IndexError, "index: (32, 784): index 32 is out of bounds"),
    ],
)
def test_errors_while_building(build, error, opening):
    with pytest.raises(error) as raised:
        build()
    assert str(raised.value).startswith(opening)
    assert str(raised.value).endswith(place(build))


def test_errors_in_a_call_show_actual_shapes_and_the_line_that_built_the_op(how):
    a, b, c = sg.tensor("a", (None, None, None)), sg.matrix("b"), sg.vector("c")
    product = a @ b
    total = product + c
    function = sg.compile([a, b, c], total.max(0), **how)

    def message(*shapes):
        with pytest.raises(ValueError) as raised:
            function(*map(np.ones, shapes))
        return str(raised.value)

    assert message((2, 3, 4), (5, 6), 6) == (
        "matmul: (2, 3, 4) and (5, 6): the inner sizes differ "
        f"(test_errors.py:{product.origin.line})"
    )
    opening, ending = re.escape("add: (2, 3, 6) and (1,): "), rf":{total.origin.line}\)"
    assert re.fullmatch(f"{opening}.*{ending}", message((2, 3, 4), (4, 6), 1))
    assert message((0, 3, 4), (4, 6), 6).startswith("max: (0, 3, 6): axis 0 is empty")


@pytest.mark.parametrize(
    ("misuse", "advice"),
    [
        (lambda: bool(A.sum() > 0), "cond or where"),
        (lambda: np.asarray(A), "no value yet"),
        (lambda: A.__setitem__(0, 1), r"x\.at\[key\]\.set"),
        (lambda: len(sg.vector()), r"x\.shape\[0\]"),
        (lambda: sg.tensor((2, 3), "x"), "first argument is the name"),
    ],
)
def test_using_a_variable_as_an_array(misuse, advice):
    with pytest.raises(TypeError, match=advice):
        misuse()
