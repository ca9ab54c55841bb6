"""The time from the start of a process to the end of its first step, by the state of its cache."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from typing import Any

import peers
import workloads

WORKLOAD = {"cuda": "ocr", "cpu": "mlp"}
FILLED_RUNS = 3
CACHES = (
    "CUDA_CACHE_PATH",
    "JAX_COMPILATION_CACHE_DIR",
    "SYMGRAPH_CACHE_DIR",
    "TORCHINDUCTOR_CACHE_DIR",
    "TRITON_CACHE_DIR",
)


def settings(cache: str) -> dict[str, str]:
    """The environment that puts all caches into a folder, and lets compilers use every core."""
    return {name: os.path.join(cache, name) for name in CACHES} | {
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        "TORCHINDUCTOR_COMPILE_THREADS": str(len(os.sched_getaffinity(0))),
    }


def _seconds(library: str, device: str, cache: str) -> float:
    environment, start = os.environ | settings(cache), time.time()
    end = subprocess.check_output([sys.executable, __file__, library, device], env=environment)
    return float(end) - start


def measure(library: str, device: str) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as cache:
        empty, *filled = (_seconds(library, device, cache) for _ in range(1 + FILLED_RUNS))
    return {"empty": empty, "filled": statistics.median(filled)}


def _take_first_step(library: str, device: str) -> None:
    runners = peers.runners(library, workloads.make(WORKLOAD[device], device), device)
    runner = next(
        runner for runner in runners if runner.column.split()[-1] in (library, "compiled")
    )
    runner.compile()
    runner.wait(runner.start()())
    print(time.time())


if __name__ == "__main__":
    _take_first_step(*sys.argv[1:])
