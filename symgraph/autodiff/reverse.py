"""Reverse-mode differentiation.

`grad` and `vjp` return the outputs of a deferred node over the user's own variables. The compiler
expands it after `givens` are substituted and the cost is stabilized, so that both reach into the
gradient.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from symgraph.autodiff.custom import without_custom_gradients
from symgraph.autodiff.loops import loop_gradients
from symgraph.graph import (
    Check,
    Constant,
    Gradients,
    Node,
    Op,
    Shared,
    TensorType,
    Variable,
    Variables,
    dtypes,
    leaves_of,
    nodes_in_order,
    operation,
)
from symgraph.graph.origin import building
from symgraph.graph.records import record
from symgraph.graph.scope import LOOP_STEPS
from symgraph.ops.broadcast import shaped_as
from symgraph.ops.cast import converted
from symgraph.ops.collectives import averaged_gradients
from symgraph.ops.creation import zeros_like
from symgraph.ops.identity import StopGradient
from symgraph.ops.loop import Loop
from symgraph.ops.shape import Reshape
from symgraph.rewrites import Rewriter, Rule


class Operands(NamedTuple):
    outputs: Sequence[Any]
    seeds: Sequence[Any]
    wrt: Sequence[Any]
    # The leaves of the graph as it was, and what the user holds constant. Where a leaf is replaced
    # by an expression, the derivative stops there, as it would if its value were passed in.
    leaves: Sequence[Any]


@record
class Gradient(Op):
    """A vector-Jacobian product that is yet to be written out. Its inputs are `Operands`."""

    outputs: int
    wrt: int
    on_demand: bool = False  # Only the outputs that are used need to be differentiable.

    def split(self, inputs: Sequence[Any]) -> Operands:
        a, b, c = self.outputs, 2 * self.outputs, 2 * self.outputs + self.wrt
        return Operands(inputs[:a], inputs[a:b], inputs[b:c], inputs[c:])

    def infer(self, *inputs: TensorType) -> list[TensorType]:
        return list(self.split(inputs).wrt)

    def checks(self, *inputs: TensorType) -> Iterable[Check]:
        outputs, seeds, _, _ = self.split(inputs)
        for output, seed in zip(outputs, seeds, strict=True):
            yield from Check.same_shape(output.shape, seed.shape, "a seed needs its output's shape")

    def _still_needed(self, inputs: Variables) -> Variables:
        outputs, seeds, wrt, leaves = self.split(inputs)
        reached = {*outputs, *(v for node in nodes_in_order(outputs) for v in node.inputs)}
        if self.on_demand:  # No one asked for these, so they must not keep what was cut off.
            wrt = [v if v in reached else zeros_like(v) for v in wrt]
        return [*outputs, *seeds, *wrt, *(leaf for leaf in leaves if leaf in reached)]


def listed(values: Any) -> list[Any]:
    return (
        list(values) if isinstance(values, Iterable) and not hasattr(values, "ndim") else [values]
    )


def floats(values: Any, role: str) -> list[Variable]:
    for value in (variables := listed(values)):
        if not isinstance(value, Variable):
            raise TypeError(f"{role} must be a variable, not {type(value).__name__}")
        if not dtypes.is_float(value.dtype):
            raise TypeError(f"{role} must hold floats, but {value!r} does not")
    return variables


@operation
def vjp(outputs: Any, wrt: Any, seeds: Any, *, constants: Any = ()) -> Any:
    """The gradient of `sum(output * seed)` over all outputs, with the seeds held constant.

    `wrt` is a variable, also an intermediate one, or a list. What the outputs do not depend on
    gets zeros. This gradient does not pass through the `constants`, though an outer one does.
    """
    given = [seeds] if isinstance(outputs, Variable) else listed(seeds)
    results, targets = floats(outputs, "an output"), floats(wrt, "each of `wrt`")
    if len(given) != len(results):
        raise ValueError(f"{len(results)} outputs need as many seeds, not {len(given)}")
    given = [converted(seed, result.dtype) for seed, result in zip(given, results, strict=True)]
    leaves = [*_float_leaves(results), *floats(constants, "each of `constants`")]
    gradients = Gradient(len(results), len(targets))(*results, *given, *targets, *leaves)
    return gradients if isinstance(wrt, Variable) else listed(gradients)


def _float_leaves(results: Variables) -> list[Variable]:
    return [
        leaf
        for leaf in leaves_of(results)
        if dtypes.is_float(leaf.dtype) and (leaf.ndim or not isinstance(leaf, Constant))
    ]


@operation
def grad(cost: Variable, wrt: Any, *, constants: Any = ()) -> Any:
    """The gradient of a scalar. `wrt` is a variable, also an intermediate one, or a list."""
    if isinstance(cost, (list, tuple)) or floats(cost, "the cost")[0].ndim:
        raise TypeError("the cost must be a scalar; reduce it with sum or mean, or use vjp")
    constants = listed(constants)
    if isinstance(wrt, Shared) and not constants and wrt in (joint := _joint_gradients(cost)):
        return Reshape()(joint[wrt], *wrt.shape)  # Each call gives a variable of its own.
    return vjp(cost, wrt, 1.0, constants=constants)


def _joint_gradients(cost: Variable) -> Mapping[Variable, Variable]:
    """From the second call on, the cost's gradients by all its shared variables, from one node.

    A node lists all the cost's leaves, so one for each parameter would take quadratic time.
    """
    if cost.node is None or LOOP_STEPS.get():  # A branch must build all that it alone is to run.
        return {}
    if cost._gradients is None:
        cost._gradients = {}
    elif not cost._gradients:
        leaves = _float_leaves([cost])
        wrt = [leaf for leaf in leaves if isinstance(leaf, Shared)]
        deferred = Gradient(1, len(wrt), on_demand=True)
        gradients = deferred(cost, converted(1.0, cost.dtype), *wrt, *leaves)
        cost._gradients = dict(zip(wrt, listed(gradients), strict=True))
    return cost._gradients


def backpropagate(
    outputs: Variables, seeds: Variables, wrt: Variables, leaves: Collection[Variable] = ()
) -> list[Variable]:
    """Write out a vector-Jacobian product, by the gradient rules of the ops."""
    leaves = set(leaves)
    order = nodes_in_order(outputs, stop=leaves)
    active = set(wrt)
    for node in order:
        if not active.isdisjoint(node.arrays) and not isinstance(node.op, StopGradient):
            active.update(output for output in node.outputs if dtypes.is_float(output.dtype))

    totals: dict[Variable, Variable] = {}

    def accumulate(variable: Variable, gradient: Variable) -> None:
        totals[variable] = totals[variable] + gradient if variable in totals else gradient

    for output, seed in zip(outputs, seeds, strict=True):
        accumulate(output, seed)
    for node in reversed(order):
        given = [None if output in leaves else totals.get(output) for output in node.outputs]
        if active.isdisjoint(node.arrays) or all(seed is None for seed in given):
            continue
        with building(node.origin, () if isinstance(node.op, Loop) else node.inputs):
            for variable, gradient in _gradients(node, given, active):
                if gradient is not None and variable in active:
                    accumulate(variable, _fitted(gradient, variable))
    totals |= averaged_gradients(order, totals, leaves)
    return [totals[v] if v in totals else zeros_like(v) for v in wrt]


def _gradients(
    node: Node, seeds: Gradients, active: Collection[Variable]
) -> Iterable[tuple[Variable, Variable | None]]:
    if isinstance(node.op, Loop):
        return loop_gradients(node, seeds, active, backpropagate)
    gradients = node.op.grad(node.inputs, node.outputs, seeds)
    if not isinstance(gradients, (list, tuple)) or len(gradients) > len(node.inputs):
        raise TypeError("`grad` must return a list with an entry for each input")
    pairs = zip(node.inputs, gradients, strict=False)
    if node.op._is_built_in:
        return pairs
    return _from_users_rule(node, [(v, g) for v, g in pairs if g is not None and v in active])


def _from_users_rule(
    node: Node, pairs: Sequence[tuple[Variable, Variable]]
) -> Iterable[tuple[Variable, Variable]]:
    """Such gradients may have deferred ones within them, and shapes that only a call can check."""
    for _, gradient in pairs:
        if isinstance(gradient, Exception):
            raise gradient
    problem = "its `grad` gave another shape than that of the input"
    gradients = [shaped_as(_fitted(g, v), v.shape, problem) for v, g in pairs]
    own = nodes_in_order(gradients, stop={*node.inputs, *node.outputs})
    if deferred := {v for n in own if isinstance(n.op, Gradient) for v in n.outputs}:
        gradients = _expanded(gradients, deferred)
    return zip((variable for variable, _ in pairs), gradients, strict=True)


def _fitted(gradient: Variable, variable: Variable) -> Variable:
    checks = Check.same_shape(gradient.type.shape, variable.type.shape, "")
    if any(check.holds() is False for check in checks):
        raise ValueError(f"its `grad` gave {gradient.type} for an input of {variable.type}")
    return converted(gradient, variable.dtype)


def _deferred(roots: Variables) -> dict[Node, Operands]:
    nodes = nodes_in_order(roots)
    return {node: node.op.split(node.inputs) for node in nodes if isinstance(node.op, Gradient)}


def expand_gradients(roots: Variables, stabilizing: Sequence[Rule]) -> list[Variable]:
    """Stabilize the graph and write out its deferred gradients."""
    while deferred := _deferred(roots):
        rewriter = Rewriter(
            stabilizing,
            watched=[v for operands in deferred.values() for v in operands.wrt],
            kept=[v for operands in deferred.values() for v in operands.leaves],
        )
        stable = rewriter.run(roots)
        if not rewriter.bypassed:
            roots = _expanded(stable, {v for node in _deferred(stable) for v in node.outputs})
            break
        # A rule goes around some `wrt`. Its gradient is taken in the graph as it was written,
        # and only the others wait for the stable one.
        early = [
            output
            for node, operands in deferred.items()
            for output, variable in zip(node.outputs, operands.wrt, strict=True)
            if variable in rewriter.bypassed
        ]
        nested = _deferred([v for output in early if output.node for v in output.node.inputs])
        roots = _expanded(roots, {*early, *(v for node in nested for v in node.outputs)})
    return without_custom_gradients(roots)


def _is_on_demand(node: Node) -> bool:
    return isinstance(node.op, Gradient) and node.op.on_demand


def _expanded(roots: Variables, chosen: Collection[Variable]) -> list[Variable]:
    """The graph with the `chosen` outputs of deferred nodes written out, inner ones first."""

    def cost_of(operands: Operands) -> tuple[int, ...]:
        return tuple(map(id, (*operands.outputs, *operands.seeds, *operands.leaves)))

    # `[grad(cost, p) for p in params]` shares one backward pass.
    deferred = _deferred(roots)
    nodes = nodes_in_order(roots)
    if optional := {output for node in deferred if _is_on_demand(node) for output in node.outputs}:
        chosen = set(chosen) - optional.difference(roots, *(node.inputs for node in nodes))
    siblings: dict[tuple[int, ...], list[Variable]] = defaultdict(list)
    for node, operands in deferred.items():
        pairs = zip(node.outputs, operands.wrt, strict=True)
        siblings[cost_of(operands)] += [v for out, v in pairs if out in chosen and v.node is None]

    current: dict[Variable, Variable] = {}
    known: dict[tuple[int, ...], dict[Variable, Variable]] = defaultdict(dict)
    for node in nodes:
        inputs = [current.get(variable, variable) for variable in node.inputs]
        if not isinstance(node.op, Gradient):
            current.update(zip(node.outputs, node.with_inputs(inputs).outputs, strict=True))
            continue
        outputs, seeds, wrt, leaves = node.op.split(inputs)
        now = {out: v for out, v in zip(node.outputs, wrt, strict=True) if out in chosen}
        later = {out: v for out, v in zip(node.outputs, wrt, strict=True) if out not in chosen}
        cost = cost_of(deferred[node])
        with building(node.origin):
            if missing := [v for v in (*now.values(), *siblings[cost]) if v not in known[cost]]:
                gradients = backpropagate(outputs, seeds, missing, leaves)
                known[cost].update(zip(missing, gradients, strict=True))
            # A node of its own for each, since an outer gradient may be taken with respect to it.
            current.update({out: Reshape()(known[cost][v], *v.shape) for out, v in now.items()})
            if later:
                rest = replace(node.op, wrt=len(later))(*outputs, *seeds, *later.values(), *leaves)
                current.update(zip(later, listed(rest), strict=True))
    return [current.get(root, root) for root in roots]
