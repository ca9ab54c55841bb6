"""The line reader, on real data."""

import re
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


def read_lines(run_python, folder, steps, device="cpu", *options, **environment):
    """Runs the main job, and returns its error rate in percent and all that it printed."""
    script = ROOT / "examples" / "read_lines.py"
    arguments = "--device", device, "--steps", steps, *options
    printed = run_python(script, *arguments, cwd=folder, **environment)
    assert (folder / "read_lines.png").read_bytes().startswith(b"\x89PNG")
    return float(re.search(r"held-out digits: ([\d.]+)%", printed)[1]), printed


@pytest.mark.real_gpu("training takes too long")
def test_the_line_reader_learns_to_read_and_then_reads_from_c(device, tmp_path, run_python):
    error_rate, printed = read_lines(run_python, tmp_path, 500, device, "--export", "made")
    assert error_rate < 3
    assert ("500 CUDA graph replays" in printed) == (device == "cuda")

    folder = (tmp_path / "made").rename(tmp_path / "moved")
    commands = " && ".join(printed.splitlines()[-2:])
    read = subprocess.run(commands, shell=True, cwd=folder, capture_output=True, text=True)
    assert read.returncode == 0, read.stderr
    lines = re.findall(r"lines/(\d+)\.pgm: (\d*)", read.stdout)
    assert len(lines) == 50
    # With under 3% of the digits wrong, about four in five lines have no mistake.
    assert sum(text == reading for text, reading in lines) >= 35
