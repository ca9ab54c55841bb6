"""The seconds that `import symgraph` adds to NumPy's import, each time in a new process."""

import statistics
import subprocess
import sys
import tempfile

RUNS = 15
PARTS = "numpy", "symgraph", "its runtime, on first use"
PROGRAM = """
import sys, time
sys.dont_write_bytecode, sys.pycache_prefix = False, sys.argv[1]
start = time.perf_counter()
import numpy
middle = time.perf_counter()
import symgraph
imported = time.perf_counter()
symgraph.compile
print(middle - start, imported - middle, time.perf_counter() - imported)
"""


def main() -> None:
    with tempfile.TemporaryDirectory() as bytecode:  # The first run fills it, as installing would.
        command = [sys.executable, "-c", PROGRAM, bytecode]
        _, *runs = (map(float, subprocess.check_output(command).split()) for _ in range(1 + RUNS))
    for name, seconds in zip(PARTS, zip(*runs, strict=True), strict=True):
        median, least, most = statistics.median(seconds), min(seconds), max(seconds)
        print(f"{name}: {median:.3f} s, the median of {RUNS} from {least:.3f} to {most:.3f}")


if __name__ == "__main__":
    main()
