"""Arguments, results and errors of a call."""

import copy
import pickle
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import symgraph as sg

HERE = r" \(test_calls.py:\d+\)$"


@pytest.fixture
def affine(how):
    x, n = sg.tensor("x", ("batch", 3)), sg.tensor("n", ("batch",), "int32")
    return sg.compile([x, n], [x * 2, n + 1], **how)


def test_arguments_of_any_layout_are_read_and_left_alone(affine):
    base = np.arange(24, dtype="float32").reshape(4, 6)
    unaligned = np.frombuffer(b"\0" + base[:, :3].tobytes(), "float32", offset=1).reshape(4, 3)
    forms = [
        base[:, ::2],
        base[::-1, :3],
        np.asfortranarray(base[:, :3]),
        base[:, :3].astype(">f4"),
        np.broadcast_to(base[0, :3], (4, 3)),
        unaligned,
        base[:, :3].astype("float64"),
        base[:, :3].astype("int16"),
        base[:, :3].tolist(),
    ]
    for form in forms:
        before = np.array(form)
        doubled, counts = affine(form, n=range(4))
        assert (doubled.dtype, counts.dtype, doubled.shape) == ("float32", "int32", (4, 3))
        np.testing.assert_array_equal(doubled, before * 2)
        np.testing.assert_array_equal(counts, [1, 2, 3, 4])
        np.testing.assert_array_equal(form, before)
    assert affine(np.zeros((0, 3)), [])[0].shape == (0, 3)


@pytest.mark.parametrize(
    ("x", "n", "error", "message"),
    [
        (
            np.ones((2, 4)),
            [1, 2],
            ValueError,
            "argument 'x': expected shape (batch, 3), got (2, 4)",
        ),
        (np.ones(3), [1], ValueError, "argument 'x': expected shape (batch, 3), got (3,)"),
        (
            np.ones((2, 3)),
            [1],
            ValueError,
            "argument 'n': its shape (1,) has batch = 1, but the shape (2, 3) of "
            "argument 'x' has batch = 2",
        ),
        (np.ones((1, 3)), [1.0], TypeError, "argument 'n': float64 values cannot be used as int32"),
        (np.ones((1, 3)), [2**31], OverflowError, "argument 'n': 2147483648 does not fit in int32"),
        (np.full((1, 3), 2**24 + 1), [1], TypeError, "have no exact float32 form"),
        (
            np.ones((1, 3), complex),
            [1],
            TypeError,
            "argument 'x': dtype complex128 is not supported",
        ),
        (None, [1], TypeError, "argument 'x': dtype object is not supported"),
    ],
)
def test_a_bad_argument_is_named(affine, x, n, error, message):
    with pytest.raises(error, match=re.escape(message) + ".*" + HERE):
        affine(x, n)
    np.testing.assert_array_equal(affine(np.ones((1, 3)), [1])[1], [2])


def test_missing_and_surplus_arguments(affine):
    with pytest.raises(TypeError, match=r"argument 'n' \(int32\[batch\]\) is missing"):
        affine(1)
    with pytest.raises(TypeError, match="takes 2 arguments, but got 3"):
        affine(1, 2, 3)
    with pytest.raises(TypeError, match="no inputs are named 'm'; they are x, n"):
        affine(1, m=2)
    with pytest.raises(TypeError, match="argument 'x' is given twice"):
        affine(1, x=2)


def test_a_mismatch_in_a_call_names_the_operation_and_both_shapes(how):
    a, b = sg.matrix("a"), sg.matrix("b")
    f = sg.compile([a, b], (a @ b).shape[0], **how)
    message = "matmul: (32, 784) and (768, 10): the inner sizes differ"
    with pytest.raises(ValueError, match="^" + re.escape(message) + HERE):
        f(np.ones((32, 784)), np.ones((768, 10)))
    assert int(f(np.ones((5, 2)), np.ones((2, 3)))) == 5


def test_each_result_has_memory_of_its_own(how):
    x, w = sg.vector("x"), sg.shared(np.ones(2, "float32"))
    y = x + 1
    outputs = [x, y, y, y.reshape(1, -1), w, sg.constant([7.0, 7.0]), 3]
    f = sg.compile([x], outputs, updates={w: y}, **how)
    argument = np.array([1, 2], "float32")
    first = f(argument)
    for result in f(argument * 10):
        np.asarray(result)[...] = -1
    argument[:] = 0
    expected = [[1, 2], [2, 3], [2, 3], [[2, 3]], [1, 1], [7, 7], 3]
    assert [np.asarray(result).tolist() for result in first] == expected
    assert w.get_value().tolist() == [11, 21]
    assert np.asarray(f(argument)[5]).tolist() == [7, 7]


def test_threads_each_get_their_own_result(how):
    x, calls = sg.vector("x"), sg.shared(0)
    f = sg.compile([x], (x * 2).sum(), updates={calls: calls + 1}, **how)
    with ThreadPoolExecutor(8) as pool:
        totals = list(pool.map(lambda n: float(f(np.full(n, n))), range(400)))
    assert totals == [2 * n * n for n in range(400)]
    assert calls.get_value() == 400


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
def test_a_copied_function_takes_its_state_along(how, clone):
    x, total = sg.vector("x"), sg.shared(np.float32(1))
    f = sg.compile([x], total, updates={total: total + x.sum()}, **how)
    f([1, 2])
    twin, twin_total = clone((f, total))
    assert [float(twin([10])), float(twin([10])), float(f([0]))] == [4, 14, 4]
    assert (twin_total.get_value(), total.get_value()) == (24, 4)


