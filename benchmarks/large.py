"""The large networks: the start, the losses, the memory and the time of a step, all from one run.

Compiling them is too slow to do twice. So each way to run one gets a new process with empty caches,
which trains it and then stays to be timed. The processes compile side by side, and take turns on
the device, since they choose kernels by timing them.
"""

import fcntl
import gc
import os
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import learning
import numpy as np
import peers
import startup
from measure import ROUNDS, describe, seconds_per_step, summary
from peers import OURS, REFERENCE, Runner
from workers import new_worker
from workloads import Workload

STEPS_PER_ROUND = 8
# For each library, its processes and the columns that each of them runs.
PROCESSES = {
    OURS: [[OURS]],
    "torch": [["torch compiled", "torch captured"], ["torch eager", REFERENCE]],
}

_steps: dict[tuple[str, str], tuple[Runner, Callable[[], Any]]] = {}  # In a worker


class Turns:
    """A lock on the device, which a process loses if it dies. It counts the seconds of waiting."""

    def __init__(self, path: Path) -> None:
        self._file = os.open(path, os.O_CREAT | os.O_RDWR)
        self.waited = 0.0

    def take(self) -> None:
        start = time.time()
        fcntl.flock(self._file, fcntl.LOCK_EX)
        self.waited += time.time() - start

    def give(self) -> None:
        fcntl.flock(self._file, fcntl.LOCK_UN)

    @contextmanager
    def turn(self) -> Iterator[None]:
        self.take()
        try:
            yield
        finally:
            self.give()


@dataclass
class Process:
    """What one worker is to run."""

    name: str
    make: Callable[[], Workload]
    device: str
    library: str
    columns: Sequence[str]
    folder: Path
    begun: float = field(default_factory=time.time)

    def train(self) -> dict[str, Any]:
        """In the worker: for each column, what its training showed, or why it failed."""
        os.environ.update(startup.settings(tempfile.mkdtemp(dir=self.folder)))
        workload, turns, runs = self.make(), Turns(self.folder / "turns"), {}
        runners = {r.column: r for r in peers.runners(self.library, workload, self.device)}
        runners[self.columns[0]].around_late_compiling(turns.give, turns.take)
        for column in filter(runners.__contains__, self.columns):
            try:
                runs[column] = self._train(runners[column], workload, turns)
            except Exception as error:
                runs[column] = {"failure": describe(error)}
        gc.collect()
        gc.freeze()
        return runs

    def _train(self, runner: Runner, workload: Workload, turns: Turns) -> dict[str, Any]:
        runner.compile()
        with turns.turn():
            step = runner.start()
            runner.wait(loss := step())
            seconds, peak = time.time() - self.begun - turns.waited, runner.peak_bytes()
            runner.forget_peak()
            losses = [runner.read(loss), *learning.further_losses(runner, step, workload)]
            run = {"losses": np.concatenate(losses).tolist()}
            if runner.column == self.columns[0]:  # The others share its caches and its allocator.
                run["start"] = {"seconds": seconds, "waited": turns.waited}
                run["memory"] = {"first step": peak, **runner.later_peaks()}
            run["changes"] = learning.changes(runner, workload)
        _steps[self.name, runner.column] = runner, step
        return run


def _microseconds(name: str, column: str) -> float:
    seconds_per_step(*_steps[name, column], 1)
    return seconds_per_step(*_steps[name, column], STEPS_PER_ROUND) * 1e6


def _profile(name: str) -> str:
    return _steps[name, OURS][0].profile()


def _time(name: str, record: dict[str, Any], homes: dict[str, Executor], profile: bool) -> None:
    rounds: dict[str, list[float]] = {column: [] for column in homes if column != REFERENCE}
    try:
        for _ in range(ROUNDS):
            for column, times in rounds.items():
                times.append(homes[column].submit(_microseconds, name, column).result())
        record |= summary(rounds, {column: column for column in rounds}, record["failures"])
        if profile and OURS in homes:
            record["profile"] = homes[OURS].submit(_profile, name).result()
    except Exception as error:
        record["failures"]["timing"] = describe(error)


def records(
    makers: dict[str, Callable[[], Workload]], device: str, libraries: Sequence[str], profile: bool
) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each workload's record, whenever it has grown. The last, with "rounds", is complete."""
    found = {name: {"columns": {}, "failures": {}, "training": {}} for name in makers}
    homes: dict[str, dict[str, Executor]] = {name: {} for name in makers}
    changes: dict[str, dict[str, Any]] = {name: {} for name in makers}
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        started = {}
        for name, make in makers.items():
            for library in libraries:
                for columns in PROCESSES.get(library, ()):
                    process = Process(name, make, device, library, columns, Path(folder))
                    worker = new_worker()
                    started[worker.submit(process.train)] = process, worker

        for training in as_completed(started):
            process, worker = started[training]
            name, record = process.name, found[process.name]
            if error := training.exception():
                record["failures"][process.columns[0]] = describe(error)
            for column, run in ({} if error else training.result()).items():
                if "failure" in run:
                    record["failures"][column] = run["failure"]
                else:
                    homes[name][column], changes[name][column] = worker, run.pop("changes")
                    record["training"][column] = run
            yield name, record

        for name, record in found.items():
            record["failures"] |= learning.judge(record["training"], changes[name])
            record["rounds"] = {}
            _time(name, record, homes[name], profile)
            yield name, record
        with ThreadPoolExecutor() as threads:
            threads.map(lambda pair: pair[1].shutdown(), started.values())
