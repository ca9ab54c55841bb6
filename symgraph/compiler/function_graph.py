"""A whole function as a graph, checked and with its givens substituted."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from symgraph.graph import (
    Check,
    Input,
    Node,
    Op,
    Origin,
    Shape,
    Shared,
    Strength,
    Variable,
    as_variable,
    dtypes,
    leaves_of,
    nodes_in_order,
)
from symgraph.graph.limits import MOST_NODES
from symgraph.graph.origin import building, current_origin
from symgraph.graph.records import record
from symgraph.graph.sizes import Atom
from symgraph.graph.traversal import depth_first
from symgraph.graph.types import known_sizes
from symgraph.ops.cast import Cast, converted
from symgraph.ops.loop import Scopes, Step
from symgraph.ops.random import RandomState
from symgraph.ops.shape import SpecifyShape
from symgraph.ops.substitution import Pairs, as_mapping, substitute, value_for


@record
class SizeCheck:
    """A check that each call makes, with what its error shows."""

    check: Check
    origin: Origin
    shapes: tuple[Shape, ...]


@dataclass(frozen=True)
class FunctionGraph:
    """What the passes work on.

    A shared variable of open shape needs new storage for each value, so it is passed as a last
    argument and its update returned as a last result. `resized` lists those with an update.
    """

    arguments: Sequence[Variable]
    results: Sequence[Variable]
    state: Sequence[Shared]
    updates: dict[Shared, Variable]
    resized: Sequence[Shared] = ()

    # Known once sizes are bound:
    declared: Sequence[Shape] = ()  # The arguments' shapes as the user wrote them.
    checks: Sequence[SizeCheck] = ()
    operands: dict[Origin, list[Shape]] = field(default_factory=dict)  # Where data is checked.
    scalars: dict[Atom, int] = field(default_factory=dict)  # Arguments that are used as sizes.
    measured: dict[Atom, Variable] = field(default_factory=dict)  # Sizes computed from data.
    steady: dict[Atom, Origin] = field(default_factory=dict)  # Measured in one step, for all.
    is_differentiated: bool = False
    adopted: Sequence[Shared] = ()  # Those that only the gradient rules of users' ops use.

    @property
    def roots(self) -> list[Variable]:
        return [*self.measured.values(), *self.results, *self.updates.values()]

    def with_roots(self, roots: Sequence[Variable]) -> FunctionGraph:
        a, b = len(self.measured), len(self.measured) + len(self.results)
        return replace(
            self,
            measured=dict(zip(self.measured, roots[:a], strict=True)),
            results=roots[a:b],
            updates=dict(zip(self.updates, roots[b:], strict=True)),
        )

    def adopting(self, shared: Sequence[Shared]) -> FunctionGraph:
        """The function with more shared variables, which it does not update but to draw numbers."""
        if not shared:
            return self
        passed = [v for v in shared if not v.has_fixed_shape]
        drawn = [(v, v.advanced()) for v in shared if isinstance(v, RandomState)]
        return replace(
            self,
            arguments=[*self.arguments, *passed],
            declared=[*self.declared, *(v.type.shape for v in passed)],
            state=[*self.state, *(v for v in shared if v.has_fixed_shape)],
            updates=dict([*self.updates.items(), *drawn]),
            adopted=[*self.adopted, *shared],
        )

    @cached_property
    def nodes(self) -> Sequence[Node]:
        return nodes_in_order(self.roots)

    @cached_property
    def has_users_ops(self) -> bool:
        return any(not node.op._is_built_in for node in self.nodes)

    def has(self, kind: type[Op]) -> bool:
        return any(isinstance(node.op, kind) for node in self.nodes)

    @property
    def origins(self) -> list[Origin]:
        """Modules refer to the user's operations by their position in this list."""
        return list(dict.fromkeys(node.origin for node in self.nodes))


