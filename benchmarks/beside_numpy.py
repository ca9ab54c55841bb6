"""What a CPU step and a threaded NumPy product cost each other when they take turns."""

import statistics
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import peers
import workloads
from measure import SECONDS_TO_SETTLE

ROUNDS, TURNS = 7, 40


def milliseconds(*calls: Callable[[], Any]) -> list[float]:
    """The mean time of each call, when they run in turn."""
    time.sleep(SECONDS_TO_SETTLE["cpu"])
    totals = [0.0] * len(calls)
    for _ in range(TURNS):
        for number, call in enumerate(calls):
            start = time.perf_counter()
            call()
            totals[number] += time.perf_counter() - start
    return [total / TURNS * 1e3 for total in totals]


def main() -> None:
    [runner] = peers.runners(peers.OURS, workloads.make("mlp", "cpu"), "cpu")
    runner.compile()
    step, matrix = runner.start(), np.ones((512, 512), "float32")

    def product() -> None:
        matrix @ matrix

    rounds = [
        [*milliseconds(step), *milliseconds(product), *milliseconds(step, product)]
        for _ in range(ROUNDS)
    ]
    times = [statistics.median(column) for column in zip(*rounds, strict=True)]
    for name, alone, in_turn in zip(("mlp", "NumPy"), times[:2], times[2:], strict=True):
        print(f"{name}: {alone:.2f} ms alone, {in_turn:.2f} ms in turn")


if __name__ == "__main__":
    main()
