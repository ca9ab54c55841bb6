"""Makes the files of a module that the cache lacks."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from symgraph.compiler import cache, nvidia, progress, toolchain
from symgraph.compiler.function_graph import FunctionGraph
from symgraph.compiler.host_code import build_host_code
from symgraph.compiler.libraries import library_named
from symgraph.compiler.memory import constant_data
from symgraph.compiler.module_source import DEVICE_FILE, ModuleSource, print_module
from symgraph.compiler.options import Options, Target
from symgraph.compiler.passes import scheduled
from symgraph.compiler.program import Program, meeting_of
from symgraph.compiler.workers import Workers, in_parallel
from symgraph.graph import Origin
from symgraph.graph.memo import remembering
from symgraph.graph.origin import current_origin

_PART_LENGTH = 6000  # Of source that takes NVRTC a few times as long as starting a program does.


def build_entry(
    key: str, graph: FunctionGraph, origins: Sequence[Origin], options: Options, target: Target
) -> tuple[Path, Any]:
    title = f"compiling the function at {current_origin('compile').place} for {target.device}"
    with progress.reporting(title) as task:
        with remembering():
            task.stage = "1/3 optimizing"
            program = scheduled(graph, options, target)
            task.stage = "2/3 writing code"
            source = print_module(program, origins, target, options)
        task.stage = "3/3 building"
        return _store(key, program, source, target)


def _store(key: str, program: Program, source: ModuleSource, target: Target) -> tuple[Path, Any]:
    libraries = [library_named(name) for name in source.libraries]
    notes: dict[str, Any] = {
        "libraries": {library.name: library.identity for library in libraries},
        "has_collectives": any(map(meeting_of, program.steps)),
        "on_host": sorted(program.graph.scalars.values()),
    }

    def fill(folder: Path) -> Any:
        (folder / "constants.bin").write_bytes(constant_data(program))
        with Workers() as pool:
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

    for part, code in enumerate(in_parallel(compile_part, range(parts), parts)):
        (folder / f"kernels{part}.cubin").write_bytes(code)
