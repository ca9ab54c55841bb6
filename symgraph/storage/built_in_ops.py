"""Built-in ops by the names of their classes, and their fields as the annotations describe them.

A new op is found by itself. The names are part of the format: see versions.py before a rename.
"""

import enum
import operator
import types
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, Literal, get_args, get_origin, get_type_hints

import numpy as np

from symgraph.graph import Op
from symgraph.graph.node import _is_core
from symgraph.graph.traversal import depth_first
from symgraph.ops.approximate import Approximate
from symgraph.ops.biased_matmul import BiasedMatMul
from symgraph.ops.ctc import CudnnCtcLoss
from symgraph.ops.elementwise import FUNCTIONS, ScalarFunction
from symgraph.ops.exchange import Meeting
from symgraph.ops.fused_attention import Fused
from symgraph.ops.reduce import PartialReduce
from symgraph.ops.sizes import SizeValue
from symgraph.ops.small_matmul import SmallMatMul
from symgraph.ops.unfold import Unfold
from symgraph.ops.user_ops import Callback, Collect, HeldSize, Holding
from symgraph.ops.window_loops import Windowed
from symgraph.storage.container import dtype_named

# Only the compiler makes these, so no file has them, and they are free to change.
_INTERNAL = (
    Callback,
    Collect,
    CudnnCtcLoss,
    Fused,
    HeldSize,
    Holding,
    Meeting,
    PartialReduce,
    SizeValue,
    Approximate,
    BiasedMatMul,
    SmallMatMul,
    Unfold,
    Windowed,
)
_ERRORS = (IndexError, OverflowError, TypeError, ValueError)


def is_ours(op: Op) -> bool:
    return _is_core(type(op))


def stored_classes() -> list[type[Op]]:
    kinds = depth_first([Op], lambda kind: kind.__subclasses__())
    return [kind for kind in kinds if _is_core(kind) and not issubclass(kind, _INTERNAL)]


@cache
def _table() -> dict[str, type[Op]]:
    return {kind.__name__: kind for kind in stored_classes()}


_hints: Callable[[type], dict[str, Any]] = cache(get_type_hints)


def written(op: Op, number_of: Callable[[Op], int]) -> tuple[str, dict[str, Any]]:
    """The op's name and fields. `number_of` stores a user's op that is one of them."""

    def field(value: Any, hint: Any) -> Any:
        if get_origin(hint) is tuple:
            return [field(item, get_args(hint)[0]) for item in value]
        if value is None or isinstance(value, str):
            return value if value is None else str(value)
        if hint is Op:
            return number_of(value)
        if hint in (bool, float):
            return hint(value)
        if isinstance(value, (np.dtype, enum.Enum, ScalarFunction)):
            return value.name
        return value.__name__ if isinstance(value, type) else operator.index(value)

    name, hints = type(op).__name__, _hints(type(op))
    if _table().get(name) is not type(op):
        raise TypeError(f"{name} is internal to the compiler, so it cannot be saved")
    fields = {key: field(value, hints[key]) for key, value in op.fields.items()}
    for key, value in fields.items():
        _field(value, hints[key], lambda number: op)  # It must load again.
    return name, fields


def read(name: str, fields: Mapping[str, Any], users_op: Callable[[Any], Op]) -> Op:
    if (kind := _table().get(name)) is None:
        raise ValueError(f"there is no built-in op {name!r}; a later symgraph may have it")
    hints = _hints(kind)
    if unknown := fields.keys() - kind.__dataclass_fields__.keys():
        raise ValueError(f"{name} has no field {min(unknown)!r}; a later symgraph may have it")
    return kind(**{key: _field(value, hints[key], users_op) for key, value in fields.items()})


def _field(value: Any, hint: Any, users_op: Callable[[Any], Op]) -> Any:
    """Fields become C text, so each must be exactly what its annotation says."""
    origin, arguments = get_origin(hint), get_args(hint)
    if hint is Op:
        return users_op(value)
    if hint is np.dtype:
        return dtype_named(value)
    if origin is tuple and type(value) is list:
        return tuple(_field(item, arguments[0], users_op) for item in value)
    if type(value) in (arguments if origin is types.UnionType else [hint]):
        if type(value) is not int or -(2**63) <= value < 2**63:
            return value
    elif type(value) is str and value in (choices := _choices(hint)):
        return choices[value]
    raise ValueError(f"{value!r:.50} is no value for an op's field of type {hint}")


def _choices(hint: Any) -> Mapping[str, Any]:
    """The values of a type that go by name."""
    if hint is ScalarFunction:
        return FUNCTIONS
    if hint == type[Exception]:
        return {error.__name__: error for error in _ERRORS}
    if get_origin(hint) is Literal:
        return {choice: choice for choice in get_args(hint)}
    return hint.__members__ if isinstance(hint, enum.EnumMeta) else {}
