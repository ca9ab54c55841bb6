"""Calls whose arguments need no conversion mean the same with the extension and without it."""

import gc
import inspect
import multiprocessing
import pickle
import sys
import sysconfig
import threading
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import symgraph as sg
from symgraph.runtime import shortcut
from symgraph.runtime.caller import Caller
from symgraph.runtime.executable import Executable
from symgraph.runtime.state import State

HERE = r" \(test_shortcut.py:\d+\)$"


@pytest.fixture
def extension():
    if not Path(sysconfig.get_path("include"), "Python.h").is_file():
        pytest.skip("Python's headers are missing")
    return shortcut.extension()


@pytest.fixture(params=["native", "python"])
def path(request, monkeypatch):
    """Which way calls take. If native, a call that falls back to Python fails."""
    if request.param == "native":
        request.getfixturevalue("extension")
        monkeypatch.setattr(Executable, "run", lambda *_: pytest.fail("it went through Python"))
    else:
        monkeypatch.setattr(shortcut, "extension", lambda: None)


@pytest.fixture
def send(device):
    return lambda values, dtype="float32": sg.Device(device).send(np.array(values, dtype))


def multiply_add(device):
    x, y = sg.tensor("x", ("n",)), sg.tensor("y", ("n",))
    return sg.compile([x, y], x * y + 1, device=device)


def test_results_follow_changing_shapes_and_are_never_overwritten(path, device, send):
    f = multiply_add(device)
    sizes = [3, 1000, 0, 3, 1, 3] * 4
    results = [f(send(np.arange(n)), np.full(n, k, "float32")) for k, n in enumerate(sizes)]
    del f, results[::2]
    multiply_add(device)(send([7, 7, 7]), send([7, 7, 7]))
    for (k, n), result in zip(list(enumerate(sizes))[1::2], results, strict=True):
        assert (result.shape, result.dtype) == ((n,), "float32")
        np.testing.assert_array_equal(result, np.arange(n) * k + 1)


def test_lists_of_results_and_arguments_by_name(path, device, send):
    x, n = sg.matrix("x", "int8"), sg.scalar("n", "float64")
    f = sg.compile([x, n], [x.T, n * 2, x[0] > 1], device=device)
    values = send([[1, 2, 3]], "int8"), send(4, "float64")
    for results in (f(*values), f(n=values[1], x=values[0]), f(*values, **{})):
        assert [r.tolist() for r in results] == [[[1], [2], [3]], 8, [False, True, True]]
        assert [r.dtype for r in results] == ["int8", "float64", "bool"]
    assert sg.compile([], [], device=device)() == []
    with pytest.raises(TypeError, match="argument 'x' is given twice"):
        f(*values, x=values[0])
    assert list(inspect.signature(f).parameters) == ["args", "kwargs"]


def test_errors_name_the_argument_and_the_line(path, device, send):
    f = multiply_add(device)
    with pytest.raises(ValueError, match=r"^argument 'y': its shape \(1,\) has n = 1.*" + HERE):
        f(send([1, 2]), send([1]))
    with pytest.raises(ValueError, match=r"^argument 'x': expected shape .*got \(1, 1\)" + HERE):
        f(send([[1]]), send([1]))
    assert f(send([2]), send([3])).tolist() == [7]


def test_a_failed_call_changes_no_state(path, device, send):
    i, table = sg.vector("i", "int32"), sg.shared(np.array([10, 20]))
    f = sg.compile([i], table[i], updates={table: table + 1}, device=device)
    with pytest.raises(IndexError, match="index 2 is out of bounds.*" + HERE):
        np.asarray(f(send([2], "int32")))
    assert f(send([1], "int32")).tolist() == [20]
    assert table.get_value().tolist() == [11, 21]


def test_calls_leave_no_references_or_memory_behind(path, device, send):
    f, good, bad = multiply_add(device), send([1, 2]), np.ones(3, "float32")

    def call_often():
        for _ in range(500):
            f(good, f(good, good))
            with pytest.raises(ValueError, match="has n = 3"):
                f(good, bad)
        gc.collect()
        counts = [sys.getrefcount(item) for item in (good, bad, bad.dtype, f.device, type(good))]
        return counts, tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        (counts, used), (later_counts, later_used) = call_often(), call_often()
    finally:
        tracemalloc.stop()
    assert later_counts == counts
    assert later_used - used < 500 * 16  # Less than the smallest object for each call.


def test_the_memory_of_a_dropped_result_is_used_again(path, gpu):
    f, x = multiply_add(gpu), sg.Device(gpu).send(np.ones(5, "float32"))
    assert len({f(x, x)._address for _ in range(20)}) == 1


