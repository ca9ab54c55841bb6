"""Results of pure functions, kept while a function is compiled or an optimizer is built.

The layers of a network repeat few types and index expressions. A cache that outlived that
would keep graphs alive, since a size may refer to a variable.
"""

import functools
import gc
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Any])

_tables: ContextVar[dict[Any, dict[Any, Any]] | None] = ContextVar("memo", default=None)


@contextmanager
def remembering() -> Iterator[None]:
    """It also pauses the garbage collector, which would scan the growing graphs again and again."""
    token, was_collecting = _tables.set(defaultdict(dict)), gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        _tables.reset(token)
        if was_collecting:
            gc.enable()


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
