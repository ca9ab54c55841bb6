"""The gradient of a loop, which is a loop that runs the other way."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace

from symgraph.graph import Gradients, Node, Variable, Variables, dtypes, rebuild, sizes
from symgraph.graph.traversal import depth_first
from symgraph.ops.creation import zeros
from symgraph.ops.elementwise import Elementwise
from symgraph.ops.loop import ENDLESS, Carry, Current, LoopParts, Scopes, Step
from symgraph.ops.lowering import Inlined
from symgraph.ops.sizes import size_variable
from symgraph.ops.slicing import Slice
from symgraph.rewrites.rules import operands, sizes_of

Differentiator = Callable[[Variables, Variables, Variables, Collection[Variable]], list[Variable]]


def loop_gradients(
    node: Node, seeds: Gradients, active: Collection[Variable], backpropagate: Differentiator
) -> Iterable[tuple[Variable, Variable]]:
    """What the loop adds to the gradients of the `active` variables outside it."""
    loop, scopes, back = LoopParts.of(node), Scopes(), Step()
    if loop.length.type.value == ENDLESS:
        raise ValueError("a while_loop has a gradient only if it is given max_steps")
    count = len(loop.carries)
    seeded = [(y, seed) for y, seed in zip(loop.ys, seeds[count:], strict=True) if seed is not None]
    finals = {n: seed for n, seed in enumerate(seeds[:count]) if seed is not None}
    numbers, sources = _flow(node, scopes, [y for y, _ in seeded], finals, active)
    elements = [v for v in sources if not scopes.is_outside(v, node)]
    invariants = [v for v in sources if scopes.is_outside(v, node)]
    if not numbers and not sources:
        return []

    starts = [finals[n] if n in finals else _zeros(loop.carries[n]) for n in numbers]
    carries = [Carry(n)(start, back) for n, start in enumerate([*starts, *map(_zeros, invariants)])]
    wrt = [*(loop.carries[n] for n in numbers), *invariants, *elements]
    gradients = backpropagate(
        [*(loop.nexts[n] for n in numbers), *(y for y, _ in seeded)],
        [*carries[: len(numbers)], *(Current()(seed, back) for _, seed in seeded)],
        wrt,
        {*wrt, *loop.carries, *scopes.outer_operands(node)},
    )
    for n in range(len(numbers), len(carries)):
        gradients[n] = carries[n] + gradients[n]

    gradients, limit = _in_backward_loop(gradients, node, scopes, back)
    nexts, ys = gradients[: len(carries)], gradients[len(carries) :]
    backward = LoopParts(back, loop.length, carries, nexts, ys, not loop.reverse, limit)
    last, stacked = replace(backward, saves_memory=loop.saves_memory).build()
    sequences = [operands(element, Current)[0] for element in elements]
    targets = [*(loop.starts[n] for n in numbers), *invariants, *sequences]
    return zip(targets, [*last, *stacked], strict=True)


def _zeros(like: Variable) -> Variable:
    return zeros(sizes_of(like), like.dtype)


def _flow(
    node: Node, scopes: Scopes, ys: Variables, seeded: Collection[int], active: Collection[Variable]
) -> tuple[list[int], list[Variable]]:
    """The carries that a gradient flows through, and where else in the body it ends.

    It ends in outer variables, and in the elements of sequences.
    """
    loop = LoopParts.of(node)
    nexts = dict(zip(loop.carries, loop.nexts, strict=True))
    starts = dict(zip(loop.carries, loop.starts, strict=True))

    def is_element(variable: Variable) -> bool:
        found = operands(variable, Current)
        return bool(found) and found[1] is loop.step and scopes.is_outside(found[0], node)

    def earlier(variable: Variable) -> list[Variable]:
        if variable in nexts:
            return [nexts[variable]]
        if not variable.node or scopes.is_outside(variable, node) or is_element(variable):
            return []
        return [v for v in variable.node.arrays if dtypes.is_float(v.dtype)]

    def is_source(variable: Variable) -> bool:
        if is_element(variable):
            return operands(variable, Current)[0] in active
        return scopes.is_outside(variable, node) and variable in active

    reached = depth_first([*ys, *(loop.carries[n] for n in seeded)], earlier)
    later: dict[Variable, list[Variable]] = {variable: [] for variable in reached}
    for variable in reached:
        for parent in earlier(variable):
            later[parent].append(variable)
    sources = [variable for variable in reached if is_source(variable)]
    started = [carry for carry in loop.carries if carry in later and starts[carry] in active]
    flowing = set(depth_first([*sources, *started], later.__getitem__))
    return [n for n, carry in enumerate(loop.carries) if carry in flowing], sources


def _in_backward_loop(
    roots: Variables, node: Node, scopes: Scopes, back: Variable
) -> tuple[list[Variable], Variable | None]:
    """`roots` with the forward values that they need brought over, and how many steps ran.

    The forward loop stacks those that are costly. The rest is computed again from them.
    """
    loop, original = LoopParts.of(node), set(scopes.body(node))

    def is_stored(variable: Variable) -> bool:
        return variable.node in original and not _is_cheap(variable)

    def is_forward(variable: Variable) -> bool:
        """Not so a seed, even if it belongs to a body that the forward loop is outside of."""
        return loop.step in scopes.open_steps(variable)

    def needs(variable: Variable) -> Sequence[Variable]:
        is_end = is_stored(variable) or variable.type.value is not None
        return variable.node.inputs if variable.node and is_forward(variable) and not is_end else ()

    needed = depth_first(roots, needs)
    replacements = {v: size_variable(v.type.value) for v in needed if v.type.value is not None}
    stored = [variable for variable in needed if is_stored(variable)]
    if stored:
        _, stacked = replace(loop, ys=stored).build()
        replacements |= {v: Current()(all_, back) for v, all_ in zip(stored, stacked, strict=True)}
    replacements |= {v: v for v in needed if not is_forward(v)} | {loop.step: back}
    return rebuild(roots, replacements), node.outputs[1] if loop.stops else loop.limit


def _is_cheap(variable: Variable) -> bool:
    """A small part of an array does not count as cheap, since the whole would be stored for it."""
    op = variable.node and variable.node.op
    if isinstance(op, Slice):
        part, whole = (x.type.shape[op.axis] for x in (variable, operands(variable, Slice)[0]))
        return not sizes.is_nonnegative(whole - 2 * part)
    is_costly = isinstance(op, Elementwise) and op.function.costly
    return variable.type.value is not None or (isinstance(op, Inlined) and not is_costly)
