"""Shows that `prefetch` hides uploads behind compute, on ragged batches. It needs a GPU.

The step is sized to take about as long as stacking and uploading a batch. Each figure is the
median over several runs of the mean time per batch.
"""

import statistics
import time
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

import symgraph as sg

BATCHES, RUNS, FEATURES = 48, 7, 512


def milliseconds(run: Callable[[], Any]) -> float:
    times = []
    for _ in range(1 + RUNS):  # The first makes the plans.
        start = time.perf_counter()
        run()
        sg.synchronize("cuda")
        times.append((time.perf_counter() - start) / BATCHES * 1e3)
    return statistics.median(times[1:])


def compiled_step(width: int) -> sg.Function:
    x = sg.tensor("x", (None, None, FEATURES))
    w = sg.shared(np.random.default_rng(0).normal(0, 0.04, (FEATURES, width)).astype("float32"))
    loss = sg.square(sg.tanh(x @ w)).mean()
    return sg.compile([x], loss, updates=sg.optim.sgd(loss, [w], 1e-3), device="cuda")


def main() -> None:
    rng = np.random.default_rng(0)
    pool = rng.normal(size=(100_000, FEATURES)).astype("float32")

    def example(longest: int) -> np.ndarray:
        start = rng.integers(len(pool) - longest)
        return pool[start : start + rng.integers(longest // 2, longest)]

    batches = [[example(n) for _ in range(32)] for n in rng.integers(300, 500, BATCHES)]
    resident = [sg.data.concat_examples(batch, "cuda", 0) for batch in batches]
    print(f"{np.mean([x.nbytes for x in resident]) / 1e6:.0f} MB a batch")

    def prefetched() -> Iterable[Any]:
        return sg.data.prefetch(batches, "cuda", 0)

    def plain() -> Iterable[Any]:
        return (sg.data.concat_examples(batch, "cuda", 0) for batch in batches)

    def timed(step: sg.Function, feed: Callable[[], Iterable[Any]], read: Any = id) -> float:
        return milliseconds(lambda: [read(step(x)) for x in feed()])

    upload = milliseconds(lambda: sum(1 for _ in prefetched()))
    width = 2048 * upload / timed(compiled_step(2048), lambda: resident)
    step = compiled_step(128 * max(1, round(width / 128)))
    compute = timed(step, lambda: resident)
    print(f"upload alone {upload:6.2f} ms\nstep alone   {compute:6.2f} ms")
    for name, feed in (("prefetch", prefetched), ("concat_examples", plain)):
        for reading, read in (("", id), (", reading each loss", float)):
            both = timed(step, feed, read)
            ratio = both / max(upload, compute)
            print(f"{name + reading:36} {both:6.2f} ms, {ratio:.2f} of the longer")


if __name__ == "__main__":
    main()
