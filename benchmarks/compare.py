"""Compares symgraph with its peers: the time of a step, the time to start, and memory.

Inputs are on the device already, except in ocr-ragged, and TF32 is allowed for all. Each column is
the fastest way that we know to run a library. A workload gets a ratio only if all results agree.
"""

import argparse
import json
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
import time
from functools import partial
from importlib.metadata import distributions
from itertools import chain
from pathlib import Path
from typing import Any

import large
import memory
import startup
import tables
import workers
from measure import describe
from peers import COLUMNS, OURS
from workloads import LARGE, WORKLOADS, make

PEERS = [library for library in COLUMNS if library != OURS]
UNSUITED = {"cuda": ["logp", "pytensor"], "cpu": ["ocr-ragged", *LARGE, "memory"]}
PACKAGES = ["torch", "jax", "pytensor", "numpy", "nvidia-cudnn-cu13", "nvidia-cublas"]
# The measurements in fresh processes, each with its table and the peers that it takes by default.
WHOLE_PROCESS = {
    "startup": (startup.measure, tables.startup, ["jax"]),
    "memory": (memory.measure, tables.memory, ["torch"]),
}


def hardware(device: str) -> str:
    names = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    host = f"{len(os.sched_getaffinity(0))} cores of {names[0] if names else platform.machine()}"
    if device == "cpu":
        return host
    query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    gpu, driver = subprocess.check_output(query, text=True).splitlines()[0].split(", ")
    return f"{gpu} (driver {driver}) with {host}"


def parse_arguments() -> argparse.Namespace:
    known = [*WORKLOADS, *WHOLE_PROCESS]
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", help=f"of {', '.join(known)} (default: all that suit the device)")
    add(
        "--device", choices=["cpu", "cuda"], default="cuda" if shutil.which("nvidia-smi") else "cpu"
    )
    add("--peers", nargs="*", choices=PEERS, help=f"with none, {OURS} runs alone")
    add("--profile", action="store_true", help="print Function.profile for each workload")
    add("--start-torch", action="store_true", help="time torch.compile's start too, which is slow")
    add("--json", type=Path, help="save the results here, for report.py")
    add("--jobs", type=int, default=len(os.sched_getaffinity(0)), help="workers; up to 4 GB each")
    args = parser.parse_args()
    suited = [name for name in known if name not in UNSUITED[args.device]]
    if wrong := [name for name in args.names if name not in suited]:
        parser.error(f"there is no {wrong[0]} for {args.device}; choose from {', '.join(suited)}")
    if args.peers is None:
        args.peers = [peer for peer in PEERS if peer not in UNSUITED[args.device]]
    args.names = list(dict.fromkeys(args.names)) or suited
    return args


def main() -> None:
    args, start, has_failed = parse_arguments(), time.perf_counter(), False
    installed = {package.name: package.version for package in distributions()}
    results: dict[str, Any] = {
        "command": shlex.join(["python", *sys.argv]),
        "device": args.device,
        "hardware": hardware(args.device),
        "versions": {name: installed[name] for name in PACKAGES if name in installed},
        "libraries": [OURS, *args.peers],
        "workloads": {},
        "finished_after_seconds": {},
    }

    def publish(name: str, *lines: str) -> None:
        print(*lines, sep="\n", end="\n" if lines else "", flush=True)
        results["finished_after_seconds"][name] = round(time.perf_counter() - start, 1)
        if args.json:
            args.json.write_text(json.dumps(results, indent=1))

    names = [name for name in args.names if name in WORKLOADS and name not in LARGE]
    makers = {name: partial(make, name, args.device) for name in args.names if name in LARGE}
    head = tables.step_head(results) if names or makers else ()
    publish("the heading", tables.machine(results), *head)
    records = chain(
        large.records(makers, args.device, results["libraries"], args.profile),
        workers.records(names, args.device, results["libraries"], args.jobs, args.profile),
    )
    for name, record in records:
        results["workloads"][name] = record
        has_failed |= bool(record["failures"])
        if "rounds" in record:
            publish(name, tables.step_row(results, name), *tables.step_notes(results, name))
        else:
            publish(f"{name}, {len(record['training'])} runs")
    publish("the steps", *tables.large(results))

    for name, (measure, table, usual) in WHOLE_PROCESS.items():
        if name in args.names:
            results[name] = {}
            wanted = {OURS, *usual, *["torch"] * args.start_torch}
            for library in filter(wanted.__contains__, results["libraries"]):
                try:
                    results[name][library] = measure(library, args.device)
                except Exception as error:
                    has_failed = True
                    print(f"FAILED: {name}, {library}: {describe(error)}")
            publish(name, *table(results))
    sys.exit(has_failed)


if __name__ == "__main__":
    main()
