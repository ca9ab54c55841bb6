"""Takes work out of a loop, to do it for all the steps in one large operation.

What does not depend on a carry goes before the loop, such as a recurrent layer's input product.
What no carry depends on goes after it, such as the sums that make its weights' gradients.
"""

import math
from collections import Counter
from collections.abc import Sequence

from symgraph.graph import Node, Variable, rebuild
from symgraph.graph.origin import building
from symgraph.graph.traversal import depth_first
from symgraph.ops.arithmetic import add
from symgraph.ops.broadcast import with_axes
from symgraph.ops.cast import converted
from symgraph.ops.creation import Iota
from symgraph.ops.gather import Scatter
from symgraph.ops.loop import Current, LoopParts, Scopes
from symgraph.ops.lowering import Inlined
from symgraph.ops.matmul import MatMul
from symgraph.rewrites.batching import batched, has_rule, summed_product
from symgraph.rewrites.rules import either_order, number, operands, producer

_MOST_ELEMENTS = 1 << 26  # In one array for all the steps. Steps that large are fast as they are.
_OPEN_LENGTH, _OPEN_SIZE = 256, 64  # What open sizes are taken to be.


class _Stacker:
    """Gives a body's variables for all the steps, where those follow from the `known` ones."""

    def __init__(self, node: Node, scopes: Scopes, known: dict[Variable, Variable]) -> None:
        self._node, self._scopes, self._loop = node, scopes, LoopParts.of(node)
        self.stacks = {self._loop.step: Iota()(self._loop.length), **known}
        for member in scopes.body(node):
            if member.outputs[0] not in self.stacks and self._can_have(member):
                with building(member.origin):
                    if (stack := self._stacked(member)) is not None:
                        self.stacks[member.outputs[0]] = stack

    def has(self, variable: Variable) -> bool:
        return variable in self.stacks or self._scopes.is_outside(variable, self._node)

    def of(self, variable: Variable) -> Variable:
        if variable in self.stacks:
            return self.stacks[variable]
        return with_axes(variable, {0: self._loop.length})

    def _can_have(self, member: Node) -> bool:
        if not has_rule(member.op) or not all(map(self.has, member.inputs)):
            return False
        return isinstance(member.op, Current) or _fits(member.outputs[0], self._loop)

    def _stacked(self, member: Node) -> Variable | None:
        x, *_ = member.inputs
        if isinstance(member.op, Current) and x not in self.stacks:
            return x
        return batched(member, [self.stacks.get(v) for v in member.arrays], self._loop.length)

    def total(self, term: Variable) -> Variable | None:
        """The sum of `term` over the steps. Products and scatters need no array for each step."""
        if (pair := operands(term, add)) and all(v.ndim == term.ndim for v in pair):
            a, b = map(self.total, pair)
            if a is not None and b is not None:
                return a + b
        stacks = [self.stacks[v] for v in term.node.arrays if v in self.stacks] if term.node else []
        if producer(term, MatMul) == MatMul() and [stack.ndim for stack in stacks] == [3, 3]:
            return summed_product(*stacks)
        if (inputs := operands(term, Scatter)) and number(inputs[0]) == 0:  # noqa: SIM102
            if producer(term, Scatter) == Scatter("Sum") and len(stacks) == len(inputs) - 1:
                return Scatter("Sum")(inputs[0], *stacks)
        return converted(self.stacks[term].sum(0), term.dtype) if term in self.stacks else None


def _fits(variable: Variable, loop: LoopParts) -> bool:
    length = loop.length.type.value
    shape = (size if isinstance(size, int) else _OPEN_SIZE for size in variable.type.shape)
    return (
        math.prod(shape) * (length if isinstance(length, int) else _OPEN_LENGTH) <= _MOST_ELEMENTS
    )


