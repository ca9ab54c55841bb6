"""Runs symgraph's CUDA path on the CPU. README.md says how, and what that cannot show."""

import importlib.util
import inspect
import shutil
import subprocess
import sys
import tempfile
from functools import cache, wraps
from pathlib import Path

from symgraph.compiler import cache as disk_cache
from symgraph.compiler import nvidia, toolchain
from symgraph.compiler.fingerprint import digest
from symgraph.runtime import driver

from .translation import as_host_code

_FOLDER = Path(__file__).parent
_NATIVE = _FOLDER / "native"
_LIBRARY_FILE = "libemulator.so"
_KERNEL_FLAGS = (
    *("-shared", "-fPIC", "-pipe", "-fvisibility=hidden", "-Wl,--no-undefined"),
    *("-Og", "-w", "-ffp-contract=off", "-fno-strict-aliasing", "-fno-exceptions"),
    *("-fsanitize=alignment,bounds", "-nodefaultlibs"),  # blocks.cpp has the handlers.
    *(f"-I{toolchain.INCLUDE}", "-include", str(_NATIVE / "device.h")),
)


def install():
    """From now on, this process has one GPU. Call it before the first use of a device."""
    _replace(driver.architectures, lambda: [90])
    _replace(driver.gpu_holding, lambda address: 0)
    _replace(nvidia.compile_kernels, compile_kernels)
    # Cache keys hold the paths of the libraries, so no real GPU ever gets an emulated module.
    _replace(
        nvidia.nvidia_library, lambda name: toolchain.Library(name, library(), nvidia_headers())
    )


@cache
def nvidia_headers():
    """The include folders of NVIDIA's wheels. Raises if they are not installed."""
    spec = importlib.util.find_spec("nvidia")
    roots = spec.submodule_search_locations if spec else []
    folders = tuple(found for root in roots for found in sorted(Path(root).glob("*/include")))
    for header in ("crt/host_defines.h", "cublasLt.h", "cudnn.h"):
        if not any((folder / header).is_file() for folder in folders):
            raise RuntimeError(f"the emulator needs {header}; run: pip install '.[cuda]'")
    return folders


def _replace(original, stand_in):
    stand_in = wraps(inspect.unwrap(original))(lambda *arguments, run=stand_in: run(*arguments))
    for name, module in list(sys.modules.items()):
        if name.startswith("symgraph.") and vars(module).get(original.__name__) is original:
            setattr(module, original.__name__, stand_in)


@cache
def library():
    """One library in place of all NVIDIA's. Its path changes with any file of the emulator."""
    files = [*sorted(_NATIVE.iterdir()), Path(__file__), _FOLDER / "translation.py"]
    contents = [file.read_bytes() for file in files]
    key = "emulator-" + digest([*contents, nvidia_headers(), toolchain.host_identity()])

    def fill(folder):
        first, *others = sorted(_NATIVE.glob("*.cpp"))
        flags = ["-O2", "-fvisibility=default", "-fno-semantic-interposition", "-U_FORTIFY_SOURCE"]
        # Versioned symbols keep callers from real libraries that the process may have loaded.
        flags += [f"-Wl,-soname,{_LIBRARY_FILE},--default-symver,-Bsymbolic", *map(str, others)]
        flags += [f"-I{headers}" for headers in (toolchain.INCLUDE, *nvidia_headers())]
        toolchain.compile_library(first, folder / _LIBRARY_FILE, flags, [toolchain.Library("dl")])

    return disk_cache.provide(key, fill) / _LIBRARY_FILE


def compile_kernels(source, name, architecture):
    """In place of a cubin, the bytes of a shared library."""
    flags = ["-E", "-nostdinc", "-D__CUDACC_RTC__", "-D__CUDACC__", f"-I{toolchain.INCLUDE}"]
    expanded = _compile(f'#line 1 "{name}"\n{source}'.encode(errors="surrogateescape"), flags)
    host_code = as_host_code(expanded.decode("latin-1")).encode("latin-1")
    libraries = [*toolchain.Library("emulator", library()).flags, "-lm", "-lc"]
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "kernels.so")
        _compile(host_code, [*_KERNEL_FLAGS, *libraries, "-o", output])
        return output.read_bytes()


def _compile(source, flags):
    # Clang's sanitizer does not see a misaligned copy of a struct, which is how vectors are loaded.
    compiler = ["g++"] if shutil.which("g++") else toolchain.host_compiler()
    command = [*compiler, "-std=c++17", "-xc++", "-", "-xnone", *flags]
    finished = subprocess.run(command, input=source, capture_output=True)
    if finished.returncode:
        raise toolchain.compile_error(command[0], finished.stderr.decode(errors="replace"))
    return finished.stdout
