"""The seconds that symgraph takes to build a workload's graph, differentiate it and compile it.

Each run has a new process, after its imports, and a cache that holds only the runtime. With
`--after`, it also holds what another workload has left: the built-in ops that both need.
"""

import argparse
import os
import shutil
import statistics
import tempfile
import time
from functools import partial

import peers
import workloads
from workers import new_worker

# Longer than is worth timing. It shows whether compiling depends on the number of steps.
workloads.WORKLOADS["lstm/long"] = partial(workloads.recurrent, layer="LSTM", steps=2000)


def _compile(name: str, device: str, cache: str) -> float:
    os.environ["SYMGRAPH_CACHE_DIR"] = cache
    os.environ["CUDA_CACHE_PATH"] = os.path.join(cache, "driver")
    [runner] = peers.runners(peers.OURS, workloads.make(name, device), device)
    start = time.perf_counter()
    runner.compile()
    return time.perf_counter() - start


def seconds(name: str, device: str, runtime_cache: str) -> float:
    with tempfile.TemporaryDirectory() as cache, new_worker() as worker:
        shutil.copytree(runtime_cache, cache, dirs_exist_ok=True)
        return worker.submit(_compile, name, device, cache).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+", choices=workloads.WORKLOADS, metavar="workload")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--after", choices=workloads.WORKLOADS, default="call", metavar="workload")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as runtime_cache:
        with new_worker() as worker:
            worker.submit(_compile, args.after, args.device, runtime_cache).result()
        for name in args.names:
            runs = [seconds(name, args.device, runtime_cache) for _ in range(args.runs)]
            each = ", ".join(f"{run:.2f}" for run in runs)
            print(f"{name}: {statistics.median(runs):.2f} s, the median of {each}", flush=True)


if __name__ == "__main__":
    main()