def hoisted_before(node: Node, scopes: Scopes) -> Sequence[Variable] | None:
    """New outputs for the loop, whose body reads what would take launches of its own."""
    loop, stacks = LoopParts.of(node), _Stacker(node, scopes, {}).stacks
    costly = [v for v in stacks if v.node and not isinstance(v.node.op, Inlined)]
    if not costly:
        return None
    elements = {variable: Current()(stacks[variable], loop.step) for variable in costly}
    unchanged = {variable: variable for variable in scopes.outer_operands(node)}
    return node.with_inputs(rebuild(node.inputs, elements | unchanged)).outputs


def hoisted_after(node: Node, scopes: Scopes) -> Sequence[Variable] | None:
    """New outputs for the loop, some of them computed from others that it stacks."""
    loop, terms = LoopParts.of(node), _accumulated(node, scopes)
    cuts, count = _worth_stacking(node, scopes, terms), len(loop.carries)

    def computed_from(stacks: Sequence[Variable]) -> dict[int, Variable]:
        """By their number, the loop's outputs that follow from the stacks of `cuts`."""
        stacker = _Stacker(node, scopes, dict(zip(cuts, stacks, strict=False)))
        totals = {}
        for n, term in terms.items():
            with building(term.origin):
                totals[n] = stacker.total(term)
        found = {
            n: _plus(loop.starts[n], total) for n, total in totals.items() if total is not None
        }
        return found | {n: stacker.of(y) for n, y in enumerate(loop.ys, count) if stacker.has(y)}

    leaving = computed_from(loop.keeping(range(count), cuts)[1])  # A trial.
    carries = [n for n in range(count) if n not in leaving]
    staying = {n: y for n, y in enumerate(loop.ys, count) if n not in leaving}
    last, stacks = loop.keeping(carries, [*cuts, *staying.values()])
    outputs = dict(zip([*carries, *staying], [*last, *stacks[len(cuts) :]], strict=True))
    outputs |= computed_from(stacks)
    return [outputs[n] for n in range(len(node.outputs))]


def _plus(start: Variable, total: Variable) -> Variable:
    return total if number(start) == 0 else start + total


def _worth_stacking(node: Node, scopes: Scopes, terms: dict[int, Variable]) -> list[Variable]:
    """The `ys` that the loop has to compute, and what frees a product from it."""
    loop, free = LoopParts.of(node), _Stacker(node, scopes, {}).stacks
    nexts = [new for n, new in enumerate(loop.nexts) if n not in terms]
    recurrent = set(scopes.within(node, nexts))

    def can_leave(variable: Variable) -> bool:
        member = variable.node
        return member is not None and member not in recurrent and has_rule(member.op)

    def inner(variables: Sequence[Variable]) -> list[Variable]:
        return [v for v in variables if v not in free and not scopes.is_outside(v, node)]

    def parents(variable: Variable) -> list[Variable]:
        return inner(variable.node.arrays) if variable.node and can_leave(variable) else []

    cuts = [y for y in inner(loop.ys) if not can_leave(y)]
    for target in inner([*terms.values(), *loop.ys]):
        region = depth_first([target], parents)
        ends = [variable for variable in region if not can_leave(variable)]
        has_product = any(_is_product(variable) for variable in region if can_leave(variable))
        if has_product and all(_fits(variable, loop) for variable in ends):
            cuts += ends
    return list(dict.fromkeys(cuts))


def _accumulated(node: Node, scopes: Scopes) -> dict[int, Variable]:
    """For each carry that only adds up a term, and that nothing else reads, that term."""
    loop = LoopParts.of(node)
    uses = Counter(v for member in (*scopes.within(node), node) for v in member.inputs)
    return {
        n: term
        for n, (carry, new) in enumerate(zip(loop.carries, loop.nexts, strict=True))
        for old, term in either_order(operands(new, add))
        if old is carry and uses[carry] == 2 and uses[new] == 1 and term.ndim == carry.ndim
    }


def _is_product(variable: Variable) -> bool:
    return bool(operands(variable, MatMul) or operands(variable, Scatter))