def test_memory_that_was_lent_is_used_again_only_after_the_borrower(path, gpu, monkeypatch):
    f, x = multiply_add(gpu), sg.Device(gpu).send(np.ones(5, "float32"))
    result, borrower, waits = f(x, x), sg.Stream(gpu), []
    address = result._address
    result._lend(borrower)
    capsule = result.__dlpack__(stream=borrower.handle)
    monkeypatch.setattr(
        sg.Stream, "wait_for", lambda _, other: waits.append((other, f(x, x)._address == address))
    )
    del result
    assert not waits and f(x, x)._address != address
    del capsule
    assert waits == [(borrower, False)]
    assert f(x, x)._address == address


def test_a_result_on_the_host_is_an_ordinary_array(path):
    x = np.array([1, 2, 3], "float32")
    view = multiply_add("cpu")(x, x)[1:]
    gc.collect()
    view.base.flags.writeable = False
    view.base.flags.writeable = True
    view += 1
    assert pickle.loads(pickle.dumps(view)).tolist() == [6, 11]


def test_a_dropped_function_is_closed_at_once_or_with_its_cycle(path, device):
    f = multiply_add(device)
    engine = weakref.ref(f._engine)
    del f
    assert engine() is None
    f = multiply_add(device)
    engine, f.inputs[0].user = weakref.ref(f._engine), f
    del f
    gc.collect()
    assert engine() is None


def test_threads_share_a_function(path, device, send):
    f = multiply_add(device)
    with ThreadPoolExecutor(8) as pool:
        results = pool.map(lambda n: f(send([n] * n), send([2] * n)).tolist(), range(300))
    assert list(results) == [[2 * n + 1] * n for n in range(300)]


def test_other_threads_run_during_a_call(path):
    x = sg.vector("x")
    f, values = sg.compile([x], sg.exp(x)), np.zeros(1 << 20, "float32")
    gate, seen = threading.Lock(), []
    gate.acquire()
    waiter = threading.Thread(target=lambda: seen.append(gate.acquire()))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # Now threads switch only where one gives way.
    try:
        waiter.start()
        gate.release()
        assert any(f(values) is not None and seen for _ in range(5000))
    finally:
        sys.setswitchinterval(interval)
        waiter.join()


def test_readers_never_see_half_an_update(path, device):
    a, b = (sg.shared(np.zeros(20_000, "float32")) for _ in range(2))
    write = sg.compile([], [], updates={a: a + 1, b: b - 1}, device=device)
    readers = [sg.compile([], abs(a + b).max(), device=device) for _ in range(2)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda f: f(), [write, *readers, write] * 200))
    assert {float(result) for result in results if not isinstance(result, list)} == {0}
    assert set(a.get_value()) == {400}


def test_readers_share_the_state_and_a_writer_waits_for_them():
    state, both_inside, may_leave, order = State(), threading.Barrier(3), threading.Event(), []

    def read():
        with state.reading():
            both_inside.wait(60)
            may_leave.wait(60)
            order.append("reader")
            state.grant(permit, writes=False)

    def write():
        with state.writing():
            order.append(list(permit))

    permit = []
    with ThreadPoolExecutor(3) as pool:
        for _ in range(2):
            pool.submit(read)
        both_inside.wait(60)
        with pytest.raises(TimeoutError):
            pool.submit(write).result(0.05)
        may_leave.set()
    assert order == ["reader", "reader", []]


def test_a_step_goes_native_until_another_needs_its_variables(extension, device, monkeypatch):
    w = sg.shared(0)
    step = sg.compile([], [], updates={w: w + 1}, device=device)
    first, second = (sg.compile([], w + k, device=device) for k in (1, 2))
    through_python, run = [], Caller._run_with_state
    monkeypatch.setattr(
        Caller, "_run_with_state", lambda *given: through_python.append(1) or run(*given)
    )

    def detours(*functions):
        through_python.clear()
        for function in functions:
            function()
        return len(through_python)

    assert detours(step, step, step) == 1
    assert w.get_value() == 3
    assert detours(step, step) == 1
    detours(first, second, first)
    assert detours(first, second, w.get_value, first) == 0
    w.set_value(10)
    assert (detours(first, first, step), int(second())) == (2, 13)


def test_a_thread_that_keeps_training_lets_others_in(path, device):
    w = sg.shared(np.zeros(100_000, "float32"))
    step, stop = sg.compile([], [], updates={w: w + 1}, device=device), threading.Event()

    def train():
        while not stop.is_set():
            step()

    with ThreadPoolExecutor(1) as pool:
        training = pool.submit(train)
        try:
            while not training.done() and (seen := w.get_value())[0] < 300:
                assert seen.min() == seen.max()
        finally:
            stop.set()
    training.result()


