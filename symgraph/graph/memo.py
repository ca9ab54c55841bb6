"""Results of pure functions, kept while a function is compiled or an optimizer is built.

The layers of a network repeat few types and index expressions. A cache that outlived that
would keep graphs alive, since a size may refer to a variable.
"""

import functools
import gc
import os
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Any])

_tables: ContextVar[dict[Any, dict[Any, Any]] | None] = ContextVar("memo", default=None)


class _CollectorPause:
    """Keeps the garbage collector off while any thread is within it."""

    def __init__(self) -> None:
        self._lock, self._depth, self._was_collecting = threading.RLock(), 0, False
        os.register_at_fork(after_in_child=self._forget_other_threads)

    def __enter__(self) -> None:
        with self._lock:
            self._depth += 1
            self._was_collecting |= gc.isenabled()
            gc.disable()

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._depth = max(self._depth - 1, 0)
            if not self._depth:
                self._resume()

    def _resume(self) -> None:
        if self._was_collecting:
            gc.enable()
        self._was_collecting = False

    def _forget_other_threads(self) -> None:
        self._lock, self._depth = threading.RLock(), 0
        self._resume()


_PAUSE = _CollectorPause()


@contextmanager
def remembering() -> Iterator[None]:
    """It also pauses the garbage collector, which would scan the growing graphs again and again."""
    token = _tables.set(defaultdict(dict))
    try:
        with _PAUSE:
            yield
    finally:
        _tables.reset(token)


def table_of(owner: Any) -> dict[Any, Any] | None:
    """Where `owner` can keep its results. None unless within `remembering`."""
    tables = _tables.get()
    return None if tables is None else tables[owner]


def remembered(function: F) -> F:
    """Decorate a function of hashable arguments, given by position. Its results are shared."""

    @functools.wraps(function)
    def call(*args: Any) -> Any:
        if (tables := _tables.get()) is None:
            return function(*args)
        table = tables[function]
        if (result := table.get(args, table)) is table:
            result = table[args] = function(*args)
        return result

    return cast(F, call)
