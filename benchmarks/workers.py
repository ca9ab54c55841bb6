"""Processes that compile workloads side by side, and then time them one at a time."""

import gc
import multiprocessing
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from queue import SimpleQueue
from typing import Any

from measure import Comparison, describe
from peers import OURS

_compiled: dict[str, Comparison] = {}  # In a worker


def new_worker() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def _compile(name: str, device: str, libraries: Sequence[str]) -> None:
    _compiled[name] = Comparison(name, device, libraries)
    gc.collect()
    gc.freeze()  # Else a collection during a round would scan all of the compilers' objects.


def _measure(name: str, profile: bool) -> dict[str, Any]:
    record = _compiled.pop(name).measure(profile)
    if torch := sys.modules.get("torch"):
        torch.cuda.empty_cache()
    return record


def records(
    names: Sequence[str], device: str, libraries: Sequence[str], jobs: int, profile: bool
) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each workload's record, in order. A crash costs only the workloads of its process."""
    if not names:
        return
    workers: list[ProcessPoolExecutor] = [new_worker() for _ in names[:jobs]]
    idle: SimpleQueue[ProcessPoolExecutor] = SimpleQueue()
    for worker in workers:
        idle.put(worker)

    def compile_on_idle_worker(name: str) -> ProcessPoolExecutor:
        worker = idle.get()
        try:
            worker.submit(_compile, name, device, libraries).result()
        except Exception:
            workers.append(worker := new_worker())
            raise
        finally:
            idle.put(worker)
        return worker

    with ThreadPoolExecutor(jobs) as threads, new_worker() as runtime_builder:
        runtime_builder.submit(_compile, "call", device, [OURS])  # Else each worker builds it.
        # The last are the slowest, so they start first.
        homes = {name: threads.submit(compile_on_idle_worker, name) for name in reversed(names)}
    for name in names:
        try:
            yield name, homes[name].result().submit(_measure, name, profile).result()
        except Exception as error:
            yield name, {"columns": {}, "rounds": {}, "failures": {"its process": describe(error)}}
    with ThreadPoolExecutor(jobs) as threads:
        threads.map(ProcessPoolExecutor.shutdown, workers)