def test_python_numbers_are_cast_as_numpy_does(path, device):
    dtypes = ["float32", "float64", "int32", "int64"]
    inputs = [sg.scalar(dtype, dtype) for dtype in dtypes]
    f = sg.compile(inputs, inputs, device=device)
    for numbers in [(0.1, 0.1, -(2**31), -(2**63)), (1e300, -np.inf, 2**31 - 1, 2**63 - 1)]:
        with np.errstate(over="ignore"):
            expected = [np.array(n).astype(dtype) for n, dtype in zip(numbers, dtypes, strict=True)]
        assert [result.item() for result in f(*numbers)] == [value.item() for value in expected]
    with pytest.raises(ValueError, match=r"argument 'x': expected shape \(n,\), got \(\)"):
        multiply_add(device)(1.0, 2.0)


def test_python_numbers_that_do_not_fit_raise(device):
    small, large = sg.scalar("small", "int32"), sg.scalar("large", "int64")
    f = sg.compile([small, large], small + large, device=device)
    for numbers in [(2**31, 0), (0, 2**63)]:
        with pytest.raises(OverflowError, match="does not fit"):
            f(*numbers)
    with pytest.raises(TypeError, match="float64 values cannot be used as int32"):
        f(1.0, 0)


def test_values_that_are_set_or_moved_between_calls_are_seen(path, device, send):
    x, w = sg.vector("x"), sg.shared(np.ones(2, "float32"))
    step = sg.compile([x], w.sum(), updates={w: w + x}, device=device)
    look = sg.compile([x], w * x, device=device)
    ones = send([1, 1])
    assert (float(step(ones)), look(ones).tolist()) == (2, [2, 2])
    w.set_value([5, 6])
    assert (float(step(ones)), look(ones).tolist()) == (11, [6, 7])
    sg.compile([], [], updates={w: w * 2}, mode="reference")()  # This gives it new storage.
    assert (look(ones).tolist(), float(step(ones))) == ([12, 14], 26)


def test_copies_of_functions_and_arrays_work(path, device, send):
    f = multiply_add(device)
    twin, result = pickle.loads(pickle.dumps((f, f(send([2]), send([3])))))
    del f
    assert twin(result, send([2])).tolist() == [15]


def test_arrays_that_are_not_ready_are_converted(device, send):
    f, base = multiply_add(device), np.arange(4, dtype="float32")
    unaligned = np.frombuffer(b"\0" + base.tobytes(), "float32", offset=1)
    masked = np.ma.masked_array(base)
    for x in (base[::-1].copy()[::-1], base.astype(">f4"), unaligned, masked, send(base, "int16")):
        assert f(x, base).tolist() == [1, 2, 5, 10]


def test_a_size_on_the_gpu_is_read_back(gpu):
    n = sg.scalar("n", "int64")
    f = sg.compile([n], sg.arange(n), device=gpu)
    assert f(f.device.send(np.array(3))).tolist() == [0, 1, 2]


def test_a_result_of_a_failed_call_is_refused(gpu):
    i = sg.vector("i", "int32")
    f = sg.compile([i], sg.constant([1, 0], "int32")[i], device=gpu)
    good, bad = f(np.array([0], "int32")), f(np.array([2], "int32"))
    with pytest.raises(IndexError, match="index 2"):
        sg.synchronize(gpu)
    with pytest.raises(IndexError, match="index 2"):
        f(bad)
    assert f(good).tolist() == [0]


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_cannot_reach_the_gpu(gpu):
    f, x = multiply_add(gpu), sg.Device(gpu).send(np.ones(1, "float32"))

    def child():
        with pytest.raises(RuntimeError, match="forked after its parent used it"):
            f(x, x)

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join()
    assert process.exitcode == 0


@pytest.fixture
def stale_build(monkeypatch):
    monkeypatch.setitem(sys.modules, "symgraph.runtime._shortcut", SimpleNamespace(CHECKSUM=-1))


def test_a_stale_build_is_passed_over(extension, stale_build):
    assert shortcut.extension.__wrapped__().CHECKSUM == extension.CHECKSUM


def test_missing_or_broken_headers_leave_the_python_path(stale_build, monkeypatch, tmp_path):
    monkeypatch.setattr(sysconfig, "get_path", lambda name: tmp_path)
    assert shortcut.extension.__wrapped__() is None
    (tmp_path / "Python.h").write_text("#include <pyconfig_is_missing.h>\n")
    with pytest.warns(UserWarning, match="(?s)microseconds longer.*pyconfig_is_missing"):
        assert shortcut.extension.__wrapped__() is None
