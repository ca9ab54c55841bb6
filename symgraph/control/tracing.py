"""What the three forms of control flow share as they call a user's function."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from symgraph.graph import Strength, Variable, as_variable, dtypes
from symgraph.graph.scope import LOOP_STEPS
from symgraph.ops.cast import astype


@contextmanager
def in_body(step: Variable) -> Iterator[None]:
    token = LOOP_STEPS.set((*LOOP_STEPS.get(), step))
    try:
        yield
    finally:
        LOOP_STEPS.reset(token)


def predicate(value: Any, role: str) -> Variable:
    """A boolean scalar. A number is true if it is not zero."""
    variable = as_variable(value)
    if variable.ndim:
        raise TypeError(f"{role} must be a scalar, not {variable.type}; reduce it with any or all")
    return astype(variable, dtypes.BOOL)


def gives_way(weak: Variable, other: Variable) -> bool:
    """Whether `weak` is as good as a Python number, and the dtype of `other` can hold it."""
    fits = dtypes.category(weak.dtype) <= dtypes.category(other.dtype)
    return weak.strength is Strength.WEAK and weak.dtype != other.dtype and fits