def test_plans_follow_sizes_and_not_slice_starts(device):
    data, i = sg.shared(np.arange(1000, dtype="float32").reshape(500, 2)), sg.scalar("i", "int32")
    x = sg.matrix("x")
    cost = (x @ np.ones((2, 3), "float32")).sum()
    f = sg.compile([i], cost, givens={x: data[i * 8 : (i + 1) * 8]}, device=device)
    for batch in range(64):
        assert float(f(batch)) == 3 * np.arange(1000)[batch * 16 : (batch + 1) * 16].sum()
    assert f.statistics.plans == 3  # Of 8 rows, of the last 4, and of none.


def test_compile_refuses_what_it_cannot_mean():
    x, w = sg.vector("x"), sg.shared(np.zeros(2, "float32"), name="w")
    with pytest.raises(
        ValueError, match=r"needs <x: float32\[\?\]>, declared at test_calls.py:\d+; add"
    ):
        sg.compile([], x * 2)
    with pytest.raises(TypeError, match="is shared, so it needs no place among the inputs"):
        sg.compile([w], w)
    with pytest.raises(TypeError, match="is not an input"):
        sg.compile([x * 2], x)
    with pytest.raises(ValueError, match="listed twice"):
        sg.compile([x, x], x)
    with pytest.raises(TypeError, match="the inputs must be a list"):
        sg.compile(x, x)
    with pytest.raises(TypeError, match="is not a shared variable"):
        sg.compile([x], [], updates={x: x})
    with pytest.raises(ValueError, match="appears twice in updates"):
        sg.compile([], [], updates=[(w, w), (w, w + 1)])
    for option in ({"mode": "quick"}, {"precision": "half"}, {"device": "gpu"}, {"disable": ["x"]}):
        with pytest.raises(ValueError, match=r"must be one of|a device is|no rule is named"):
            sg.compile([x], x, **option)


def test_names_never_become_code(device):
    x = sg.tensor('*/ "x"\n%s %n', ("a */ \\",))
    f = sg.compile([x], x[2], device=device)
    assert float(f([1, 2, 3])) == 3
    assert "*/ " not in f.source
    with pytest.raises(IndexError, match=r"index: \(1,\): index 2 is out of bounds for axis 0"):
        f([1])


def test_eval_takes_names_and_intermediates():
    x = sg.vector("x")
    h = x + 1
    assert (h * 2).eval({"x": [1]}) == 4
    assert (h * 2).eval({h: [1]}) == 2
    assert (h * 2).eval({x: [1]}, device="cpu") == 4


def test_buffers_can_be_separate_for_a_memory_checker(device, run_python):
    program = """
import sys, numpy as np, symgraph as sg
x = sg.matrix("x")
f = sg.compile([x], (sg.exp(x - 1) @ x).sum(), device=sys.argv[1])
print([float(f(np.ones((n, n)))) for n in (2, 3, 2)], f.statistics.arena_bytes)
"""
    assert run_python("-c", program, device, SYMGRAPH_SEPARATE_BUFFERS=1) == "[8.0, 27.0, 8.0] 0\n"


def test_sizes_that_overflow_raise(device):
    n = sg.scalar("n", "int64")
    for output, total in ((sg.ones((n, n)), 4), (sg.ones((n, n, n, n)).sum(), 16)):
        f = sg.compile([n], output, device=device)
        with pytest.raises(ValueError, match="an array is too big"):
            f(2**31)
        assert np.asarray(f(2)).sum() == total


def test_a_function_works_until_the_process_ends(run_python):
    program = """
import atexit, threading
atexit.register(lambda: print(f([1])))
import symgraph as sg
x = sg.vector("x")
f = sg.compile([x], x + 1)
def call_for_ever():
    while True:
        f([1])
threading.Thread(target=call_for_ever, daemon=True).start()
"""
    assert run_python("-c", program) == "[2.]\n"


def test_misuse_says_what_to_do():
    x, w = sg.vector("x"), sg.shared(np.zeros(3, "float32"), name="w")
    for outputs in ({"x": x}, [x, [x]], None):
        with pytest.raises(TypeError, match="a variable or a flat list"):
            sg.compile([x], outputs)
    with pytest.raises(ValueError, match=r"expected the shape \(3,\), not one of 0 axes" + HERE):
        sg.compile([], [], updates={w: 0})
    with pytest.raises(ValueError, match=r"shape \(2,\) do not fit a selection of shape \(\)"):
        x.at[0].add([1, 2])
    with pytest.raises(TypeError, match=r"np.sum needs values.*use sg.sum"):
        np.sum(x)
    with pytest.raises(TypeError, match="no value yet; compile it"):
        float(x.sum())
    assert (np.ones(1, "float32") - np.square(x)).eval({x: [3]}) == -8


def test_a_bad_index_names_the_shapes_of_its_own_call(how):
    x, rows = sg.matrix("x"), sg.vector("rows", "int32")
    f = sg.compile([x, rows], x[rows], **how)
    for length in (2, 5, 2):
        message = (
            f"index: ({length}, 3) and (1,): index 7 is out of bounds for an axis of size {length}"
        )
        with pytest.raises(IndexError, match="^" + re.escape(message) + HERE):
            np.asarray(f(np.ones((length, 3)), [7]))


def test_a_thread_can_compile_after_the_main_one_has_ended(run_python):
    program = """
import threading
import symgraph as sg
def work():
    threading.main_thread().join()
    x = sg.vector("x")
    print(sg.compile([x], x + 1)([1]))
threading.Thread(target=work).start()
"""
    assert run_python("-c", program) == "[2.]\n"
