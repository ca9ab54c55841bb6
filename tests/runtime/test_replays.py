"""Captured graphs under changing addresses, and the GPU memory behind them."""

import ctypes
import os
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import pytest

import symgraph as sg
from symgraph.runtime.gpu_arguments import gpu_view

pytestmark = pytest.mark.usefixtures("gpu")


@dataclass(frozen=True)
class CheckedCopy(sg.COp):
    declares: bool = True
    keeps_fault: bool = False  # It gets its fault once for each plan.
    clears_first: bool = False  # It uses the stream.
    varies: bool = False  # It launches more kernels after its first step.
    is_captured: bool = True

    files: ClassVar = {"cuda": "checked_copy.c"}

    @property
    def capturable(self):
        return self.is_captured

    def only_launches(self, kernels):
        return self.declares and kernels != "library"

    def infer(self, x):
        return x


def copier(op, **options):
    x = sg.vector("x")
    return sg.compile([x], op(x), device="cuda", **options)


def check_copies(f):
    given = [f.device.send(np.full(100, k, "float32")) for k in range(4)]
    assert [set(result.tolist()) for result in list(map(f, given))] == [{0}, {1}, {2}, {3}]


@pytest.mark.parametrize("kernels", ["auto", "library"])
def test_an_op_that_only_launches_needs_no_copies(kernels):
    f = copier(CheckedCopy(), kernels=kernels)
    check_copies(f)
    assert f.statistics.captures == 1
    assert (f.statistics.arena_bytes == 0) == (kernels == "auto")


def test_an_op_that_launches_differently_is_captured_again():
    f = copier(CheckedCopy(varies=True))
    check_copies(f)
    assert f.statistics.captures == 2


def test_an_untrue_declaration_raises():
    with pytest.raises(RuntimeError, match="declares only_launches, but its step asks for"):
        copier(CheckedCopy(clears_first=True))([1])
    check_copies(copier(CheckedCopy(clears_first=True, declares=False)))


@pytest.mark.parametrize(
    "op",
    [
        CheckedCopy(),
        CheckedCopy(keeps_fault=True),
        CheckedCopy(declares=False),
        CheckedCopy(declares=False, is_captured=False),
    ],
    ids=["patched", "kept", "fixed", "uncaptured"],
)
def test_a_fault_in_an_op_voids_just_the_calls_from_there_on(op):
    x, steps = sg.vector("x"), sg.shared(0)
    f = sg.compile([x], op(x * 2).sum(), updates={steps: steps + 1}, device="cuda")
    results = [f([1, value]) for value in (1, 2, -1, 3)]
    with pytest.raises(ValueError, match="element 1 is negative"):
        sg.synchronize("cuda")
    assert [float(result) for result in results[:2]] == [4, 6]
    for result in results[2:]:
        with pytest.raises(ValueError, match="element 1 is negative"):
            float(result)
    assert steps.get_value() == 2


def test_a_fault_keeps_its_message_when_its_function_is_gone():
    copier(CheckedCopy())([0, 0, -1])
    with pytest.raises(ValueError, match=r"\(3,\): element 2 is negative \(test_replays.py"):
        sg.synchronize("cuda")


def test_a_fault_keeps_its_shapes_when_its_plan_is_dropped():
    f = copier(CheckedCopy())
    f([0, -1])
    for length in range(3, 300):
        f(np.zeros(length, "float32"))
    with pytest.raises(ValueError, match=r"\(2,\): element 1 is negative"):
        sg.synchronize("cuda")
    assert f([1, 2]).tolist() == [1, 2] and f.statistics.plans == 299


def test_an_argument_may_start_at_any_element():
    x = sg.tensor("x", (1024,))
    f = sg.compile([x], x * 2, device="cuda")
    whole = gpu_view(f.device.send(np.arange(1030, dtype="float32")))
    for start in range(5):
        view = replace(whole, address=whole.address + 4 * start, shape=(1024,))
        np.testing.assert_array_equal(f(view), 2 * np.arange(start, start + 1024))


def test_a_c_program_cannot_bind_unaligned_storage():
    w = sg.shared(np.zeros(8, "float32"))
    f = sg.compile([], w * 2, device="cuda")
    folder, path = f.files
    runtime, handle = ctypes.CDLL(path), ctypes.c_void_p()
    storage = gpu_view(f.device.send(np.zeros(16, "float32")))
    assert runtime.sg_open(os.fsencode(folder), None, ctypes.byref(handle)) == 0
    statuses = [runtime.sg_bind(handle, 0, ctypes.c_void_p(storage.address + n)) for n in (0, 4)]
    runtime.sg_close(handle)
    assert statuses == [0, 1]


@pytest.mark.parametrize("length", [5, 20_000, 700_001], ids=["direct", "overlapped", "in chunks"])
def test_queued_calls_get_their_own_host_arguments(length):
    inputs = [sg.vector(None, dtype) for dtype in ("int32", "int8", "int64")]
    f = sg.compile(inputs, [x[:: length // 5].sum() + x[-1] for x in inputs], device="cuda")
    rng = np.random.default_rng(0)
    batches = [[rng.integers(100, size=length, dtype=x.dtype) for x in inputs] for _ in range(6)]
    for batch, results in zip(batches, [f(*batch) for batch in batches], strict=True):
        assert list(map(int, results)) == [x[:: length // 5].sum() + x[-1] for x in batch]


def test_a_growing_arena_keeps_the_captures():
    n = sg.scalar("n", "int64")
    f = sg.compile([n], sg.cumsum(sg.cumsum(sg.ones((n, 4), "int64"), 1), 1).sum(), device="cuda")
    sizes = [70_000, 100_000, 200_000]
    assert [int(f(size)) for size in sizes * 2] == [20 * size for size in sizes * 2]
    assert f.statistics.captures == len(sizes)


def test_results_of_many_sizes_hold_little_memory(run_python):
    program = """
import symgraph as sg
n = sg.scalar("n", "int64")
f = sg.compile([n], sg.ones(n, "float64"), device="cuda")
for _ in range(2):
    for size in range(2**17, 2**19 + 1, 2**14):
        f(size)
    print(f.statistics.device_bytes, f.statistics.peak_device_bytes)
"""
    first, _, second, peak = map(int, run_python("-c", program).split())
    assert 8 * 2**19 <= first <= second <= peak <= 2 * 8 * 2**19
