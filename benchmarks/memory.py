"""The GPU memory that training takes, in a process for each library.

The driver's figure is for the whole GPU, so nothing else may use it meanwhile. It includes the
process's context and the libraries' code, which an allocator's own figure leaves out.
"""

import ctypes
from collections.abc import Callable
from concurrent.futures import Future, wait
from dataclasses import replace
from functools import cache
from typing import Any

import peers
import workloads
from peers import Runner
from workers import new_worker

STEPS, RAGGED_STEPS = 64, 10_000

_running: tuple[Runner, Callable[[], Any]]  # In a worker


def _start(library: str, name: str) -> None:
    global _running
    workload = workloads.make(name, "cuda")
    # With batches, PyTorch runs eagerly and does not try cuDNN's algorithms and their workspaces.
    workload = replace(workload, batches=workload.batches or [workload.inputs])
    runner = next(peers.runners(library, workload, "cuda"))
    runner.compile()
    _running = runner, runner.start()


def _run(count: int) -> int:
    runner, step = _running
    for _ in range(count):
        results = step()
    runner.wait(results)
    return runner.peak_bytes()


@cache
def _driver() -> ctypes.CDLL:
    driver, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
    driver.cuInit(0)
    driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
    driver.cuCtxSetCurrent(context)
    return driver


def _free_bytes() -> int:
    free, total = ctypes.c_size_t(), ctypes.c_size_t()
    if status := _driver().cuMemGetInfo_v2(ctypes.byref(free), ctypes.byref(total)):
        raise RuntimeError(f"cuMemGetInfo failed with status {status}")
    return free.value


def _least_free_bytes_during(work: Future[Any]) -> int:
    least = _free_bytes()
    while not wait([work], timeout=0.002).done:
        least = min(least, _free_bytes())
    work.result()
    return min(least, _free_bytes())


def peaks(library: str, name: str, *stops: int) -> list[dict[str, int]]:
    """The peaks in bytes, by the driver and by the allocator, after each number of steps."""
    found, free = [], _free_bytes()
    with new_worker() as worker:
        least = _least_free_bytes_during(worker.submit(_start, library, name))
        for done, stop in zip((0, *stops), stops, strict=False):
            steps = worker.submit(_run, stop - done)
            least = min(least, _least_free_bytes_during(steps))
            found.append({"driver": free - least, "allocator": steps.result()})
    return found


def measure(library: str, device: str) -> dict[str, Any]:
    record = {"ocr": peaks(library, "ocr", STEPS)[0]}
    if library == peers.OURS:
        stops = STEPS, RAGGED_STEPS
        for stop, found in zip(stops, peaks(library, "ocr-ragged", *stops), strict=True):
            record[f"ocr-ragged, after {stop:,} steps"] = found
    return record
