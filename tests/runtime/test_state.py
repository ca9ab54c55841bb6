"""Shared variables: updates happen together or not at all."""

import pickle

import numpy as np
import pytest

import symgraph as sg


def test_updates_that_read_each_other_see_the_old_values(how):
    start = np.arange(9, dtype="float32").reshape(3, 3)
    a, b, c, d, e = (sg.shared(start + n) for n in range(5))
    both = a * b
    updates = {a: a.T + b, b: a - b, c: c[::-1], d: both, e: both}
    f = sg.compile([], [a, both], updates=updates, **how)
    values = [start + n for n in range(5)]
    for _ in range(3):
        old_a, old_b, old_c, _, _ = values
        np.testing.assert_array_equal(f(), [old_a, old_a * old_b])
        values = [old_a.T + old_b, old_a - old_b, old_c[::-1], old_a * old_b, old_a * old_b]
        np.testing.assert_array_equal([v.get_value() for v in (a, b, c, d, e)], values)


def test_a_failed_call_changes_nothing(how):
    x, labels = sg.matrix("x"), sg.vector("labels", "int32")
    w, steps = sg.shared(np.ones((2, 3), "float32")), sg.shared(0)
    loss = sg.nn.cross_entropy(x @ w, labels)
    updates = {**sg.optim.adam(loss, [w], 0.1), steps: steps + 1}
    f = sg.compile([x, labels], loss, updates=updates, **how)
    message = r"^cross_entropy: .*label 3 is out of range for 3 classes \(test_state.py:\d+\)"
    with pytest.raises(IndexError, match=message):
        float(f([[1, 2], [3, 4]], [0, 3]))
    with pytest.raises(ValueError, match="one label for each sample"):
        f([[1, 2], [3, 4]], [0])
    assert not any(v.get_value().any() for v in updates if v is not w)
    assert (w.get_value() == 1).all()

    assert float(f([[1, 2]], [0])) == pytest.approx(np.log(3))
    np.testing.assert_allclose(w.get_value(), [[1.1, 0.9, 0.9]] * 2, rtol=1e-5)


def test_an_update_must_keep_the_dtype_and_shape(how):
    w, x = sg.shared(np.zeros(2, "float32"), name="w"), sg.vector("x")
    promoted = w * np.float64(2)
    with pytest.raises(
        TypeError, match=rf"become float64 in multiply at test_state.py:{promoted.origin.line};"
    ):
        sg.compile([], [], updates={w: sg.exp(promoted) + 1}, **how)
    with pytest.raises(ValueError, match=r"update of w: \(3,\): expected the shape \(2,\)"):
        sg.compile([], [], updates={w: sg.zeros(3, "float32")}, **how)
    f = sg.compile([x], [], updates={w: x}, **how)
    with pytest.raises(ValueError, match=r"update of w: \(3,\): expected the shape \(2,\)"):
        f([1, 2, 3])
    assert f([1, 2]) == []
    assert w.get_value().tolist() == [1, 2]


def test_values_are_copied_in_and_out_and_checked(how):
    source = np.ones(2, "float32")
    w = sg.shared(source)
    f = sg.compile([], w @ w, **how)
    source[:] = w.get_value()[:] = 9
    assert float(f()) == 2
    w.set_value(source)
    source[:] = 0
    assert float(f()) == 162
    with pytest.raises(ValueError, match=r"set_value: .*expected shape \(2,\), got \(3,\)"):
        w.set_value([1, 2, 3])
    with pytest.raises(TypeError, match="float64 values cannot be used as int64"):
        sg.shared(0).set_value(0.5)


def test_a_shared_variable_of_open_shape_grows(how):
    history, x = sg.shared(np.zeros((0, 2), "float32"), shape=(None, 2)), sg.tensor("x", (None, 2))
    pick = sg.scalar("pick", "int64")
    grown = sg.concatenate([history, x])
    f = sg.compile([x, pick], grown[pick], updates={history: grown}, **how)
    assert np.asarray(f([[1, 2]], 0)).tolist() == [1, 2]
    with pytest.raises(IndexError, match="index 5 is out of bounds for an axis of size 2"):
        f([[3, 4]], 5)
    assert np.asarray(f([[5, 6], [7, 8]], -1)).tolist() == [7, 8]
    assert history.get_value().tolist() == [[1, 2], [5, 6], [7, 8]]
    history.set_value([[0, 1]])
    assert np.asarray(f([[5, 6]], 0)).tolist() == [0, 1]


def test_sizes_that_depend_on_data(how):
    x, lengths, cursor = sg.vector("x"), sg.vector("lengths", "int32"), sg.shared(0)
    head = x[: lengths.max()] * 2
    nested = head[cursor : (head > 2).sum()]
    outputs = [x + 1, head, sg.grad(sg.square(nested).sum(), x), nested.shape[0]]
    f = sg.compile([x, lengths], outputs, updates={cursor: cursor + 1}, **how)
    for start, longest in enumerate([3, 5, 0, 5]):
        a = np.arange(1, 7, dtype="float32")
        expected = np.zeros(6)
        chosen = slice(start, max(longest - 1, 0))
        expected[chosen] = 8 * a[chosen]
        wanted = [a + 1, a[:longest] * 2, expected, len(a[chosen])]
        for result, value in zip(f(a, [0, longest]), wanted, strict=True):
            np.testing.assert_array_equal(result, value)


def test_one_copy_moves_between_functions_and_devices(device):
    w = sg.shared(np.eye(2, dtype="float32"))
    double = sg.compile([], [], updates={w: w @ w + w}, device=device)
    add = sg.compile([], [], updates={w: w + np.eye(2, dtype="float32")})
    halve = sg.compile([], [], updates={w: w / 2}, mode="reference")
    for function in (double, add, double, halve, double):
        function()
    assert w.get_value().tolist() == [[42, 0], [0, 42]]
    assert isinstance(pickle.loads(pickle.dumps(w)).storage, np.ndarray)


def test_updates_made_of_several_pieces(how):
    a, b, c = (sg.shared(np.array([1.0, 2, 3, 4])) for _ in range(3))
    x = sg.tensor("x", (2,), "float64")
    updates = {
        a: sg.concatenate([a[:2] * 2, a[:2] + x]),
        b: sg.concatenate([b[2:], b[2:] + x]),
        c: sg.concatenate([x, x * 2]),
    }
    sg.compile([x], [], updates=updates, **how)([10, 20])
    expected = [[2, 4, 11, 22], [3, 4, 13, 24], [10, 20, 20, 40]]
    assert [variable.get_value().tolist() for variable in (a, b, c)] == expected


def test_a_signals_handler_can_save_variables_during_a_call(run_python):
    program = """
import signal, sys
import numpy as np
import symgraph as sg
w, n = sg.shared(0), sg.tensor("n", (), "int64")
step = sg.compile([n], [], updates={w: w + sg.while_loop(lambda i: i < n, lambda i: i + 1, 0)})

def save(*_):
    print(w.get_value())
    try:
        w.set_value(-1)
    except RuntimeError as error:
        print("get_value" in str(error))
    sys.exit()

signal.signal(signal.SIGVTALRM, save)
signal.alarm(300)  # It ends a deadlock.
for endless in (2**62, np.array(2**62, ">i8")):  # Native, then through Python.
    step(3)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.1)
    try:
        step(endless)
    except SystemExit:
        print(w.get_value())
"""
    assert run_python("-c", program).split() == ["3", "True", "3", "6", "True", "6"]
