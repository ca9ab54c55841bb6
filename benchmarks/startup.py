"""Time for a new process to get the line reader's step, with an empty and a filled cache."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

EXAMPLES = Path(__file__).parent.parent / "examples"

# Imports aside: building the graph, and compiling it or loading it.
PROGRAM = """
import sys, time
import symgraph as sg
from read_lines import Reader

compile, ends = sg.compile, []
def timed(*args, **kwargs):
    function = compile(*args, **kwargs)
    ends.append(time.perf_counter())
    return function
sg.compile = timed

start = time.perf_counter()
Reader(sg.Device(sys.argv[1]), seed=0)
print(ends[0] - start)
"""


def seconds(device: str, cache: str) -> float:
    path = os.pathsep.join([str(EXAMPLES), os.environ.get("PYTHONPATH", "")])
    environment = {**os.environ, "SYMGRAPH_CACHE_DIR": cache, "PYTHONPATH": path}
    return float(subprocess.check_output([sys.executable, "-c", PROGRAM, device], env=environment))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    device = parser.parse_args().device
    with tempfile.TemporaryDirectory() as cache:
        print(f"empty cache:  {seconds(device, cache):.3f} s")
        times = [seconds(device, cache) for _ in range(7)]
    median = statistics.median(times)
    print(f"filled cache: {median:.3f} s (median of 7, from {min(times):.3f} to {max(times):.3f})")


if __name__ == "__main__":
    main()
