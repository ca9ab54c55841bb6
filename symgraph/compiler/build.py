"""Finds a function's native module in the cache, or builds it."""

from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from symgraph.compiler import cache, nvidia, prebuilt, toolchain
from symgraph.compiler.fingerprint import digest, module_fingerprint, own_sources, runtime_sources
from symgraph.compiler.function_graph import FunctionGraph
from symgraph.compiler.host_code import build_host_code
from symgraph.compiler.memory import constant_data
from symgraph.compiler.module_source import DEVICE_FILE, print_module
from symgraph.compiler.options import Options, Target
from symgraph.compiler.passes import scheduled
from symgraph.compiler.toolchain import Library
from symgraph.compiler.workers import Workers
from symgraph.ops.c_op import C_CODE

_PART_LENGTH = 6000  # Of source that takes NVRTC a few times as long as starting a program does.


@dataclass(frozen=True)
class Module:
    """A folder that `sg_open` takes, and the runtime library that has that function."""

    folder: Path
    runtime: Path
    arguments_on_host: frozenset[int]  # Those that are used as sizes.
    has_openmp: bool

    @property
    def source(self) -> str:
        files = [*sorted(self.folder.glob("*.cpp")), self.folder / DEVICE_FILE]
        return "\n".join(file.read_text("utf-8", "replace") for file in files if file.exists())


def _library(name: str) -> Library:
    if name in nvidia.HEADERS:
        return nvidia.nvidia_library(name)
    return toolchain.openblas() if name == "blas" else Library(name)


def tuning_folder() -> Path:
    """Where the runtime keeps the fastest algorithms. Other sources may number them otherwise."""
    return cache.cache_root() / f"tuning-{own_sources()}"


def build_runtime(device: str) -> Path:
    """The library with plans, the arena and capture, which all modules of a device kind share."""
    if device == "cpu" and (installed := prebuilt.installed_runtime()):
        return installed
    libraries = [_library("cudart")] if device == "cuda" else []
    libraries.append(Library("dl"))
    # A first start on a GPU waits for this build. -Og takes a third less time than -O1, and adds a
    # fraction of a microsecond to a call, which a launch dwarfs.
    flags = ["-Og", "-DSG_CUDA", "-pthread"] if device == "cuda" else prebuilt.RUNTIME_FLAGS
    source = C_CODE / "runtime" / "runtime.cpp"
    return cached_library("libsymgraph.so", source, flags, [runtime_sources()], libraries)


def cached_library(
    name: str,
    source: Path,
    flags: Sequence[str],
    versions: Sequence[str],
    libraries: Sequence[Library] = (),
) -> Path:
    """A shared library, built unless the cache has it for these `versions` of its sources."""
    identities = [library.identity for library in libraries]
    key = f"{source.stem}-" + digest([versions, flags, identities, toolchain.host_identity()])

    def fill(folder: Path) -> None:
        toolchain.compile_large_library(source, folder / name, flags, libraries)

    return cache.provide(key, fill) / name


def build_module(graph: FunctionGraph, options: Options, target: Target) -> Module:
    tools = [toolchain.host_identity(), target.is_gpu and _library("nvrtc").identity]
    with Workers() as pool:
        runtime = pool.submit(build_runtime, target.device)
        key, found = _look_up(digest([*tools, *module_fingerprint(graph, options, target)]))
        folder, notes = found or _build_entry(key, graph, options, target, pool)
        return Module(folder, runtime.result(), frozenset(notes["on_host"]), notes["has_openmp"])


def _look_up(key: str) -> tuple[str, tuple[Path, Any] | None]:
    """The key that the module has with the present libraries, and its entry if there is one.

    Which libraries a module needs is known only once it is built, so its entry lists them, and a
    change in any of them leads to another entry.
    """
    while found := cache.find(key):
        _, notes = found
        libraries = [_library(name).identity for name in notes["libraries"]]
        if libraries == list(notes["libraries"].values()):
            break
        key = digest([key, libraries])
    return key, found


def _build_entry(
    key: str, graph: FunctionGraph, options: Options, target: Target, pool: Executor
) -> tuple[Path, Any]:
    program = scheduled(graph, options, target)
    source = print_module(program, graph.origins, target, options)
    libraries = [_library(name) for name in source.libraries]
    notes: dict[str, Any] = {
        "libraries": {library.name: library.identity for library in libraries},
        "on_host": sorted(program.graph.scalars.values()),
    }

    def fill(folder: Path) -> Any:
        (folder / "constants.bin").write_bytes(constant_data(program))
        host = pool.submit(build_host_code, folder, source.host, libraries)
        if source.device is not None and target.architecture is not None:
            _build_device_code(folder, source.device, target.architecture)
        notes["has_openmp"] = host.result()
        return notes

    return cache.create(key, fill), notes


def _build_device_code(folder: Path, source: str, architecture: int) -> None:
    """Deals the kernels out to several NVRTC programs, which compile at the same time."""
    (folder / DEVICE_FILE).write_text(source, "utf-8", "surrogateescape")
    parts = min(toolchain.processors(), 1 + len(source) // _PART_LENGTH)

    def compile_part(part: int) -> bytes:
        choice = f"#define SG_IN_PART(number) (number % {parts} == {part})\n#line 1\n"
        return nvidia.compile_kernels(choice + source, DEVICE_FILE, architecture)

    with Workers(parts) as pool:
        for part, code in enumerate(pool.map(compile_part, range(parts))):
            (folder / f"kernels{part}.cubin").write_bytes(code)
