"""Compiles a workload for each library, checks that their results agree, and times them."""

import math
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import peers
import workloads
from peers import OURS, Runner

ROUNDS, SECONDS_PER_ROUND = 7, 0.02
# On a CPU, a library's idle threads spin for up to 0.1 s, which would slow whichever ran next.
SECONDS_TO_SETTLE = {"cpu": 0.15, "cuda": 0}
TRAINING_STEPS = 3  # So that the optimizer's state counts.


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"


def difference(result: np.ndarray, expected: np.ndarray) -> float:
    """As a share of the norm. It is infinite if the shapes differ or there is a NaN."""
    if result.shape != expected.shape:
        return math.inf
    with np.errstate(all="ignore"):
        share = float(np.linalg.norm(result - expected) / np.linalg.norm(expected))
    return math.inf if math.isnan(share) else share


def seconds_per_step(runner: Runner, step: Callable[[], Any], count: int) -> float:
    start = time.perf_counter()
    for _ in range(count):
        results = step()
    runner.wait(results)
    return (time.perf_counter() - start) / count


def summary(
    rounds: dict[str, list[float]], columns: dict[str, str], failures: dict[str, str]
) -> dict[str, Any]:
    """From each runner's times and column: the fastest of each column, and the ratio."""
    cells = {}
    for name in sorted(rounds, key=lambda name: -statistics.median(rounds[name])):
        low, median, high = statistics.quantiles(rounds[name])
        cells[columns[name]] = {"runner": name, "median": median, "spread": (high - low) / median}
    record = {"rounds": rounds, "columns": cells}
    if len(cells) > 1 and not failures:
        medians = {column: cell["median"] for column, cell in cells.items()}
        own = medians.pop(OURS)
        record["ratio"] = min(medians.values()) / own
    return record


class Comparison:
    """One workload in all libraries. Making it compiles, and `measure` needs a quiet machine."""

    def __init__(self, name: str, device: str, libraries: Sequence[str]) -> None:
        self.workload, self._device = workloads.make(name, device), device
        self.failures: dict[str, str] = {}
        self.runners: list[Runner] = []
        self.compile_seconds: dict[str, float] = {}
        for library in sorted(libraries, key=OURS.__eq__):  # By then our runtime is built.
            start = time.perf_counter()
            with self._noting_failure(library):
                for runner in peers.runners(library, self.workload, device):
                    with self._noting_failure(runner.name):
                        runner.compile()
                        self.runners.append(runner)
            self.compile_seconds[library] = round(time.perf_counter() - start, 1)

    @contextmanager
    def _noting_failure(self, name: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.failures[name] = describe(error)

    def _first_results(
        self, runner: Runner, step: Callable[[], Any]
    ) -> tuple[dict[str, np.ndarray], list[float]]:
        """What to compare, and the seconds that each of the first steps took."""
        workload, outputs, seconds = self.workload, [], []
        for _ in range(max(TRAINING_STEPS, len(workload.batches)) if workload.optimizer else 1):
            start = time.perf_counter()
            results = step()
            runner.wait(results)
            seconds.append(time.perf_counter() - start)
            outputs += map(runner.read, results if isinstance(results, list) else [results])
        if not workload.optimizer:
            return {f"result {n}": output for n, output in enumerate(outputs)}, seconds
        changes = {
            f"the change of parameter {n}": runner.read(param) - peers.sample(workload.params[n])
            for n, param in enumerate(runner.trained())
        }
        return {"the losses": np.concatenate(outputs), **changes}, seconds

    def _check(self, results: dict[str, np.ndarray], ours: dict[str, np.ndarray]) -> float:
        """The largest difference. Raises if one is beyond its tolerance."""
        differences = {what: difference(ours[what], results[what]) for what in ours | results}
        for what, share in differences.items():
            if share > self.workload.tolerance / (10 if what == "the losses" else 1):
                raise ArithmeticError(f"{OURS} differs by {share:.1e} of the norm in {what}")
        return max(differences.values())

    def _settle(self, runner: Runner, step: Callable[[], Any], count: int) -> None:
        if seconds := SECONDS_TO_SETTLE[self._device]:
            time.sleep(seconds)
            seconds_per_step(runner, step, count)  # This wakes its own threads.

    def _time(self, steps: list[tuple[Runner, Callable[[], Any]]]) -> dict[str, list[float]]:
        """Microseconds a step in each round. The runners take turns, so that drift hits all."""
        cycle = len(self.workload.batches) or 1
        estimates = [min(seconds_per_step(*step, n) for n in (2, 5)) for step in steps]
        counts = [cycle * math.ceil(SECONDS_PER_ROUND / seconds / cycle) for seconds in estimates]
        times: dict[str, list[float]] = {runner.name: [] for runner, _ in steps}
        for _ in range(ROUNDS):
            for (runner, step), count in zip(steps, counts, strict=True):
                self._settle(runner, step, count)
                times[runner.name].append(seconds_per_step(runner, step, count) * 1e6)
        return times

    def measure(self, profile: bool = False) -> dict[str, Any]:
        """The workload's record. It has a ratio only if every runner worked and agreed."""
        record: dict[str, Any] = {"failures": self.failures, "differences": {}}
        record["compile_seconds"] = self.compile_seconds
        steps, ours = [], None
        for runner in sorted(self.runners, key=lambda runner: runner.column != OURS):
            with self._noting_failure(runner.name):
                step = runner.start()
                results, seconds = self._first_results(runner, step)
                steps.append((runner, step))
                if runner.column == OURS:
                    ours = results
                    if self.workload.batches:
                        record["new_shape_ms"] = [first * 1e3 for first in seconds[1:]]
                elif ours:
                    record["differences"][runner.name] = self._check(results, ours)

        columns = {runner.name: runner.column for runner, _ in steps}
        record |= summary(self._time(steps), columns, self.failures)
        if profile and ours:
            with self._noting_failure("the profile"):
                record["profile"] = self.runners[-1].profile()
        return record
