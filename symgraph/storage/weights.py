"""Pairs named arrays with shared variables."""

from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from typing import Any

import numpy as np

from symgraph.graph import Shared, Variable
from symgraph.runtime.state import as_value_of


def by_name(variables: Iterable[Variable] | Mapping[str, Variable]) -> dict[str, Shared]:
    """Each variable under its key, or else its own name. Names and variables pair one to one."""
    pairs: Iterable[tuple[Any, Any]]
    if isinstance(variables, Mapping):
        pairs = variables.items()
    else:
        listed = [variables] if isinstance(variables, Variable) else variables
        pairs = ((getattr(variable, "name", None), variable) for variable in listed)
    named: dict[str, Shared] = {}
    names: dict[Shared, str] = {}
    for name, variable in pairs:
        if not isinstance(variable, Shared):
            raise TypeError(f"weights go into shared variables, but {variable!r:.80} is not one")
        if not isinstance(name, str):
            raise TypeError(f"{variable!r} needs a name: its own, or a string as its key in a dict")
        if named.setdefault(name, variable) is not variable:
            raise ValueError(f"two variables are named {name!r}")
        if names.setdefault(variable, name) != name:
            raise ValueError(f"one variable cannot take both {names[variable]!r} and {name!r}")
    return named


def matched(
    arrays: Mapping[str, Any], variables: Mapping[str, Shared], ignore: Iterable[str]
) -> tuple[dict[Shared, np.ndarray], list[str]]:
    """The variables' new values, and a line for each name that does not fit."""
    values, problems, patterns = {}, [], list(ignore)
    for name, variable in variables.items():
        if name not in arrays:
            problems.append(f"{name}: missing")
        elif f"{name}#2" in arrays and f"{name}#2" not in variables:
            problems.append(f"{name}: several variables were saved under this name")
        else:
            try:
                values[variable] = as_value_of(variable, arrays[name])
            except (OverflowError, TypeError, ValueError) as error:
                problems.append(f"{name}: {error}")
    for name in arrays:
        if name not in variables and not any(fnmatchcase(name, pattern) for pattern in patterns):
            problems.append(f"{name}: no variable takes it, and `ignore` does not match it")
    return values, problems
