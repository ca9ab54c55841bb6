import gc
import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

# Workers run side by side, so each takes few threads; two still exercise the parallel loops.
os.environ.setdefault("OMP_NUM_THREADS", "2")
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
# NumPy's OpenBLAS ignores that policy: its threads spin for 0.1 s after each product.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.pop("SYMGRAPH_DEVICE", None)

from symgraph.compiler.build import build_module, build_runtime
from symgraph.compiler.function_graph import prepare
from symgraph.compiler.nvidia import nvidia_library
from symgraph.compiler.options import Options, Target
from symgraph.compiler.toolchain import host_compiler
from symgraph.runtime import driver
from tests import emulator


def pytest_addoption(parser):
    parser.addoption(
        "--require",
        action="append",
        default=[],
        choices=["cuda-libraries", "downloads", "gpu"],
        help="fail, not skip, without",
    )
    parser.addoption("--emulate-gpu", action="store_true", help="run the cuda tests on the CPU")


def _lacking(probe):
    try:
        probe()
    except RuntimeError as error:
        return str(error)
    return None


def _skip_or_fail(config, reason, required_by):
    if reason:
        (pytest.fail if {*config.getoption("require")} & {*required_by} else pytest.skip)(reason)


def pytest_configure(config):
    """Start from an empty cache, which the workers share, unless one is named."""
    if "SYMGRAPH_CACHE_DIR" not in os.environ:
        folder = tempfile.TemporaryDirectory(prefix="symgraph-tests-")
        config.add_cleanup(folder.cleanup)
        os.environ["SYMGRAPH_CACHE_DIR"] = folder.name
    config.addinivalue_line("markers", "real_gpu(reason): skipped under --emulate-gpu")
    if config.getoption("emulate_gpu"):
        emulator.install()
        build_runtime("cuda")
    build_runtime("cpu")  # Before the workers start, or each would build it.


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """The libraries and the tests stay to the end, so the garbage collector can pass them over."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


def pytest_runtest_setup(item):
    if item.config.getoption("emulate_gpu") and (mark := item.get_closest_marker("real_gpu")):
        pytest.skip(f"needs a real GPU: {mark.args[0]}")


@pytest.fixture(scope="session")
def gpu(pytestconfig):
    _skip_or_fail(pytestconfig, _lacking(driver.architectures), ["gpu"])
    return "cuda"


@pytest.fixture(scope="session")
def emulator_headers(pytestconfig):
    _skip_or_fail(pytestconfig, _lacking(emulator.nvidia_headers), ["cuda-libraries"])


@pytest.fixture(scope="session")
def download(pytestconfig):
    """Gives the path of a model's file from Hugging Face."""

    def path_of(model, filename):
        from huggingface_hub import hf_hub_download

        try:
            return hf_hub_download(model, filename)
        except OSError as error:
            _skip_or_fail(pytestconfig, f"cannot download {model}: {error}", ["downloads"])

    return path_of


@pytest.fixture(scope="session", params=["cpu", "cuda"])
def device(request):
    return "cpu" if request.param == "cpu" else request.getfixturevalue("gpu")


@pytest.fixture(scope="session")
def build_for_cuda(pytestconfig):
    """Builds a function's CUDA module for sm_90, which needs no GPU, and returns the module."""
    if pytestconfig.getoption("emulate_gpu"):
        pytest.skip("the emulator takes the place of NVRTC")
    _skip_or_fail(
        pytestconfig, _lacking(lambda: nvidia_library("cudart")), ["cuda-libraries", "gpu"]
    )

    def build(inputs, outputs, *, updates=None, givens=None, **options):
        outputs = outputs if isinstance(outputs, (list, tuple)) else [outputs]
        graph = prepare(inputs, outputs, updates, givens)
        module = build_module(graph, Options(**options), Target("cuda", 90))
        assert (module.folder / "kernels0.cubin").read_bytes().startswith(b"\x7fELF")
        return module

    return build


@pytest.fixture(scope="session", params=["reference", "cpu", "cuda"])
def how(request):
    """The arguments of `compile` for each way to run a function."""
    if request.param == "reference":
        return {"mode": "reference"}
    return {"device": "cpu" if request.param == "cpu" else request.getfixturevalue("gpu")}


@pytest.fixture
def same_runtime(monkeypatch):
    """Keeps the CPU's runtime, which another compiler or library would have built again."""
    runtime = build_runtime("cpu")
    monkeypatch.setattr("symgraph.compiler.build.build_runtime", lambda device: runtime)


@pytest.fixture(params=["native", 16, 64])
def each_vector_width(request, monkeypatch, same_runtime):
    """Builds the CPU's code with this processor's vectors, and with those of so many bytes."""
    if request.param != "native":
        flag = f"-DSG_VECTOR_BYTES={request.param}"
        monkeypatch.setenv("CXX", shlex.join([*host_compiler(), flag]))


@pytest.fixture(scope="session")
def run_python(pytestconfig):
    """Runs Python with symgraph from the folder `package`, and returns what it printed."""
    python = [sys.executable, *["-m", "tests.emulator"] * pytestconfig.getoption("emulate_gpu")]

    def run(*arguments, cwd=None, package=Path(__file__).parent.parent, **environment):
        path = os.pathsep.join(filter(None, [str(package), os.environ.get("PYTHONPATH")]))
        settings = {name: str(value) for name, value in environment.items()}
        finished = subprocess.run(
            [*python, *map(str, arguments)],
            cwd=cwd,
            env={**os.environ, "PYTHONPATH": path, **settings},
            capture_output=True,
            text=True,
        )
        assert finished.returncode == 0, finished.stderr[-4000:]
        return finished.stdout

    return run
