"""Makes the files of an export."""

import re
import shutil
import tempfile
from pathlib import Path
from typing import Any

from symgraph.compiler import cache, toolchain
from symgraph.compiler.build import Module
from symgraph.compiler.c_text import c_string, render
from symgraph.compiler.fingerprint import digest
from symgraph.compiler.function_graph import FunctionGraph
from symgraph.compiler.options import KERNELS, Options, Target
from symgraph.ops.c_op import C_CODE
from symgraph.runtime.export.folder import checksum, publish
from symgraph.runtime.export.needs import Needs, calls_python, needs_of
from symgraph.runtime.export.variables import arrays_of, as_text, write_weights

_SOURCES = C_CODE / "export"
_WEIGHTS, _RUNTIME = "weights.safetensors", "libsymgraph.so"
_SAMPLE = ("main.c", "npy.h", "Makefile")  # A start for users, who may edit these.


def export(
    folder: Path, name: str, graph: FunctionGraph, module: Module, options: Options, target: Target
) -> None:
    _check_name(name)
    _refuse_python(graph, module)
    needs, arrays = needs_of(module, target), arrays_of(graph)
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".draft-", dir=folder) as scratch:
        draft = Path(scratch).absolute()
        subfolder = _copy_module(module, needs, draft)
        values = {
            **arrays._asdict(),
            "name": name,
            "signature": arrays.signature,
            "needs": needs,
            "weights": _WEIGHTS,
            "module": subfolder,
            "runtime": _RUNTIME,
            "bundled": [f"{subfolder}/{path.name}" for path in needs.bundled],
            "tensor_type": (_SOURCES / "tensor.h").read_text(),
        }
        texts = {f"{name}.h": "header.h", **{n: n for n in ("main.c", "Makefile", "README.md")}}
        for file, template in texts.items():
            text = render(f"export/{template}", **values)
            (draft / file).write_text(text, "utf-8", "surrogateescape")
        shutil.copyfile(_SOURCES / "npy.h", draft / "npy.h")
        write_weights(draft / _WEIGHTS, arrays.shared)
        _build_library(draft / f"lib{name}.so", _library_source(module, options, values), needs)
        publish(draft, folder, editable=_SAMPLE)


def _check_name(name: str) -> None:
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name):
        raise ValueError(f"name starts the names in C, so it must be an identifier, not {name!r}")
    if name.split("_")[0] in ("sg", "npy"):
        raise ValueError(f"names that start like {name!r} are taken in an export; choose another")


def _refuse_python(graph: FunctionGraph, module: Module) -> None:
    if module.callbacks:
        nodes, problem = module.callbacks, "an op in Python"
    elif graph.has_users_ops and calls_python(module):
        nodes = [node for node in graph.nodes if not node.op._is_built_in]
        problem = "C code that calls Python, as that of Theano's ops does"
    else:
        return
    names = ", ".join(dict.fromkeys(f"{node.op.label} ({node.origin.place})" for node in nodes))
    raise ValueError(
        f"an export runs without Python, but the function has {problem}: {names}; "
        "use built-in operations or a symgraph.COp in its place"
    )


def _copy_module(module: Module, needs: Needs, draft: Path) -> str:
    """Into a subfolder named after its contents, so that no library meets another's module."""
    patterns = toolchain.MODULE_LIBRARY, "*.bin", "*.cubin"
    parts = [path for pattern in patterns for path in sorted(module.folder.glob(pattern))]
    files = {_RUNTIME: module.runtime, **{path.name: path for path in (*parts, *needs.bundled)}}
    subfolder = draft / f"module-{digest([*map(checksum, files.values())])[:12]}"
    subfolder.mkdir()
    for name, path in files.items():
        shutil.copyfile(path, subfolder / name)
    return subfolder.name


def _library_source(module: Module, options: Options, values: dict[str, Any]) -> str:
    limit = -1 if options.workspace_limit is None else min(options.workspace_limit, 2**63 - 1)
    allows_tf32, kernels = options.allows_tf32, KERNELS.index(options.kernels)
    return render(
        "export/library.cpp",
        c_string=c_string,
        settings=map(int, (allows_tf32, bool(options.deterministic), kernels, limit)),
        origins=[as_text(text) for at in module.origins for text in (at.operation, at.place)],
        **values,
    )


def _build_library(library: Path, text: str, needs: Needs) -> None:
    source = library.with_suffix(".cpp")
    source.write_text(text)
    flags = [f"-I{_SOURCES}", str(_common_code()), f"-Wl,-soname,{library.name}"]
    if needs.preloaded:
        folders = ["$ORIGIN/lib", *(str(needs.libraries[name].parent) for name in needs.preloaded)]
        flags += ["-Xlinker", "-rpath", "-Xlinker", ":".join(dict.fromkeys(folders))]
    toolchain.compile_library(source, library, flags, [toolchain.Library("dl")])
    source.unlink()


def _common_code() -> Path:
    """The object file that all exports link."""
    sources = [*sorted(_SOURCES.iterdir()), toolchain.INCLUDE / "symgraph.h"]
    flags = ["-Og"]  # It only passes arrays on, and this compiles in the least time.
    key = digest([[path.read_bytes() for path in sources], flags, toolchain.host_identity()])

    def fill(entry: Path) -> None:
        toolchain.compile_object(_SOURCES / "model.cpp", entry / "model.o", flags, [])

    return cache.provide(f"export-{key}", fill) / "model.o"
