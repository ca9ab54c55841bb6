"""The CPU's pool of threads, the GIL, and the memory of large results."""

import os
import resource
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import symgraph as sg

PROGRAM = """
import glob, os, time, zlib
import numpy as np, symgraph as sg

def workers():
    tasks = glob.glob("/proc/self/task/*")
    return [task for task in tasks if open(task + "/comm").read() == "symgraph\\n"]

def checksum():
    return zlib.crc32(b"".join(result.tobytes() for result in f(values)))

x = sg.matrix("x")
f = sg.compile([x], [sg.sin(x).sum(), x.std(0), sg.nn.softmax(x), x.T @ x, x.cumsum(1)])
values = np.random.default_rng(0).standard_normal((1500, 333), "float32")
"""


def test_the_number_of_threads_is_as_asked_and_changes_no_bit(run_python):
    program = PROGRAM + "print(checksum(), len(workers()) + 1)"
    lines = [run_python("-c", program, OMP_NUM_THREADS=count).split() for count in (1, 2, "5,2")]
    assert [count for _, count in lines] == ["1", "2", "5"]
    assert len({checksum for checksum, _ in lines}) == 1


def test_without_a_setting_there_is_a_thread_for_each_allowed_processor(run_python):
    for allowed in (sorted(os.sched_getaffinity(0))[:count] for count in (1, 2)):
        program = f"import os; os.sched_setaffinity(0, {allowed}){PROGRAM}checksum()\n"
        found = run_python("-c", program + "print(len(workers()) + 1)", OMP_NUM_THREADS="")
        assert int(found) == len(allowed)


def test_workers_are_not_held_to_the_processor_of_the_thread_that_starts_them(run_python):
    program = """
import threading
allowed = os.sched_getaffinity(0)
thread = threading.Thread(target=lambda: (os.sched_setaffinity(0, [min(allowed)]), checksum()))
thread.start()
thread.join()
print([os.sched_getaffinity(int(os.path.basename(task))) == allowed for task in workers()])
"""
    assert run_python("-c", PROGRAM + program, OMP_NUM_THREADS=2) == "[True]\n"


def test_tallies_fit_a_small_stack(run_python):
    program = """
import threading, numpy as np, symgraph as sg
x = sg.tensor("x", (None, 8192))
centred = x - x.max(1, keepdims=True) + 1
f = sg.compile([x], [(centred * n).sum(0) for n in range(2, 8)])
threading.stack_size(256 << 10)
threading.Thread(target=lambda: print(f(np.ones((99, 8192), "float32"))[0][-1])).start()
"""
    assert run_python("-c", program) == "198.0\n"


def test_small_work_starts_no_thread_and_idle_threads_sleep(run_python):
    program = """
f(values[:4, :4])
assert not workers()
checksum()
for _ in range(1000):
    if all(open(task + "/stat").read().split()[2] == "S" for task in workers()):
        print("asleep", len(workers()))
        break
    time.sleep(0.01)
"""
    assert run_python("-c", PROGRAM + program, OMP_NUM_THREADS=3) == "asleep 2\n"


def test_a_forked_child_starts_threads_of_its_own(run_python):
    program = """
before = checksum()
if (child := os.fork()) == 0:
    os._exit(checksum() != before or len(workers()) != 1)
print(os.waitpid(child, 0)[1], checksum() == before)
"""
    assert run_python("-c", PROGRAM + program, OMP_NUM_THREADS=2) == "0 True\n"


def test_functions_on_several_threads_share_the_pool():
    x, values = sg.matrix("x"), np.arange(600 * 500, dtype="float32").reshape(600, 500) % 7

    def is_right(f):
        return all((f(values + n) == values.sum(1) + 500 * n).all() for n in range(300))

    with ThreadPoolExecutor(3) as threads:
        assert all(threads.map(is_right, [sg.compile([x], x.sum(1)) for _ in range(3)]))


@pytest.mark.parametrize(
    ("shape", "keeps_the_gil"), [((3, 4), True), ((1000, 1000), False), ((10**6, 0), False)]
)
def test_only_a_long_call_releases_the_gil(shape, keeps_the_gil):
    x, values = sg.matrix("x"), np.ones(shape, "float32")
    f = sg.compile([x], sg.exp(x).sum(1))
    f(values)
    gate, interval, has_run = threading.Lock(), sys.getswitchinterval(), []
    other = threading.Thread(target=lambda: has_run.append(gate.acquire()))
    sys.setswitchinterval(1000)  # The other thread gets the GIL only if this one lets go.
    try:
        with gate:
            other.start()
        for _ in range(20_000):
            if not has_run:
                f(values)
        assert (not has_run) == keeps_the_gil
    finally:
        sys.setswitchinterval(interval)
        other.join()


def test_a_large_result_reuses_the_pages_of_a_dropped_one():
    x, values = sg.vector("x"), np.ones(1 << 24, "float32")
    f = sg.compile([x], x + 1)
    kept = f(values)
    f(values * 2)
    faults = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    for _ in range(20):
        f(values)
    assert resource.getrusage(resource.RUSAGE_SELF).ru_minflt - faults < 32 * 20 / 2
    assert (f(values * 5) == 6).all() and (kept == 2).all()


def test_closing_a_function_gives_idle_memory_back():
    def resident_bytes():
        with open("/proc/self/statm") as fields:
            return int(fields.read().split()[1]) * resource.getpagesize()

    x, values = sg.vector("x"), np.ones(1 << 24, "float32")
    f = sg.compile([x], x + 1)
    f(values)
    before = resident_bytes()
    del f
    assert before - resident_bytes() > 0.9 * values.nbytes
