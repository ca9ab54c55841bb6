"""Finds the node that made the NaN in a result."""

from collections.abc import Callable
from functools import reduce

import numpy as np

from symgraph.graph import Node, dtypes
from symgraph.ops.collectives import Collective
from symgraph.ops.conv import Conv
from symgraph.ops.cumsum import Cumsum
from symgraph.ops.elementwise import Elementwise
from symgraph.ops.matmul import MatMul
from symgraph.ops.reduce import Product, Sum
from symgraph.ops.softmax import Normalizing
from symgraph.runtime.check.rounding import at, first_of
from symgraph.runtime.check.watching import Arrays, Visit, Watcher, plainly

# Which of their results a NaN reaches does not depend on the other numbers.
_SPREADING = (Conv, Cumsum, MatMul, Normalizing, Product, Sum)


def _nans(x: np.ndarray) -> np.ndarray:
    return np.isnan(x) if dtypes.is_float(x.dtype) else np.zeros(x.shape, bool)


def _count(arrays: Arrays) -> int:
    return sum(int(_nans(x).sum()) for x in arrays)


def _made(visit: Visit, output: np.ndarray) -> np.ndarray:
    """Where the output has a NaN that it does not owe to one among the inputs."""
    made, op = _nans(output), visit.node.op
    if isinstance(op, Collective):  # The rank that made it reports it.
        return np.zeros_like(made)
    if not made.any() or not _count(visit.inputs):
        return made
    if isinstance(op, Elementwise):
        return made & ~reduce(np.logical_or, map(_nans, visit.inputs))
    if isinstance(op, _SPREADING):
        return made & ~_nans(visit.compute([*map(_ones_and_nans, visit.inputs)])[0])
    return np.zeros_like(made)


def _ones_and_nans(x: np.ndarray) -> np.ndarray:
    return np.where(_nans(x), x, np.ones((), x.dtype)) if dtypes.is_float(x.dtype) else x


def source_of_nan(results: Arrays, again: Callable[[Watcher], Arrays | None]) -> str | None:
    """The first node that makes a NaN which reaches the `results`, as an error's text.

    `where` may drop a NaN, and others come with the arguments. So the reference runs `again` with
    a number for each new NaN, and then lets those of one node after another stand.
    """
    if not _count(results):
        return None
    makers: dict[Node, str] = {}

    def noting(visit: Visit) -> Arrays:
        for output in (outputs := plainly(visit)):
            if visit.node not in makers and (made := _made(visit, output)).any():
                makers[visit.node] = _problem(visit, first_of(made))
        return outputs

    def count_with(spared: list[Node]) -> int:
        def mending(visit: Visit) -> Arrays:
            outputs = plainly(visit)
            if visit.node in spared:
                return outputs
            return [np.where(_made(visit, y), np.ones((), y.dtype), y) for y in outputs]

        return _count(again(mending) or ())

    again(noting)
    if not makers or (inherited := count_with([])) >= _count(results):
        return None
    nodes = list(makers)
    culprits = (node for n, node in enumerate(nodes) if count_with(nodes[: n + 1]) > inherited)
    return makers[next(culprits, nodes[0])]


def _problem(visit: Visit, index: tuple[int, ...]) -> str:
    problem = f"turns NaN{at(index)}"
    if isinstance(visit.node.op, Elementwise):
        problem += f", from {' and '.join(str(x[index if x.ndim else ()]) for x in visit.inputs)}"
    return visit.describe(problem)