def prepare(
    inputs: Sequence[Variable], outputs: Sequence[Any], updates: Pairs | None, givens: Pairs | None
) -> FunctionGraph:
    """Check what `compile` was given, and put it together."""
    new_values = {v: _update(v, value) for v, value in as_mapping(updates, "updates").items()}
    roots = [*map(as_variable, outputs), *new_values.values()]
    roots = substitute(roots, as_mapping(givens, "givens"))
    results, new_values = (
        roots[: len(outputs)],
        dict(zip(new_values, roots[len(outputs) :], strict=True)),
    )

    leaves = dict.fromkeys([*leaves_of(roots), *new_values])
    check_inputs(inputs, [leaf for leaf in leaves if isinstance(leaf, Input)])
    if any(isinstance(leaf, Step) for leaf in leaves):
        _check_scopes(roots)
    shared = [leaf for leaf in leaves if isinstance(leaf, Shared)]
    for state in shared:
        if isinstance(state, RandomState) and state not in new_values:
            new_values[state] = state.advanced()
    resized = [v for v in shared if v in new_values and not v.has_fixed_shape]
    graph = FunctionGraph(
        arguments=[*inputs, *(v for v in shared if not v.has_fixed_shape)],
        results=[*results, *(new_values[v] for v in resized)],
        state=[v for v in shared if v.has_fixed_shape],
        updates={v: new_values[v] for v in shared if v in new_values and v.has_fixed_shape},
        resized=resized,
    )
    if len(graph.nodes) > MOST_NODES:
        raise ValueError(
            f"the graph has {len(graph.nodes):,} nodes, more than the {MOST_NODES:,} allowed; "
            "write what repeats with scan, or as one operation on a whole array"
        )
    return graph


def check_inputs(inputs: Sequence[Variable], needed: Sequence[Input]) -> None:
    listed: set[Variable] = set()
    for variable in inputs:
        if isinstance(variable, Shared):
            raise TypeError(f"{variable!r} is shared, so it needs no place among the inputs")
        if not isinstance(variable, Input):
            raise TypeError(
                f"{variable!r} is not an input; make one with tensor(), and use givens to put "
                "it in the place of a computed variable"
            )
        if variable in listed:
            raise ValueError(f"{variable!r} is listed twice among the inputs")
        listed.add(variable)
    for variable in needed:
        if variable not in listed:
            raise ValueError(
                f"the graph needs {variable!r}, declared at {variable.origin.place}; "
                "add it to the inputs or replace it through givens"
            )


def _check_scopes(roots: Sequence[Variable]) -> None:
    scopes = Scopes()
    for root in roots:
        if scopes.open_steps(root):
            raise ValueError(
                f"{root!r}, from {root.origin.place}, needs a value that exists only in the body "
                "of a loop or a branch; return that value from the body"
            )


def _update(variable: Variable, value: Any) -> Variable:
    if not isinstance(variable, Shared):
        raise TypeError(f"{variable!r} is not a shared variable, so it cannot be updated")
    dtype = variable.dtype
    new = value_for(variable, value)
    if new.strength is Strength.WEAK and dtypes.category(new.dtype) <= dtypes.category(dtype):
        new = converted(new, dtype)
    if new.dtype != dtype:
        culprit = _promotion(new, dtype)
        raise TypeError(
            f"the update of {variable!r} has become {new.dtype} in {culprit.operation} at "
            f"{culprit.place}; use {dtype} operands there, or cast with astype"
        )
    if variable.has_fixed_shape and new.type.shape == variable.type.shape:
        return new
    place = new.origin if new.node else current_origin("compile")
    origin = Origin(f"update of {variable.name or 'a shared variable'}", place.file, place.line)
    with building(origin, [new]):
        return SpecifyShape(tuple(known_sizes(variable.type.shape)))(new)


def _promotion(value: Variable, wanted: Any) -> Origin:
    """Where `value` first left the dtype `wanted`."""

    def promoted_inputs(variable: Variable) -> Sequence[Variable]:
        return [v for v in variable.node.arrays if v.dtype != wanted] if variable.node else ()

    culprits: dict[Variable, Origin] = {}
    for variable in depth_first([value], promoted_inputs):
        node = variable.node
        if node and isinstance(node.op, Cast) and node.inputs[0].dtype == wanted:
            culprits[variable] = variable.origin
        elif inherited := [culprits[v] for v in promoted_inputs(variable) if v in culprits]:
            # An operation that meets an operand promoted earlier only follows suit.
            earlier = [origin for origin in inherited if origin is not variable.origin]
            culprits[variable] = (earlier or inherited)[0]
    return culprits.get(value, value.origin)
