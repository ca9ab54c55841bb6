"""Graphs, functions and shared values in files. docs/saving.md describes the format."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, BinaryIO

from symgraph.graph import Variable
from symgraph.graph.memo import remembering
from symgraph.runtime.device import Device
from symgraph.runtime.state import STATE, set_values
from symgraph.storage import container, limits, versions, weights
from symgraph.storage.atomic import replacing
from symgraph.storage.reader import Reader
from symgraph.storage.user_ops import Classes
from symgraph.storage.writer import Writer

__all__ = ["load", "load_weights", "save"]


def save(path: str | os.PathLike[str], obj: Any) -> None:
    """Write variables, functions and generators, nested in lists, tuples and dicts, to one file.

    Arrays, numbers and strings may stand beside them. The file appears whole or not at all.
    """
    writer = Writer()
    graph = json.dumps(writer.document(obj), separators=(",", ":"), allow_nan=False)
    with replacing(path) as file, STATE.peeking():  # No update comes between two arrays.
        container.write(file, graph, writer.arrays())


def load(
    path: str | os.PathLike[str],
    ops: Iterable[type] | Mapping[str, type] = (),
    *,
    device: str | Device | None = None,
) -> Any:
    """Read what `save` wrote. `ops` are the classes of the user's ops in it.

    Functions are compiled for `device`. Without one, each gets the device that it had, or the
    best that this machine has. A file that is damaged or beyond the limits raises `ValueError`.
    """
    classes, chosen = Classes(ops), None if device is None else Device(device)
    with _reading(path) as file:
        version, graph, arrays = container.read(file)
        document = versions.upgraded(limits.parsed(graph.encode()), version)
        with remembering():
            return Reader(arrays, classes, chosen).document(document)


def load_weights(
    source: str | os.PathLike[str] | Mapping[str, Any],
    variables: Iterable[Variable] | Mapping[str, Variable],
    *,
    ignore: str | Iterable[str] = (),
) -> None:
    """Set shared variables to the arrays of their names, from any safetensors file or a dict.

    `variables` go by their own names, or by their keys in a dict. An array that none of them takes
    must match a pattern in `ignore`, such as `"head.*"`. One `ValueError` names all that is
    missing, left over, or of the wrong shape or dtype, and then no variable has changed.
    """
    named = weights.by_name(variables)
    if isinstance(source, Mapping):
        arrays, title = source, "the weights"
    else:
        with _reading(source) as file:
            arrays, title = container.read_arrays(file), f"the weights in {os.fspath(source)!r}"
    values, problems = weights.matched(
        arrays, named, [ignore] if isinstance(ignore, str) else ignore
    )
    if problems:
        raise ValueError("\n  ".join([f"{title} do not fit, so nothing was loaded:", *problems]))
    set_values(values)


@contextmanager
def _reading(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Opens the file, and turns the failures that are its fault into `ValueError`."""
    with open(os.fspath(path), "rb") as file:
        try:
            yield file
        except Exception as error:
            if _is_about_this_machine(error):
                raise
            is_clear = isinstance(error, (ValueError, NotImplementedError))
            problem = error if is_clear else f"it is malformed ({error!r:.200})"
            raise ValueError(f"cannot load {os.fspath(path)!r}: {problem}") from error


def _is_about_this_machine(error: Exception) -> bool:
    """Such as a missing compiler or package. Any other failure is the file's fault."""
    if isinstance(error, (NotImplementedError, RecursionError)):
        return False
    return isinstance(error, (ImportError, MemoryError, OSError, RuntimeError, Warning))
