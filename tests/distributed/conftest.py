import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.fixture
def mpirun(pytestconfig, tmp_path):
    """Runs Python on so many ranks in `tmp_path`. A job that hangs raises `TimeoutExpired`."""
    python = [sys.executable, *["-m", "tests.emulator"] * pytestconfig.getoption("emulate_gpu")]
    folders = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    launcher = os.environ.get("MPIEXEC") or shutil.which("mpiexec", path=folders)
    assert launcher, "there is no mpiexec; run: pip install mpich"
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    environment = os.environ | {"PYTHONPATH": path, "OPENBLAS_NUM_THREADS": "1"}
    del environment["OMP_NUM_THREADS"]

    def run(size, *arguments, succeeds=True):
        command = [*launcher.split(), "-n", str(size), *python, *map(str, arguments)]
        finished = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=300
        )
        assert (finished.returncode == 0) == succeeds, finished.stdout + finished.stderr[-4000:]
        return finished.stdout + finished.stderr

    return run
