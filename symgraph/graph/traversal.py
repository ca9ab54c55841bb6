"""Walking and rebuilding graphs. Nothing here recurses, so a graph may be of any depth."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, TypeVar

from symgraph.graph.variable import Variable

if TYPE_CHECKING:
    from symgraph.graph.node import Node

T = TypeVar("T")


def depth_first(roots: Iterable[T], parents: Callable[[T], Iterable[T]]) -> list[T]:
    """Everything that `roots` reach, each item after its parents."""
    order: list[T] = []
    seen: set[T] = set()
    for root in roots:
        if root in seen:
            continue
        seen.add(root)
        stack = [(root, iter(parents(root)))]
        while stack:
            item, remaining = stack[-1]
            for parent in remaining:
                if parent not in seen:
                    seen.add(parent)
                    stack.append((parent, iter(parents(parent))))
                    break
            else:
                order.append(item)
                stack.pop()
    return order


def nodes_in_order(roots: Iterable[Variable], stop: Container[Variable] = ()) -> list[Node]:
    """The nodes that `roots` depend on, short of the variables in `stop`, inputs first."""
    # This is `depth_first`, without a call for each node. Every pass spends time here.
    order: list[Node] = []
    seen: set[Node | None] = {None}
    stop = stop or frozenset()
    path: list[Node] = []
    waiting = [iter(roots)]
    while waiting:
        for variable in waiting[-1]:
            if (node := variable.node) not in seen and variable not in stop:
                assert node
                seen.add(node)
                path.append(node)
                waiting.append(iter(node.inputs))
                break
        else:
            waiting.pop()
            if path:
                order.append(path.pop())
    return order


def leaves_of(roots: Sequence[Variable]) -> list[Variable]:
    """The inputs, constants and shared variables that `roots` depend on."""
    used = [variable for node in nodes_in_order(roots) for variable in node.inputs]
    return list(dict.fromkeys(v for v in (*used, *roots) if v.node is None))


def rebuild(
    roots: Sequence[Variable],
    replacements: Mapping[Variable, Variable],
    visit: Callable[[Node], Sequence[Variable]] = lambda node: node.outputs,
) -> list[Variable]:
    """`roots` with `replacements` made. `visit` gives the outputs to use for each rebuilt node."""
    current = dict(replacements)
    for node in nodes_in_order(roots, stop=replacements):
        outputs = visit(node.with_inputs([*map(current.get, node.inputs, node.inputs)]))
        if outputs is not node.outputs:
            for old, new in zip(node.outputs, outputs, strict=True):
                current.setdefault(old, new)
    return [current.get(root, root) for root in roots]
