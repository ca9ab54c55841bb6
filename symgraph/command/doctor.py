"""`symgraph doctor`: tries each thing that symgraph needs.

A check returns what it found, or raises an error that has the remedy.
"""

import platform
import shlex
import shutil
import subprocess
import sys
import sysconfig
import textwrap
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

import symgraph as sg
from symgraph.command.cache import summary
from symgraph.compiler import cache, cache_folders, eviction, features, toolchain
from symgraph.compiler.features import Feature
from symgraph.compiler.libraries import library_named
from symgraph.runtime import driver

_CXX17 = Feature((), "#include <optional>\nstd::optional<int> probe() { return 1; }")
_NVIDIA = {"CUDA runtime": "cudart", "NVRTC": "nvrtc", "cuBLAS": "cublasLt", "cuDNN": "cudnn"}
_THEN_CLEAR = "and then run: symgraph cache clear"


def examine() -> int:
    """Prints a row for each check. Returns 0 if functions compile and run on the CPU, else 1."""
    print(
        f"symgraph {sg.__version__}, Python {platform.python_version()}, NumPy {np.__version__}\n"
    )
    if has_compiler := _report("Compiler", _compiler):
        _report("OpenMP", _openmp)
    else:
        _row("OpenMP", "untried", "it needs the compiler")
    _report("libmvec", partial(_libmvec, has_compiler))
    _report("Python's headers", _python_headers)
    _report("BLAS", partial(_library, "blas"))
    _report("Cache", _cache, failure="problem")
    cpu_works = _try_device("CPU", "cpu", has_compiler)
    print()
    found = [_report("Driver", _driver)]
    found += [_report(title, partial(_library, name)) for title, name in _NVIDIA.items()]
    gpu_works = _try_device("GPU", "cuda", cpu_works and all(found))
    print()
    _report("MPI", _mpi)
    _report("NCCL", partial(_library, "nccl"))
    verdicts = {True: "works", False: "does not work"}
    print(f"\nThe CPU {verdicts[cpu_works]}. The GPU {verdicts[gpu_works]}.")
    return 0 if cpu_works else 1


def _row(title: str, verdict: str, details: str) -> None:
    head = f"{title:18}{verdict:9}"
    print(head + textwrap.indent(details, " " * len(head)).lstrip(), flush=True)


def _report(title: str, check: Callable[[], str], failure: str = "missing") -> bool:
    try:
        found = check()
    except Exception as error:
        _row(title, failure, str(error))
        return False
    _row(title, "ok", found)
    return True


def _try_device(title: str, device: str, is_equipped: bool) -> bool:
    if not is_equipped:
        _row(title, "untried", "it needs what is missing above")
    return is_equipped and _report(title, partial(_compute, device), failure="problem")


def _compiler() -> str:
    command = toolchain.host_compiler()
    try:
        features.build_probe(_CXX17)
    except RuntimeError as error:
        report = str(error).partition("\n")[2]
        raise RuntimeError(
            f"{shlex.join(command)} cannot build a C++17 library; install g++ (on Debian or "
            f"Ubuntu: apt install g++) or name another compiler in CXX\n{report}".strip()
        ) from None
    version = subprocess.run([*command, "--version"], capture_output=True).stdout
    return f"{shlex.join(command)}: " + version.decode(errors="replace").partition("\n")[0]


def _openmp() -> str:
    if not features.works(features.OPENMP):
        raise RuntimeError(
            "OpenMP loops in your own ops run on one thread; use g++, or install OpenMP for "
            f"clang++ (on Debian or Ubuntu: apt install libomp-dev), {_THEN_CLEAR}"
        )
    return "for the parallel loops of your own ops"


def _libmvec(has_compiler: bool) -> str:
    count = len(features.vector_functions())
    if not count or (has_compiler and not all(map(features.works, features.vector_features()))):
        raise RuntimeError(
            "functions like sin take one element at a time; use a system with glibc 2.35 or later "
            f"on x86-64 and its own g++, {_THEN_CLEAR}"
        )
    return f"{count} vector functions"


def _python_headers() -> str:
    folder = Path(sysconfig.get_path("include"))
    if not (folder / "Python.h").is_file():
        raise RuntimeError(
            f"{folder} has no Python.h, which the quickest calls and Theano's ops in C are built "
            "with; on Debian or Ubuntu: apt install python3-dev"
        )
    return str(folder)


def _library(name: str) -> str:
    return str(library_named(name).path)


def _cache() -> str:
    root, limit = cache_folders.cache_root(), eviction.size_limit()
    cache_folders.require_private(root)
    try:
        draft = cache_folders.new_draft(root, "trial")
        try:
            (draft / "trial").write_bytes(bytes(1 << 20))
        finally:
            shutil.rmtree(draft)
    except OSError as error:
        raise RuntimeError(
            f"{root} cannot be written ({error.strerror or error}), so each process compiles "
            f"anew; {cache.REMEDY}"
        ) from None
    return f"{root}: {summary(eviction.entries(root))}; limit {eviction.show_size(limit)}"


def _driver() -> str:
    gpus = enumerate(driver.architectures())
    return ", ".join(f"cuda:{number} is sm_{architecture}" for number, architecture in gpus)


def _mpi() -> str:
    """In another process, since loading MPI into this one cannot be undone."""
    program = "import mpi4py; mpi4py.rc.initialize = False; from mpi4py import MPI; "
    program += "name, version = MPI.get_vendor(); print(name, '.'.join(map(str, version)))"
    finished = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    if finished.returncode:
        raise RuntimeError(
            "only training under mpirun needs it; install symgraph with its distributed extra, "
            "and if the machine has no MPI: pip install mpich"
        )
    return f"mpi4py with {finished.stdout.strip()}"


def _compute(device: str) -> str:
    x, values = sg.vector("x"), np.arange(4, dtype="float32")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # The rows above have said the same.
        result = float(sg.compile([x], (x * x).sum(), device=device)(values))
    if result != (expected := float(values @ values)):
        raise RuntimeError(f"a function gave {result} for {expected}; check the flags in CXX")
    return "a function compiled and gave the right value"
