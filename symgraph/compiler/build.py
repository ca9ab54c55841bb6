"""Finds a function's native module in the cache, or builds it."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from symgraph.compiler import cache, prebuilt, progress, toolchain
from symgraph.compiler.fingerprint import (
    digest,
    module_fingerprint,
    own_sources,
    runtime_sources,
    users_fingerprint,
)
from symgraph.compiler.function_graph import FunctionGraph
from symgraph.compiler.libraries import library_named
from symgraph.compiler.options import Options, Target
from symgraph.compiler.toolchain import Library
from symgraph.compiler.workers import Workers
from symgraph.graph import Node, Origin, Shared
from symgraph.graph.memo import remembering
from symgraph.graph.records import record
from symgraph.ops.c_op import C_CODE
from symgraph.ops.collectives import Collective


@record
class Module:
    """A folder that `sg_open` takes, and the runtime library that has that function."""

    folder: Path
    runtime: Path
    arguments_on_host: frozenset[int]  # Those that are used as sizes.
    has_openmp: bool
    has_collectives: bool
    origins: Sequence[Origin]  # It refers to the user's operations by their position here.
    callbacks: Sequence[Node]  # For each op that it has Python run, a node.
    adopted: Sequence[Shared]  # See `FunctionGraph`.

    @property
    def source(self) -> str:
        files = [*sorted(self.folder.glob("*.cpp")), *self.folder.glob("*.cu")]
        return "\n".join(file.read_text("utf-8", "replace") for file in files)


def tuning_folder() -> Path:
    """Where the runtime keeps the fastest algorithms. Other sources may number them otherwise."""
    return cache.provide(f"tuning-{own_sources()}", lambda folder: None) / "records"


def build_runtime(device: str) -> Path:
    """The library with plans, the arena and capture, which all modules of a device kind share."""
    if device == "cpu" and (installed := prebuilt.installed_runtime()):
        return installed
    libraries = [library_named("cudart")] if device == "cuda" else []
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
        with progress.reporting(f"building {name}, which all functions share"):
            toolchain.compile_large_library(source, folder / name, flags, libraries)

    return cache.provide(key, fill) / name


def build_module(graph: FunctionGraph, options: Options, target: Target) -> Module:
    if target.is_distributed and not _may_communicate(graph, options):
        target = replace(target, is_distributed=False)  # It is the module of a single process.
    tools = [toolchain.host_identity(), target.is_gpu and library_named("nvrtc").identity]
    callbacks: Sequence[Node] = ()
    with Workers() as pool:
        runtime = pool.submit(build_runtime, target.device)
        with remembering():
            origins = graph.origins
            parts = [*tools, *module_fingerprint(graph, options, target)]
            if graph.has_users_ops or options.users_rules:
                graph, callbacks = _with_users_code_run(graph, options)
                checking = (found.origin for found in graph.checks)
                origins = list(dict.fromkeys([*origins, *graph.origins, *checking]))
                parts += users_fingerprint(graph, origins, options, target)
            key = digest(parts)
        with cache.one_rank_at_a_time(key):
            key, found = _look_up(key)
            if found:
                progress.log("DEBUG", f"found a function in the cache, in {found[0]}")
            else:
                from symgraph.compiler.module_files import (
                    build_entry,  # A hit needs none of the passes.
                )

                found = build_entry(key, graph, origins, options, target)
        folder, notes = found
        noted = frozenset(notes["on_host"]), notes["has_openmp"], notes["has_collectives"]
        return Module(folder, runtime.result(), *noted, origins, callbacks, graph.adopted)


def _may_communicate(graph: FunctionGraph, options: Options) -> bool:
    runs_users_code = graph.has_users_ops or bool(options.users_rules)
    return runs_users_code or graph.has(Collective)


def _with_users_code_run(
    graph: FunctionGraph, options: Options
) -> tuple[FunctionGraph, list[Node]]:
    """What users' gradients and rules do is known only from their results, so they run first."""
    # Other functions from the cache do without these.
    from symgraph.compiler.passes import differentiated
    from symgraph.compiler.user_ops import with_callbacks

    return with_callbacks(differentiated(graph, options))


def _look_up(key: str) -> tuple[str, tuple[Path, Any] | None]:
    """The key that the module has with the present libraries, and its entry if there is one.

    Which libraries a module needs is known only once it is built, so its entry lists them, and a
    change in any of them leads to another entry.
    """
    while found := cache.find(key):
        _, notes = found
        libraries = [library_named(name).identity for name in notes["libraries"]]
        if libraries == list(notes["libraries"].values()):
            break
        key = digest([key, libraries])
    return key, found
