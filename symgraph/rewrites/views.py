"""Rules that shorten chains of views and keep broadcasts out of the way."""

from symgraph.graph import Size, Variable
from symgraph.ops.arithmetic import add
from symgraph.ops.broadcast import AssertSize, Broadcast, Squeeze, with_axes, without
from symgraph.ops.cast import Cast
from symgraph.ops.elementwise import Elementwise
from symgraph.ops.identity import StopGradient
from symgraph.ops.join import Concatenate
from symgraph.ops.reduce import Reduce
from symgraph.ops.shape import Reshape, Transpose, transpose
from symgraph.ops.slicing import Slice, UpdateSlice
from symgraph.rewrites.rules import Phase, number, operands, producer, rule, sizes_of

_MOST_WINDOWS = 16


@rule(Phase.CANONICALIZE, Reshape, AssertSize, StopGradient)
def needless_view(output: Variable, x: Variable, *sizes: Variable) -> Variable | None:
    return x if x.type.shape == output.type.shape else None


@rule(Phase.CANONICALIZE, Slice)
def whole_slice(output: Variable, x: Variable, *bounds: Variable) -> Variable | None:
    op = producer(output, Slice)
    if (
        op
        and op.step == 1
        and op.span(x.type, [b.type for b in bounds]) == (0, x.type.shape[op.axis])
    ):
        return x
    return None


@rule(Phase.CANONICALIZE, Reduce)
def reduce_nothing(output: Variable, x: Variable) -> Variable | None:
    return x if x.ndim == output.ndim else None


@rule(Phase.CANONICALIZE, Reshape)
def join_reshapes(output: Variable, x: Variable, *sizes: Variable) -> Variable | None:
    inner = operands(x, Reshape) or operands(x, Squeeze)
    return Reshape()(inner[0], *sizes_of(output)) if inner else None


@rule(Phase.CANONICALIZE, Transpose)
def join_transposes(output: Variable, x: Variable) -> Variable | None:
    outer, inner = producer(output, Transpose), producer(x, Transpose)
    if outer and inner:
        return transpose(operands(x, Transpose)[0], [inner.axes[axis] for axis in outer.axes])
    return None


def _grown_axes(x: Variable) -> dict[int, Variable]:
    op = producer(x, Broadcast)
    return dict(zip(op.axes, operands(x, Broadcast)[1:], strict=True)) if op else {}


@rule(Phase.CANONICALIZE, Broadcast)
def join_broadcasts(output: Variable, x: Variable, *sizes: Variable) -> Variable | None:
    if not (inner := _grown_axes(x)):
        return None
    outer = _grown_axes(output)
    places = without(range(output.ndim), list(outer))
    return with_axes(operands(x, Broadcast)[0], outer | {places[a]: s for a, s in inner.items()})


@rule(Phase.CANONICALIZE, Transpose)
def transpose_broadcast(output: Variable, x: Variable) -> Variable | None:
    op, grown = producer(output, Transpose), _grown_axes(x)
    if not op or not grown:
        return None
    kept = [axis for axis in op.axes if axis not in grown]
    core = transpose(operands(x, Broadcast)[0], [sorted(kept).index(axis) for axis in kept])
    return with_axes(core, {place: grown[a] for place, a in enumerate(op.axes) if a in grown})


@rule(Phase.CANONICALIZE, Squeeze)
def squeeze_broadcast(output: Variable, x: Variable) -> Variable | None:
    op, grown = producer(output, Squeeze), _grown_axes(x)
    if not op or not grown.keys() >= set(op.axes):
        return None
    left = without(range(x.ndim), op.axes)
    sizes = {place: grown[axis] for place, axis in enumerate(left) if axis in grown}
    return with_axes(operands(x, Broadcast)[0], sizes)


@rule(Phase.CANONICALIZE, Elementwise, Cast)
def broadcast_last(output: Variable, *inputs: Variable) -> Variable | None:
    """A function of repeated operands is computed once and then repeated."""
    assert output.node
    repeated = [x for x in inputs if x.node and isinstance(x.node.op, Broadcast)]
    if not repeated:
        return None
    cores = [(operands(x, Broadcast) or [x])[0] for x in inputs]
    if any(x.ndim and not core.ndim for x, core in zip(inputs, cores, strict=True)):
        return output.node.op(*(x if c.ndim else c for x, c in zip(inputs, cores, strict=True)))
    grown = [_grown_axes(x) for x in inputs if x.ndim]
    if grown and grown[0] and all(axes.keys() == grown[0].keys() for axes in grown):
        return with_axes(output.node.op(*cores), grown[0])
    return None


@rule(Phase.SPECIALIZE, add)
def join_windows(output: Variable, *terms: Variable) -> Variable | None:
    """A sum of windows into zeros that fill an axis, as is the gradient of a split, joins them."""
    waiting = list(terms)
    windows: list[tuple[int, Size, Variable]] = []  # The axis, the start and the values.
    while waiting and len(windows) + len(waiting) <= _MOST_WINDOWS:
        term = waiting.pop()
        if (op := producer(term, UpdateSlice)) and op.step == 1:
            x, part, *bounds = operands(term, UpdateSlice)
            if number(x) != 0:
                return None
            windows.append((op.axis, op.span(x.type, [b.type for b in bounds])[0], part))
        elif pair := operands(term, add):
            waiting += pair
        else:
            return None
    if waiting or any(axis != windows[0][0] for axis, _, _ in windows):
        return None
    axis, parts = windows[0][0], {start: part for _, start, part in windows}
    ordered: list[Variable] = []
    end: Size = 0
    while end in parts:
        ordered.append(parts.pop(end))
        end += ordered[-1].type.shape[axis]
    is_filled = len(ordered) == len(windows) and end == output.type.shape[axis]
    return Concatenate(axis)(*ordered) if is_filled else None
