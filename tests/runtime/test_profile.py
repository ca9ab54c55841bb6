import inspect

import numpy as np
import pytest

import symgraph as sg
from symgraph.compiler import module_files


def this_line():
    return inspect.currentframe().f_back.f_lineno


def lines_of(step):
    return {(origin.operation, origin.line) for origin in step.origins}


def test_steps_name_their_operations_and_lines(device, monkeypatch):
    x, values = sg.vector("x"), np.linspace(0, 1, 1000, dtype="float32")
    running, first = sg.cumsum(x), this_line()
    y, second = sg.tanh(sg.exp(running)), this_line()
    built = sg.compile([x], y, device=device)

    # The same graph on other lines comes from the cache.
    monkeypatch.delattr(module_files, "print_module")
    moved, third = sg.tanh(sg.exp(sg.cumsum(x))), this_line()
    cached = sg.compile([x], moved, device=device)

    for f, (a, b) in [(built, (first, second)), (cached, (third, third))]:
        profile = f.profile(x=values)
        op, kernel = profile.steps[-2:]
        assert (op.name, lines_of(op)) == ("Cumsum", {("cumsum", a)})
        assert kernel.name in f.source and lines_of(kernel) == {("exp", b), ("tanh", b)}
        assert op.bytes == kernel.bytes == 2 * values.nbytes
        assert f"{kernel.name}  exp, tanh (test_profile.py:{b})" in str(profile)
        assert f"{profile.seconds * 1e6:.2f} for the whole call" in str(profile)


def test_shared_variables_keep_their_values(device):
    x = sg.matrix("x")
    w, log = sg.shared(np.ones((3, 2), "float32")), sg.shared(np.zeros(0, "float32"), shape=(None,))
    loss = (x @ w).sum()
    updates = {w: w - sg.grad(loss, w), log: sg.concatenate([log, loss[None]])}
    f = sg.compile([x], loss, updates=updates, device=device)
    batch = np.ones((4, 3), "float32")
    assert float(f(batch)) == 24
    f.profile(batch)
    assert (w.get_value() == -3).all() and log.get_value().tolist() == [24]
    assert float(f(batch)) == -72


def test_later_steps_see_the_data_of_one_run(device):
    """Counts that grew with each repetition of the scatter would be out of bounds."""
    i, table = sg.vector("i", "int64"), sg.constant([10, 20, 30])
    counts = sg.zeros(2, "int64").at[i].add(1)
    f = sg.compile([i], [table[counts], sg.arange(counts[1]) * 2], device=device)
    assert f.profile([0, 1, 1]).steps
    assert [result.tolist() for result in f([0, 1, 1])] == [[20, 30], [0, 2]]


def test_a_counter_may_run_out_of_bounds_while_it_is_timed(device):
    position = sg.shared(np.zeros(1, "int64"))
    updates = {position: position + 1}
    f = sg.compile([], sg.constant([10, 20])[position], updates=updates, device=device)
    f.profile()
    assert [f().tolist(), f().tolist()] == [[10], [20]]


def test_bad_arguments_raise_as_in_a_call(device):
    i, steps = sg.tensor("i", (2,), "int32"), sg.shared(0)
    f = sg.compile([i], sg.constant([10, 20])[i], updates={steps: steps + 1}, device=device)
    with pytest.raises(IndexError, match="index 7 is out of bounds"):
        f.profile([0, 7])
    with pytest.raises(ValueError, match="'i'"):
        f.profile([0, 1, 1])
    assert (f([1, 0]).tolist(), steps.get_value()) == ([20, 10], 1)


def test_a_function_without_steps_and_one_in_reference_mode(device):
    x = sg.vector("x")
    assert "in 0 steps" in str(sg.compile([x], [], device=device).profile([1]))
    with pytest.raises(ValueError, match="reference mode"):
        sg.compile([x], x + 1, mode="reference").profile([1])
