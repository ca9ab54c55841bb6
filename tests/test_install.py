"""The package as users install it, what that builds ahead, and what importing leaves alone."""

import shutil
import subprocess
import tarfile
from pathlib import Path

import pytest

from tests.test_examples import read_lines

ROOT = Path(__file__).parent.parent
OFFLINE = "--no-index", "--no-deps", "--no-build-isolation"

FIRST_STEP = """
import symgraph as sg
x = sg.vector("x")
f = sg.compile([x], x + 1)
assert f([1]) == 2
print(f.files[1])
"""
INSTALLED = """
from symgraph.compiler import prebuilt
print(prebuilt.installed_runtime() is not None)
"""


def copy_sources(folder):
    ignored = shutil.ignore_patterns("*.so", "__pycache__")
    shutil.copytree(ROOT / "symgraph", folder / "symgraph", ignore=ignored)
    for name in ("pyproject.toml", "setup.py", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    return folder


@pytest.fixture(scope="module")
def installed(run_python, tmp_path_factory):
    """The folder into which pip has put a wheel that was built from a source distribution."""
    folder = tmp_path_factory.mktemp("install")
    source, unpacked = copy_sources(folder / "source"), folder / "unpacked"
    backend = f"from setuptools import build_meta; build_meta.build_sdist({str(folder)!r})"
    run_python("-c", backend, cwd=source)
    with tarfile.open(*folder.glob("*.tar.gz")) as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall(unpacked)
    run_python("-m", "pip", "wheel", *OFFLINE, "--wheel-dir", folder, *unpacked.iterdir())
    run_python("-m", "pip", "install", *OFFLINE, "--target", folder / "site", *folder.glob("*.whl"))
    for sources in (source, unpacked):
        shutil.rmtree(sources)
    return folder / "site"


def check_installation(site, run_python, folder, **settings):
    def sources(package):
        files = (path for path in package.rglob("*") if path.suffix not in (".pyc", ".so"))
        return {path.relative_to(package) for path in files if path.is_file()}

    assert sources(site / "symgraph") == sources(ROOT / "symgraph")
    program = "from symgraph.runtime import shortcut; print(shortcut.extension().__file__)"
    assert run_python("-c", program, cwd=folder, package=site).startswith(str(site))
    assert read_lines(run_python, folder, 150, package=site, **settings)[0] < 30


def test_a_copy_installed_from_git_runs_the_line_reader(run_python, tmp_path):
    checkout, site = copy_sources(tmp_path / "checkout"), tmp_path / "site"
    git = ["git", "-C", checkout, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for command in (["init"], ["add", "."], ["commit", "--message", "Add everything"]):
        subprocess.run([*git, *command], check=True, capture_output=True)
    run_python("-m", "pip", "install", *OFFLINE, "--target", site, f"git+{checkout.as_uri()}")
    shutil.rmtree(checkout)
    check_installation(site, run_python, tmp_path)


def test_an_installed_wheel_runs_the_line_reader(run_python, installed, tmp_path):
    # A cache of its own, so that the installed C sources are compiled.
    check_installation(installed, run_python, tmp_path, SYMGRAPH_CACHE_DIR=tmp_path / "cache")


def test_an_installed_runtime_is_used_while_it_is_current(run_python, installed, tmp_path):
    def run(program, **settings):
        return run_python("-c", program, cwd=tmp_path, package=installed, **settings).strip()

    runtime = Path(run(FIRST_STEP, SYMGRAPH_CACHE_DIR=tmp_path))
    assert runtime.is_relative_to(installed)
    assert not [*tmp_path.glob("runtime-*"), *tmp_path.glob("shortcut-*")]
    assert run(INSTALLED) == "True"
    assert run(INSTALLED, CXX="another-compiler") == "False"
    for path in (installed / "symgraph/c_code/runtime/arena.h", runtime):
        intact = path.read_bytes()
        path.write_text("// Changed.\n")
        assert run(INSTALLED) == "False"
        path.write_bytes(intact)


def test_whatever_first_needs_the_runtime_imports_it(run_python):
    for first_use in (
        "sg.shared(3.0).get_value()",
        "(sg.constant(1.0) + 2).eval()",
        "sg.data.concat_examples([3.0])[0]",
    ):
        assert run_python("-c", f"import symgraph as sg; print({first_use})") == "3.0\n"


IMPORT = """
import sys, numpy
events = []
watched = "subprocess.Popen", "os.system", "os.exec", "os.posix_spawn", "os.fork", "os.mkdir"
sys.dont_write_bytecode = True
sys.addaudithook(lambda event, details: event in watched and events.append(event))
sys.addaudithook(lambda event, details: event == "ctypes.dlopen" and events.append(details[0]))
import symgraph
print("symgraph.compiler" in sys.modules)
from symgraph import *
print(events, [name for name in sys.modules if name.split(".")[0] in ("cuda", "jinja2", "cffi")])
print([line for line in open("/proc/self/maps") if "libcu" in line or "libsymgraph" in line])
"""


def test_importing_touches_no_compiler_no_cache_and_no_gpu(run_python, pytestconfig):
    if pytestconfig.getoption("emulate_gpu"):
        pytest.skip("the emulator imports the package first")
    assert run_python("-c", IMPORT) == "False\n[] []\n[]\n"
