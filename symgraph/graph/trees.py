"""Arrays nested in tuples, lists and dicts."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from symgraph.graph.leaves import as_variable
from symgraph.graph.variable import Variable


class Tree:
    """The arrays in a nest, and how to put others in their places. None holds none."""

    def __init__(self, nest: Any) -> None:
        self._nest = nest
        found = dict(_leaves(nest, ""))
        self.paths = list(found)
        self.arrays = [as_variable(leaf) for leaf in found.values()]

    def holding(self, arrays: Iterable[Variable]) -> Any:
        return _filled(self._nest, iter(arrays))

    def in_order_of(self, other: Tree, problem: str) -> list[Variable]:
        """The arrays, which must have the places that those of `other` have."""
        if sorted(self.paths) != sorted(other.paths):
            raise TypeError(f"{problem}: {other._outline()} and {self._outline()}")
        found = dict(zip(self.paths, self.arrays, strict=True))
        return [found[path] for path in other.paths]

    def _outline(self) -> str:
        return str(_filled(self._nest, (str(array.type) for array in self.arrays)))


def _is_numbers(value: Any) -> bool:
    """A list of plain numbers is one array, as everywhere else."""
    return (
        isinstance(value, list)
        and bool(value)
        and all(isinstance(item, (int, float)) or _is_numbers(item) for item in value)
    )


def _branches(nest: Any) -> Iterable[tuple[Any, Any]] | None:
    if isinstance(nest, Mapping):
        return nest.items()
    if isinstance(nest, (tuple, list)) and not _is_numbers(nest):
        return enumerate(nest)
    return () if nest is None else None


def _leaves(nest: Any, path: str) -> Iterator[tuple[str, Any]]:
    if (branches := _branches(nest)) is None:
        yield path, nest
    for key, branch in branches or ():
        yield from _leaves(branch, f"{path}[{key!r}]")


def _filled(nest: Any, leaves: Iterator[Any]) -> Any:
    if (branches := _branches(nest)) is None:
        return next(leaves)
    filled = {key: _filled(branch, leaves) for key, branch in branches}
    if nest is None or isinstance(nest, Mapping):
        return None if nest is None else filled
    is_named = hasattr(nest, "_fields")
    return type(nest)(*filled.values()) if is_named else type(nest)(filled.values())
