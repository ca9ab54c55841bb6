"""Compares gradients with finite differences."""

from collections.abc import Callable
from typing import Any

import numpy as np

from symgraph.autodiff import grad
from symgraph.graph import Variable, dtypes, leaves_of
from symgraph.graph.leaves import tensor
from symgraph.ops.random import RandomState
from symgraph.runtime.function import compile

_MOST_ELEMENTS = 200  # For each argument. Of larger ones, a random sample is checked.


def check_grad(
    function: Callable[..., Variable],
    *points: Any,
    step: float | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    seed: int = 0,
    **options: Any,
) -> None:
    """Raise `AssertionError` unless the gradient of `function(*variables)` is right at `points`.

    The result is summed with random weights, and differentiated for each float argument.
    Use float64 where you can: the defaults for less precision are much looser.
    `options` go to `compile`.
    """
    values = [np.array(point) for point in points]
    inputs = [tensor(None, value.shape, value.dtype) for value in values]
    checked = [n for n, value in enumerate(values) if dtypes.is_float(value.dtype)]
    if not checked:
        raise TypeError("check_grad needs at least one float argument")
    output = function(*inputs)
    is_double = all(x.dtype == dtypes.FLOAT64 for x in (output, *(inputs[n] for n in checked)))
    step = step or (1e-6 if is_double else 1e-2)
    rtol = (1e-5 if is_double else 1e-2) if rtol is None else rtol
    atol = (1e-7 if is_double else 1e-3) if atol is None else atol

    # Every call must see the same random draws.
    states = [leaf for leaf in leaves_of([output]) if isinstance(leaf, RandomState)]
    options = {"updates": {state: state for state in states}, **options}

    rng = np.random.default_rng(seed)
    forward = compile(inputs, output, **options)
    weights = rng.uniform(0.5, 1.5, forward(*values).shape).astype(output.dtype)
    gradients = grad((output * weights).sum(), [inputs[n] for n in checked])
    computed = compile(inputs, gradients, **options)(*values)

    for position, gradient in zip(checked, map(np.asarray, computed), strict=True):
        value = values[position]
        for flat in rng.permutation(value.size)[:_MOST_ELEMENTS]:
            index = tuple(map(int, np.unravel_index(flat, value.shape)))
            centre = value[index]
            ends = []
            for sign in (1, -1):
                value[index] = centre + sign * step * max(1, abs(centre))
                ends.append((float(value[index]), np.asarray(forward(*values), dtypes.FLOAT64)))
            value[index] = centre
            (right, above), (left, below) = ends
            expected = ((above - below) * weights).sum() / (right - left)
            if not abs(gradient[index] - expected) <= atol + rtol * abs(expected):
                raise AssertionError(
                    f"the gradient for argument {position} at {index} is {gradient[index]}, "
                    f"but finite differences give {expected}"
                )
