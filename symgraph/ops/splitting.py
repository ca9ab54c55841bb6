"""Cutting an array into parts along an axis."""

import operator
from itertools import pairwise
from typing import Any

import numpy as np

from symgraph.graph import Variable, as_variable, operation
from symgraph.ops.arithmetic import minimum
from symgraph.ops.broadcast import AssertSize
from symgraph.ops.sizes import checked_axis, dim


def _section_count(indices_or_sections: Any) -> int | None:
    """The number of sections, or None if the places to cut at are given."""
    if isinstance(indices_or_sections, Variable):
        if indices_or_sections.ndim:
            return None
        raise TypeError("the number of sections must be a plain integer")
    if np.iterable(indices_or_sections):
        return None
    if (count := operator.index(indices_or_sections)) < 1:
        raise ValueError(f"there must be at least one section, not {count}")
    return count


def _between(x: Variable, bounds: list[Any], axis: int) -> list[Variable]:
    return [x[(*[slice(None)] * axis, slice(*pair))] for pair in pairwise(bounds)]


@operation
def array_split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Variable]:
    """Cut at the given positions, or into sections of which the first may be longer by one."""
    x = as_variable(ary)
    axis, count = checked_axis(axis, x.ndim), _section_count(indices_or_sections)
    if count is None:
        return _between(x, [None, *indices_or_sections, None], axis)
    length, longer = divmod(dim(x, axis), count)
    return _between(x, [n * length + minimum(n, longer) for n in range(count + 1)], axis)


@operation
def split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Variable]:
    """Cut at the given positions, or into a number of equal sections."""
    x = as_variable(ary)
    axis, count = checked_axis(axis, x.ndim), _section_count(indices_or_sections)
    if count is None:
        return array_split(x, indices_or_sections, axis)
    length = dim(x, axis) // count
    x = AssertSize(axis, f"axis {axis} has no {count} equal sections")(x, length * count)
    return _between(x, [n * length for n in range(count + 1)], axis)
