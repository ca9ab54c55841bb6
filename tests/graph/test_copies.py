"""Pickling, deep-copying and substituting in graphs."""

import copy
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import symgraph as sg

COPIERS = pytest.mark.parametrize(
    "duplicate", [copy.deepcopy, lambda g: pickle.loads(pickle.dumps(g))]
)


def model():
    """Inputs, a parameter and outputs, with named, unnamed and computed sizes."""
    x, start = sg.tensor("x", ("batch", None)), sg.scalar("start", "int32")
    w = sg.shared(np.array([1, 2], "float32"), "w")
    cost = ((x[start:] @ w) ** 2).sum() / x.shape[0]
    cost.name = "cost"
    return [x, start], w, [cost, sg.grad(cost, w)]


ARGUMENTS = [[9, 9], [2, 1]], 1


@COPIERS
def test_a_copy_computes_the_same_with_state_of_its_own(duplicate):
    original = model()
    inputs, w, outputs = duplicate(original)
    original[1].set_value([0, 0])
    cost, gradient = sg.compile(inputs, outputs, mode="reference")(*ARGUMENTS)
    assert (cost, gradient.tolist(), w.get_value().tolist()) == (8, [8, 4], [1, 2])
    assert sg.pprint(outputs) == sg.pprint(original[2])


@COPIERS
def test_a_copy_keeps_weakness_sizes_and_source_lines(duplicate):
    x, y = sg.vector("x"), sg.vector("y")
    total = x + y
    line = total.origin.line
    x, y, total, scale = duplicate([x, y, total, 1 / x.shape[0]])
    assert (x * scale).dtype == "float32"
    assert total.type.shape == x.type.shape != y.type.shape
    with pytest.raises(ValueError, match=rf"test_copies\.py:{line}\)"):
        total.eval({x: [1], y: [1, 2]})


@COPIERS
def test_a_copied_constant_cannot_be_changed(duplicate):
    assert not duplicate(sg.constant(np.ones(3))).value.flags.writeable


@COPIERS
def test_deep_graphs(duplicate):
    y = x = sg.vector("x", "int64")
    for _ in range(1100):
        y = y + 1
    x, y = duplicate([x, y])
    assert sg.substitute(y, {x: x * 2}).eval({x: [3]}) == 1106


def test_a_pickle_loads_in_another_process():
    script = (
        "import pickle, sys, symgraph as sg;"
        "inputs, w, outputs = pickle.load(sys.stdin.buffer);"
        "assert inputs[0].type.shape[0] == sg.tensor('y', ('batch',)).type.shape[0];"
        f"print(*sg.compile(inputs, outputs, mode='reference')(*{ARGUMENTS}))"
    )
    printed = subprocess.check_output(
        [sys.executable, "-c", script],
        input=pickle.dumps(model()),
        cwd=Path(sg.__file__).parents[1],
    )
    assert printed == b"8.0 [8. 4.]\n"


def test_constants_and_shared_variables_copy_their_value():
    array = np.ones(2)
    total = sg.constant(array) + sg.shared(array)
    array[:] = 7
    assert_array_equal(total.eval(), [2, 2])


def test_replacements_are_made_at_once_and_leave_the_original():
    x, y = sg.scalar("x"), sg.scalar("y")
    difference = x - y
    swapped, doubled = sg.substitute([difference, 2 * x], {x: y, y: x})
    assert [v.eval({x: 5, y: 3}) for v in (swapped, doubled, difference)] == [-2, 6, 2]


def test_substituting_intermediates_arrays_and_sizes():
    x, y = sg.vector("x"), sg.vector("y")
    hidden, count = sg.exp(x), x.shape[0]
    assert_array_equal(sg.substitute(hidden + 1, [(hidden, y)]).eval({y: [1, 2]}), [2, 3])
    assert sg.substitute(x.mean(), {x: [1, 2, 6]}).eval() == 3
    assert sg.substitute(sg.ones(count), {count: 4}).eval().shape == (4,)
    assert_array_equal(sg.substitute(x[::-1], {x: sg.hstack([y, y * 2])}).eval({y: [1]}), [2, 1])


def test_substituting_an_integer_used_as_a_bound():
    x, start, half = sg.vector("x"), sg.scalar("start", "int32"), sg.scalar("half", "int32")
    tail = sg.substitute(x[start:], {start: half * 2})
    assert_array_equal(tail.eval({x: [1, 2, 3], half: 1}), [3])
    assert_array_equal(sg.substitute(x[start:], {start: -2}).eval({x: [1, 2, 3]}), [2, 3])


def test_a_replacement_must_fit():
    x, y = sg.tensor("x", (3,)), sg.vector("y")
    for other in sg.matrix(), sg.vector(dtype="float64"):
        with pytest.raises(TypeError, match="dtype and rank must agree"):
            sg.substitute(x + 1, {x: other})
    with pytest.raises(ValueError, match="expected the shape"):
        sg.substitute(x + 1, {x: np.ones(4)})
    with pytest.raises(ValueError, match="expected the shape"):
        sg.substitute(x + 1, {x: y}).eval({y: [1, 2]})
    with pytest.raises(ValueError, match="appears twice"):
        sg.substitute(x, [(x, y), (x, y)])
