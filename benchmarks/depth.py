"""How time and memory grow with the depth of a residual network that Adam trains.

Each run has a new process, and a cache that holds only the runtime. Building includes `grad`, whose
graph is written out while compiling. The first call makes the plan. Memory is the peak of the
process, and that of the compilers which it runs at one time.
"""

import argparse
import itertools
import os
import resource
import shutil
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import wait
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from workers import new_worker

import symgraph as sg

BATCH, CLASSES = 16, 10
NewParameter = Callable[..., sg.Variable]


def dense_layer(h: sg.Variable, new: NewParameter) -> sg.Variable:
    width = h.shape[1]
    normed = sg.nn.layer_norm(h, new(width), new(width))
    return h + sg.nn.relu(normed @ new(width, width) + new(width))


def conv_layer(h: sg.Variable, new: NewParameter) -> sg.Variable:
    channels = h.shape[1]
    centered = h - h.mean((0, 2, 3), keepdims=True)
    normed = centered / sg.sqrt(sg.square(centered).mean((0, 2, 3), keepdims=True) + 1e-5)
    scaled = sg.nn.relu(normed * new(channels, 1, 1) + new(channels, 1, 1))
    return h + sg.nn.conv(scaled, new(channels, channels, 3, 3), padding=1)


NETWORKS = {"dense": (dense_layer, (64,)), "conv": (conv_layer, (8, 8, 8))}


def training_step(network: str, depth: int) -> tuple[list[sg.Variable], sg.Variable, Any]:
    """The inputs, the loss and the updates."""
    layer, shape = NETWORKS[network]
    random, params = np.random.default_rng(0), []

    def new(*shape: int) -> sg.Variable:
        params.append(sg.shared(random.normal(0, 0.05, shape).astype("float32")))
        return params[-1]

    x, labels = sg.tensor("x", ("batch", *shape)), sg.tensor("labels", ("batch",), "int32")
    h = x
    for _ in range(depth):
        h = layer(h, new)
    features = int(np.prod(shape))
    loss = sg.nn.cross_entropy(h.reshape(x.shape[0], features) @ new(features, CLASSES), labels)
    return [x, labels], loss, sg.optim.adam(loss, params)


def _measure(network: str, depth: int, cache: str) -> list[float]:
    os.environ["SYMGRAPH_CACHE_DIR"] = cache
    batch = np.random.default_rng(1).normal(size=(BATCH, *NETWORKS[network][1])).astype("float32")
    times = [time.perf_counter()]
    inputs, loss, updates = training_step(network, depth)
    times.append(time.perf_counter())
    step = sg.compile(inputs, loss, updates=updates, device="cpu")
    times.append(time.perf_counter())
    assert np.isfinite(step(batch, np.arange(BATCH, dtype="int32") % CLASSES))
    times.append(time.perf_counter())
    own = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return [*np.diff(times), times[-1] - times[0], own]


def _compilers_mib(worker: int) -> float:
    """The resident memory of all the processes that the worker has started."""
    parents, pages = {}, {}
    for path in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            name, _, fields = path.read_text().rpartition(")")
            if "(python" not in name:  # A copy of the worker, about to become a compiler.
                number, fields = int(path.parent.name), fields.split()
                parents[number], pages[number] = int(fields[1]), int(fields[21])
    total, generation = 0, {worker}
    while generation := {child for child, parent in parents.items() if parent in generation}:
        total += sum(pages[child] for child in generation)
    return total * resource.getpagesize() / 2**20


def measure(network: str, depth: int, runtime_cache: str) -> list[float]:
    with tempfile.TemporaryDirectory() as cache, new_worker() as worker:
        shutil.copytree(runtime_cache, cache, dirs_exist_ok=True)
        number = worker.submit(os.getpid).result()
        running, compilers = worker.submit(_measure, network, depth, cache), 0.0
        while wait([running], timeout=0.05).not_done:
            compilers = max(compilers, _compilers_mib(number))
        return [*running.result(), compilers]


def _build_runtime(cache: str) -> None:
    os.environ["SYMGRAPH_CACHE_DIR"] = cache
    sg.compile([], [], device="cpu")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--networks", nargs="+", choices=NETWORKS, default=list(NETWORKS))
    parser.add_argument("--depths", nargs="+", type=int, default=[10, 100, 1000])
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as runtime_cache:
        with new_worker() as worker:
            worker.submit(_build_runtime, runtime_cache).result()
        print("network  layers  build s  compile s  first call s  all s  own MiB  compilers' MiB")
        for network, depth in itertools.product(args.networks, args.depths):
            row = "{:7}  {:6}  {:7.2f}  {:9.2f}  {:12.2f}  {:5.1f}  {:7.0f}  {:14.0f}"
            print(row.format(network, depth, *measure(network, depth, runtime_cache)), flush=True)


if __name__ == "__main__":
    main()
