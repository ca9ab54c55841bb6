"""Times one step of each workload in symgraph and its peers, after checking that they agree.

Inputs are on the device already, and TF32 is allowed for all. The libraries take turns in rounds.
A ratio is the fastest peer's median over ours, so above 1 we are faster.
"""

import argparse
import importlib
import platform
import re
import statistics
import subprocess
import time
from importlib.metadata import version
from pathlib import Path

import numpy as np
from peers import Step, ours
from workloads import WORKLOADS

ROUNDS, SECONDS_PER_ROUND = 7, 0.05
TOLERANCE = 1e-2  # Of the norm. TF32 keeps three digits, and a long CTC in float32 about as many.


def first_results(step: Step, is_training: bool) -> list[np.ndarray]:
    """The results of one step. Of training, the losses of three, which depend on the updates."""
    return [np.array(step.to_numpy(x)) for _ in range(3 if is_training else 1) for x in step.run()]


def require_agreement(name: str, results: list[np.ndarray], expected: list[np.ndarray]) -> None:
    for number, (result, wanted) in enumerate(zip(results, expected, strict=True)):
        error = np.linalg.norm(result - wanted) / np.linalg.norm(wanted)
        if not error <= TOLERANCE:
            raise SystemExit(f"{name} and symgraph differ by {error:.1e} in result {number}")


def seconds_per_step(step: Step, count: int) -> float:
    start = time.perf_counter()
    for _ in range(count):
        results = step.run()
    step.wait(results)
    return (time.perf_counter() - start) / count


def microseconds(steps: list[Step]) -> dict[str, list[float]]:
    counts = [max(2, int(SECONDS_PER_ROUND / seconds_per_step(step, 5))) for step in steps]
    times: dict[str, list[float]] = {step.name: [] for step in steps}
    for _ in range(ROUNDS):
        for step, count in zip(steps, counts, strict=True):
            times[step.name].append(seconds_per_step(step, count) * 1e6)
    return times


def hardware(device: str) -> str:
    if device == "cuda":
        query = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"]
        return subprocess.check_output(query, text=True).splitlines()[0]
    names = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return f"{len(names)} cores of {names[0]}" if names else platform.machine()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"of {', '.join(WORKLOADS)} (default: all)")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--peers", nargs="*", choices=["torch", "jax"], default=["torch", "jax"])
    args = parser.parse_args()
    if unknown := set(args.workloads) - WORKLOADS.keys():
        parser.error(f"no workload is named {unknown.pop()}")

    modules = [ours, *(importlib.import_module(f"peers.with_{name}") for name in args.peers)]
    print(hardware(args.device), *(f"{name} {version(name)}" for name in args.peers), sep="; ")
    print("Microseconds a step: the median, and half the range as a share of it.")
    for position, name in enumerate(args.workloads or WORKLOADS):
        workload = WORKLOADS[name](8 if args.device == "cpu" else 1)
        steps = [step for module in modules for step in module.steps(workload, args.device)]
        expected = first_results(steps[0], bool(workload.optimizer))
        for step in steps[1:]:
            require_agreement(step.name, first_results(step, bool(workload.optimizer)), expected)

        times = microseconds(steps)
        own, *others = medians = [statistics.median(rounds) for rounds in times.values()]
        if position == 0:
            print(f"{'':18}", *(f"{step.name:>16}" for step in steps), f"{'ratio':>7}")
        cells = [
            f"{median:11,.1f} {(max(rounds) - min(rounds)) / 2 / median:4.0%}"
            for median, rounds in zip(medians, times.values(), strict=True)
        ]
        print(f"{name:18}", *cells, f"{min(others) / own:7.2f}" if others else "", flush=True)


if __name__ == "__main__":
    main()
