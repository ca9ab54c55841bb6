"""Prints the kernels of a function. Those that differ only in their buffers are printed once."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import fields, replace
from functools import cache
from operator import attrgetter
from typing import Any

from symgraph.compiler.statement_source import NAME, KernelSource
from symgraph.loops.instructions import Buffer, Fault, Load, Require, Statement, Store
from symgraph.loops.kernel import Kernel


class KernelSources:
    def __init__(self, print_kernels: Callable[[Sequence[Kernel]], KernelSource]) -> None:
        self._print = print_kernels
        self._names: dict[str, str] = {}  # By text.
        self._printed: dict[Hashable, tuple[str, KernelSource, _Pattern]] = {}

    @property
    def texts(self) -> dict[str, str]:
        """By name."""
        return {name: text.replace(NAME, name) for text, name in self._names.items()}

    def add(self, members: Sequence[Kernel]) -> tuple[str, KernelSource]:
        """The name of the function that runs these kernels, and its source with their buffers."""
        pattern = _Pattern(members)
        if not (found := self._printed.get(pattern.key)):
            source = self._print(members)
            name = self._names.setdefault(source.text, f"kernel_{len(self._names)}")
            found = self._printed[pattern.key] = name, source, pattern
        name, source, first = found
        own: dict[Any, Any] = dict(zip(first.numbers, pattern.numbers, strict=True))
        return name, replace(source, parameters=[own.get(p, p) for p in source.parameters])


class _Pattern:
    """Kernels with their buffers and faults numbered. Equal keys give equal text."""

    def __init__(self, members: Sequence[Kernel]) -> None:
        self.numbers: dict[Buffer | Fault, int] = {}
        self.key = tuple(map(self._kernel, members))

    def _kernel(self, kernel: Kernel) -> Hashable:
        statements = tuple(map(self._statement, (*kernel.instructions, *kernel.effects)))
        settings = _all_but(Kernel, "axes", "instructions", "effects", "origins")(kernel)
        return tuple(kernel.axes.items()), statements, settings

    def _statement(self, statement: Statement) -> Hashable:
        kind: Any = type(statement)
        if isinstance(statement, (Load, Store)):
            buffer = statement.buffer
            number = self.numbers.setdefault(buffer, len(self.numbers))
            return kind, number, buffer.dtype, buffer.shape, _all_but(kind, "buffer")(statement)
        if isinstance(statement, Require):
            number = self.numbers.setdefault(statement.fault, len(self.numbers))
            return kind, number, _all_but(kind, "fault")(statement)
        return statement


@cache
def _all_but(kind: Any, *left_out: str) -> Callable[[Any], Hashable]:
    """Gives the values of a dataclass's other fields."""
    return attrgetter(*(field.name for field in fields(kind) if field.name not in left_out))
