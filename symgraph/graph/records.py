"""Frozen dataclasses that are quick to define.

`dataclass` compiles six methods for each class, which took over half of the package's import.
"""

import dataclasses
import inspect
from collections.abc import Callable
from itertools import chain
from operator import attrgetter
from typing import Any, NoReturn, TypeVar, dataclass_transform

T = TypeVar("T")


@dataclasses.dataclass(frozen=True, init=False, repr=False, eq=False)
class _Frozen:
    """Lends its settings to records, so that a frozen dataclass can derive from one."""


@dataclass_transform(frozen_default=True, field_specifiers=(dataclasses.field,))
def record(cls: type[T]) -> type[T]:
    """`dataclass(frozen=True)` for a class whose fields have plain defaults, if any."""
    kind: Any = cls
    inherited = (getattr(base, "__dataclass_fields__", {}) for base in reversed(cls.__mro__[1:]))
    kind.__dataclass_fields__ = dict(chain(*map(dict.items, inherited), _own_fields(cls).items()))
    kind.__dataclass_params__ = _Frozen.__dataclass_params__  # type: ignore[attr-defined]
    fields = dataclasses.fields(kind)
    values = attrgetter(*(field.name for field in fields)) if fields else lambda self: ()

    def equals(self: Any, other: Any) -> Any:
        return values(self) == values(other) if type(self) is type(other) else NotImplemented

    kind.__init__, kind.__repr__ = _initializer(fields), _shown
    kind.__eq__, kind.__hash__ = equals, lambda self: hash(values(self))
    kind.__setattr__ = kind.__delattr__ = _refuse
    return cls


def _own_fields(cls: type) -> dict[str, dataclasses.Field[Any]]:
    """As `dataclass` reads them, from a stand-in for which it needs to compile nothing."""
    if not (annotations := inspect.get_annotations(cls)):
        return {}
    defaults = {name: getattr(cls, name) for name in annotations if hasattr(cls, name)}
    members = {"__annotations__": annotations, "__module__": cls.__module__, "__doc__": "Fields."}
    stand_in: Any = type(cls.__name__, (), members | defaults)
    dataclasses.dataclass(stand_in, init=False, repr=False, eq=False)
    for name in defaults:
        setattr(cls, name, getattr(stand_in, name))
    return stand_in.__dataclass_fields__


def _initializer(fields: tuple[dataclasses.Field[Any], ...]) -> Callable[..., None]:
    names = {field.name for field in fields}
    positional = [field.name for field in fields if not field.kw_only]
    defaults = {f.name: f.default for f in fields if f.default is not dataclasses.MISSING}
    count = len(names) if len(names) == len(positional) else -1

    def initialize(self: Any, /, *args: Any, **kwargs: Any) -> None:
        values = self.__dict__
        if len(args) == count and not kwargs:
            return values.update(zip(positional, args))  # noqa: B905 (the keyword is slow)
        if defaults:
            values.update(defaults)
        values.update(zip(positional, args))  # noqa: B905
        if kwargs:
            values.update(kwargs)
        if (
            len(values) != len(names)
            or len(args) > len(positional)
            or (kwargs and (values.keys() != names or kwargs.keys() & positional[: len(args)]))
        ):
            wanted = ", ".join(field.name for field in fields)
            raise TypeError(f"{type(self).__name__} takes one value for each of ({wanted})")

    return initialize


def _refuse(self: Any, name: str, *value: Any) -> NoReturn:
    raise dataclasses.FrozenInstanceError(f"cannot change {name!r} of {type(self).__name__}")


def _shown(self: Any) -> str:
    fields = (f"{field.name}={getattr(self, field.name)!r}" for field in dataclasses.fields(self))
    return f"{type(self).__qualname__}({', '.join(fields)})"
