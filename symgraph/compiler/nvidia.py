"""NVIDIA's libraries, from wheels or a toolkit, and NVRTC, which compiles device code."""

import ctypes
import os
from functools import cache
from pathlib import Path

from symgraph.compiler.toolchain import INCLUDE, Library, compile_error

# For each library, the headers that compiling against it needs. They come in several wheels.
HEADERS = {
    "cudart": ["cuda_runtime_api.h", "crt/host_defines.h"],
    "nvrtc": [],
    "cublasLt": ["cublasLt.h", "nv/target"],
    "cudnn": ["cudnn.h"],
    "nccl": [],
}
_TITLES = {
    "cudart": "the CUDA runtime",
    "nvrtc": "NVRTC",
    "cublasLt": "cuBLAS",
    "cudnn": "cuDNN",
    "nccl": "NCCL",
}
_REMEDY = "install symgraph with its cuda extra, as in: pip install '.[cuda]'"


@cache
def nvidia_library(name: str) -> Library:
    """Load a library, or take the copy that the process has, and find the headers beside it."""
    try:
        from cuda import pathfinder
    except ImportError:
        raise RuntimeError(f"NVIDIA's libraries were not found; {_REMEDY}") from None
    try:
        path = Path(pathfinder.load_nvidia_dynamic_lib(name).abs_path)
    except (pathfinder.DynamicLibNotFoundError, OSError, RuntimeError) as error:
        raise RuntimeError(f"{_TITLES[name]} was not found; {_REMEDY}") from error
    return Library(name, path, tuple(_folder_with(header, path) for header in HEADERS[name]))


def _folder_with(header: str, library: Path) -> Path:
    toolkits = [os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), "/usr/local/cuda"]
    folders = [
        library.parent.parent / "include",
        library.parent.parent.parent / "include" / library.parent.name,  # Debian's layout.
        library.parent.parent.parent / "include",
        *(Path(toolkit, "include") for toolkit in toolkits if toolkit),
    ]
    for folder in (*folders, *(folder / "cccl" for folder in folders)):
        if (folder / header).is_file():
            return folder
    raise RuntimeError(f"the header {header} was not found near {library}; {_REMEDY}")


def compile_kernels(source: str, name: str, architecture: int) -> bytes:
    """Machine code for one architecture. A driver would refuse PTX from a newer NVRTC."""
    nvrtc = ctypes.CDLL(str(nvidia_library("nvrtc").path))
    program = ctypes.c_void_p()

    def fetch(what: str) -> bytes:
        size = ctypes.c_size_t()
        getattr(nvrtc, f"nvrtcGet{what}Size")(program, ctypes.byref(size))
        data = ctypes.create_string_buffer(size.value)
        getattr(nvrtc, f"nvrtcGet{what}")(program, data)
        return data.raw

    flags = [f"-arch=sm_{architecture}", "-std=c++17", "-default-device", f"-I{INCLUDE}"]
    options = (ctypes.c_char_p * len(flags))(*map(os.fsencode, flags))
    text = source.encode(errors="surrogateescape")
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), text, name.encode(), 0, None, None)
    try:
        if status := nvrtc.nvrtcCompileProgram(program, len(flags), options):
            report = fetch("ProgramLog").rstrip(b"\0").decode(errors="replace")
            raise compile_error(f"NVRTC (status {status})", report)
        return fetch("CUBIN")
    finally:
        nvrtc.nvrtcDestroyProgram(ctypes.byref(program))
