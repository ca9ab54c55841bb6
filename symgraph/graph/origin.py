"""Where a node came from: the user's operation and source line, for error messages."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, ParamSpec, TypeVar

import numpy as np

from symgraph.graph.sizes import show_shape

P = ParamSpec("P")
R = TypeVar("R")

AxisError: type[Exception] = getattr(np, "exceptions", np).AxisError
_DESCRIBED = (AxisError, ValueError, TypeError, IndexError, OverflowError, NotImplementedError)
_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


@dataclass(frozen=True, eq=False)
class Origin:
    """One call that a user made. All the nodes that it built share this object."""

    operation: str
    file: str
    line: int

    @property
    def place(self) -> str:
        return f"{os.path.basename(self.file)}:{self.line}"

    def describe(self, shapes: Iterable[Iterable[Any]], problem: str) -> str:
        operands = " and ".join(map(show_shape, shapes))
        return f"{self.operation}: {operands + ': ' if operands else ''}{problem} ({self.place})"


_current: ContextVar[Origin | None] = ContextVar("origin", default=None)


def current_origin(operation: str) -> Origin:
    """The operation in progress, or else a new one at the user's line."""
    if origin := _current.get():
        return origin
    frame = sys._getframe()
    while frame.f_back and frame.f_code.co_filename.startswith(_PACKAGE):
        frame = frame.f_back
    return Origin(operation, frame.f_code.co_filename, frame.f_lineno)


class building:  # noqa: N801
    """Attribute the nodes built and the errors raised inside to `origin`."""

    __slots__ = ("_operands", "_origin", "_token")

    def __init__(self, origin: Origin, operands: Iterable[Any] = ()) -> None:
        self._origin, self._operands = origin, operands

    def __enter__(self) -> None:
        self._token = _current.set(self._origin)

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        _current.reset(self._token)
        if error is not None and kind in _DESCRIBED and not hasattr(error, "origin"):
            described = kind(self._origin.describe(_shapes(self._operands), str(error)))
            described.origin = self._origin
            raise described.with_traceback(traceback) from None


def perform(name: str, function: Callable[..., R], /, *args: Any, **kwargs: Any) -> R:
    """Call `function` as the user's operation `name`, unless it is a step of another one."""
    if _current.get():
        return function(*args, **kwargs)
    with building(current_origin(name), args):
        return function(*args, **kwargs)


def operation(function: Callable[P, R]) -> Callable[P, R]:
    """Decorate a public function, so that errors open with its name and end with its caller."""

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        return perform(function.__name__, function, *args, **kwargs)

    return call


def _shapes(operands: Iterable[Any]) -> Iterator[Iterable[Any]]:
    for operand in operands:
        if isinstance(operand, (list, tuple)):
            yield from _shapes(operand)
        elif shape := getattr(getattr(operand, "type", operand), "shape", ()):
            yield shape
