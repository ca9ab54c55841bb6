"""Cache keys: digests of everything that a module's content depends on."""

import hashlib
import os
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from symgraph.compiler import prebuilt
from symgraph.compiler.function_graph import FunctionGraph
from symgraph.compiler.options import Options, Target
from symgraph.graph import Check, Constant, Op, Origin, Size, TensorType, Variable, sizes
from symgraph.graph.sizes import Atom, Call
from symgraph.ops.c_op import C_CODE, COp
from symgraph.ops.user_ops import Wrapper, runs_in_python, unwrapped
from symgraph.rewrites import RULES


def digest(parts: Iterable[Any]) -> str:
    hasher = hashlib.sha256()
    for part in parts:
        data = part if isinstance(part, bytes) else ascii(part).encode()
        hasher.update(b"%d:" % len(data))
        hasher.update(data)
    return hasher.hexdigest()[:40]


def _contents(paths: Iterable[Path]) -> Iterator[Any]:
    for path in paths:
        yield path.name
        yield path.read_bytes() if path.is_file() else None


@cache
def runtime_sources() -> str:
    return digest(_contents(prebuilt.runtime_sources()))


@cache
def own_sources() -> str:
    def files(folder: str | Path) -> Iterator[Any]:
        for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
            if entry.is_file() and not entry.name.endswith(".so"):  # Those follow from the rest.
                with open(entry, "rb", buffering=0) as file:
                    yield from (entry.name, file.read())
            elif entry.is_dir() and entry.name != "__pycache__":
                yield from files(entry.path)

    return digest(files(C_CODE.parent))


def module_fingerprint(graph: FunctionGraph, options: Options, target: Target) -> Iterator[Any]:
    """Names and source lines are left out: Python supplies those of the present graph."""
    yield from (own_sources(), np.__version__, target)
    yield options.changed(workspace_limit=None)  # Only plans depend on that.
    yield list(RULES)
    yield from structure(graph)


def users_fingerprint(
    expanded: FunctionGraph, origins: Sequence[Origin], options: Options, target: Target
) -> Iterator[Any]:
    """For a graph once users' gradients and rewrite rules have run, which may bring in anything."""
    yield from structure(expanded, origins)
    ops = [unwrapped(node.op) for node in expanded.nodes]
    for op in {
        op.identity: op for op in ops if isinstance(op, COp) and not op._is_built_in
    }.values():
        yield op.main, op.capturable, op.array_inputs, op.libraries.get(target.device)
        yield op.concurrent, op.only_launches(options.kernels)
        yield from _code_of(op, target.device)


def _code_of(op: COp, device: str) -> Iterator[Any]:
    from symgraph.compiler import sections  # Functions without users' ops do without it.

    yield (added := op._additions(device))
    headers = sections.headers_in("\n".join(added.sections), C_CODE, added.include_dirs)
    files = [*op.section_files(device), *headers]
    yield from _contents(sections.with_local_headers(files, added.include_dirs))


def structure(graph: FunctionGraph, origins: Sequence[Origin] = ()) -> Iterator[Any]:
    numbers: dict[Any, int] = {origin: position for position, origin in enumerate(origins)}

    def number(item: Any) -> int:
        return numbers.setdefault(item, len(numbers))

    def atom_text(atom: Atom) -> str:
        if isinstance(atom, Call) and atom not in texts:
            texts[atom] = digest([atom.function.name, *map(text, atom.args)])
        return texts[atom] if isinstance(atom, Call) else f"n{number(atom)}"

    def text(size: Size | None) -> str:
        return "" if size is None else sizes.show(size, atom_text)

    def described(variable: Variable) -> Any:
        if variable in numbers:
            return numbers[variable]
        position, type_ = number(variable), variable.type
        if type_ not in types:
            types[type_] = ascii([type_.dtype.str, *map(text, (*type_.shape, type_.value))])
        data = digest([variable.value.tobytes()]) if isinstance(variable, Constant) else None
        return position, types[type_], data

    def spelled(op: Op) -> Any:
        """A module has nothing of an op in Python, so it serves any other in the same place."""
        if op._is_built_in or not (isinstance(op, Wrapper) or runs_in_python(op)):
            return type(op).__module__, type(op).__qualname__, op.identity[1]
        if isinstance(op, Wrapper):
            return type(op).__name__, spelled(op.op), op.details
        return number(op.identity), op.array_inputs

    def condition(check: Check) -> Any:
        return text(check.left), text(check.right), check.is_equality, check.message, check.error

    types: dict[TensorType, str] = {}
    texts: dict[Atom, str] = {}
    for group in (graph.arguments, graph.state):
        yield [described(variable) for variable in group]
    for node in graph.nodes:
        is_size = node.outputs[0].type.value is not None and not node.inputs
        yield (
            is_size or spelled(node.op),
            number(node.origin),
            [*map(described, node.inputs + node.outputs)],
            [*map(condition, node.checks)],
        )
    for group in (graph.results, list(graph.updates), list(graph.updates.values())):
        yield [described(variable) for variable in group]
    yield [(atom_text(atom), described(variable)) for atom, variable in graph.measured.items()]
    yield [(atom_text(atom), position) for atom, position in graph.scalars.items()]
    for found in graph.checks:
        shapes = [[*map(text, shape)] for shape in found.shapes]
        yield condition(found.check), number(found.origin), shapes
