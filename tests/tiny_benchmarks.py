"""Prints the benchmark's records for tiny workloads beside PyTorch, with ours run on NumPy."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import symgraph as sg

sys.path.insert(0, str(Path(__file__).parent.parent / "benchmarks"))

import large
import learning
import measure
import workloads

LIBRARIES = ["symgraph", "torch"]


def resnet():
    workload = workloads.resnet(1, batch=8, side=16, blocks=(1, 1), width=4, classes=4)
    return replace(workload, lessons=workload.lessons[:2], rate=0.1)


def gpt():
    workload = workloads.gpt(1, batch=4, length=8, blocks=1, width=16, heads=2, kinds=8)
    return replace(workload, lessons=workload.lessons[:2], rate=0.02)


def with_a_fault(make, **faulty):
    """The workload, with these functions in place of symgraph's."""
    workload = make()

    def function(lib, *arrays):
        is_ours = isinstance(arrays[0], sg.Variable)
        return workload.function(SimpleNamespace(**vars(lib) | faulty) if is_ours else lib, *arrays)

    return replace(workload, function=function)


def stale_batch_norm(*operands):
    return sg.nn.batch_norm(*operands, training=True)[0]


if __name__ == "__main__":
    sg.compile = partial(sg.compile, mode="reference")
    measure.SECONDS_TO_SETTLE["cpu"], measure.SECONDS_PER_ROUND = 0, 1e-4
    workloads.WORKLOADS = {
        "mlp": lambda shrink: workloads.mlp(shrink, 4, (6, 5, 3)),
        "lstm": lambda shrink: workloads.recurrent(shrink, "LSTM", 5, 2, 3, 4),
    }
    records = {n: measure.Comparison(n, "cpu", LIBRARIES).measure() for n in workloads.WORKLOADS}

    learning.STEPS, large.ROUNDS, large.STEPS_PER_ROUND = 16, 2, 1
    large.new_worker = partial(ThreadPoolExecutor, 1)
    large.PROCESSES["torch"] = large.PROCESSES["torch"][1:]  # Eager, and the run in float32
    makers = {
        "resnet50": resnet,
        "gpt": gpt,
        "resnet50 with stale statistics": partial(
            with_a_fault, resnet, batch_norm=stale_batch_norm
        ),
        "gpt that sees ahead": partial(with_a_fault, gpt, causal_attention=sg.nn.attention),
    }
    print(json.dumps(records | dict(large.records(makers, "cpu", LIBRARIES, profile=False))))
