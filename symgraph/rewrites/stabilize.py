"""Rules that replace formulas which overflow or cancel by exact forms of them.

They run on graphs as users wrote them, before differentiation, so they accept either order of
operands and look through views.
"""

from collections.abc import Callable

from symgraph.graph import Node, Variable
from symgraph.ops.arithmetic import add, divide, multiply, negative, reciprocal, subtract
from symgraph.ops.broadcast import Broadcast, Squeeze, without
from symgraph.ops.cast import Cast
from symgraph.ops.identity import StopGradient
from symgraph.ops.lowering import View
from symgraph.ops.maths import exp, expm1, log, log1p, logaddexp, power, sigmoid, softplus
from symgraph.ops.reduce import Maximum, Sum
from symgraph.ops.shape import Reshape
from symgraph.ops.softmax import LogSoftmax, LogSumExp, Softmax
from symgraph.rewrites.rules import Phase, either_order, number, operands, producer, rule


def _under_views(
    x: Variable, *, may_round: bool = True
) -> tuple[Variable, Callable[[Variable], Variable]]:
    """What `x` is a view of, and a function that takes the same view of another variable.

    A cast between floats counts as a view; one that rounds only if `may_round`.
    """
    views: list[Node] = []
    while x.node and (isinstance(x.node.op, View) or _changes_precision(x)):
        if not may_round and x.dtype < x.node.inputs[0].dtype:
            break
        views.append(x.node)
        x = x.node.inputs[0]

    def view(other: Variable) -> Variable:
        for node in reversed(views):
            other = node.op(other, *node.inputs[1:])
        return other

    return x, view


def _changes_precision(x: Variable) -> bool:
    return any(source.dtype.kind == x.dtype.kind == "f" for source in operands(x, Cast))


def _spread_from(x: Variable) -> tuple[Variable, list[int | None]]:
    """What `x` repeats, and for each axis of `x` the axis of that, or None for a new one."""
    axes: list[int | None] = list(range(x.ndim))
    while x.node and (inner := _inner_axes(x.node)) is not None:
        axes = [None if axis is None else inner[axis] for axis in axes]
        x = x.node.inputs[0]
    return x, axes


def _inner_axes(node: Node) -> list[int | None] | None:
    inner, outer = node.inputs[0].type.shape if node.inputs else (), node.outputs[0].type.shape
    if _changes_precision(node.outputs[0]):
        return list(range(len(inner)))
    if isinstance(node.op, Squeeze):
        return list(without(range(len(inner)), node.op.axes))
    if isinstance(node.op, Broadcast):
        old = iter(range(len(inner)))
        return [None if axis in node.op.axes else next(old) for axis in range(len(outer))]
    if isinstance(node.op, Reshape) and [s for s in inner if s != 1] == [
        s for s in outer if s != 1
    ]:
        old = (axis for axis, size in enumerate(inner) if size != 1)
        return [None if size == 1 else next(old) for size in outer]
    return None


def _reduction_axes(
    spread: Variable,
    kind: type[Sum | Maximum],
    x: Variable,
    unwrap: Callable[[Variable], Variable | None],
) -> tuple[int, ...]:
    """The axes, if `spread` is `x` reduced along them and broadcast back. Else none.

    `unwrap` takes off an elementwise function that stands between the two steps.
    """
    outer, sources = _spread_from(spread)
    if (unwrapped := unwrap(outer)) is None:
        return ()
    core, inner = _spread_from(unwrapped)
    sources = [None if axis is None or not inner else inner[axis] for axis in sources]
    if not (op := producer(core, kind)):
        return ()
    terms = operands(core, kind)[0]
    if terms is not x and not (_changes_precision(terms) and operands(terms, Cast)[0] is x):
        return ()
    kept = without(range(x.ndim), op.axes)
    pairs = zip(sources or [None] * x.ndim, x.type.shape, strict=True)
    in_place = all(
        size == 1 or (axis in op.axes if source is None else kept[source] == axis)
        for axis, (source, size) in enumerate(pairs)
    )
    return op.axes if in_place else ()


def _itself(x: Variable) -> Variable:
    return x


def _unstopped(x: Variable) -> Variable:
    return (operands(x, StopGradient) or [x])[0]


def _inverted(x: Variable) -> Variable | None:
    """y if `x` is `1 / y`."""
    if (pair := operands(x, divide)) and number(pair[0]) == 1:
        return pair[1]
    if (pair := operands(x, power)) and number(pair[1]) == -1:
        return pair[0]
    return next(iter(operands(x, reciprocal)), None)


def _beside_one(x: Variable) -> list[Variable]:
    """[y] if `x` is `1 + y`."""
    terms = either_order(operands(x, add))
    return [y for one, y in terms if number(one) == 1 and y.ndim == x.ndim][:1]


def _negated(x: Variable) -> Variable:
    return (operands(x, negative) or [-x])[0]


@rule(Phase.STABILIZE, log)
def log_of_exp(output: Variable, x: Variable) -> Variable | None:
    return next(iter(operands(x, exp)), None)


@rule(Phase.STABILIZE, log)
def log_of_one_plus(output: Variable, x: Variable) -> Variable | None:
    core, view = _under_views(x, may_round=False)  # Rounding a y near -1 would lose `1 + y`.
    for y in _beside_one(core):
        return log1p(view(y))
    if (pair := operands(core, subtract)) and number(pair[0]) == 1 and pair[1].ndim == core.ndim:
        return log1p(-view(pair[1]))
    return None


@rule(Phase.STABILIZE, subtract, add)
def exp_minus_one(output: Variable, a: Variable, b: Variable) -> Variable | None:
    is_sum = bool(operands(output, add))
    for grown, one in either_order((a, b)):
        if number(one) == (-1 if is_sum else 1) and grown.ndim == output.ndim:
            for x in operands(grown, exp):
                return expm1(x) if is_sum or grown is a else -expm1(x)
    return None


@rule(Phase.STABILIZE, log1p)
def softplus_from_exp(output: Variable, x: Variable) -> Variable | None:
    core, view = _under_views(x)
    return next((view(softplus(y)) for y in operands(core, exp)), None)


@rule(Phase.STABILIZE, divide, reciprocal, power)
def sigmoid_from_exp(output: Variable, *inputs: Variable) -> Variable | None:
    """`1 / (1 + exp(-x))` and `exp(x) / (1 + exp(x))`."""
    if operands(output, power) and number(inputs[1]) != -1:
        return None
    above, below = inputs if operands(output, divide) else (None, inputs[0])
    for grown in _beside_one(below) if below.ndim == output.ndim else ():
        for x in operands(grown, exp):
            if above is grown:
                return sigmoid(x)
            if above is None or number(above) == 1:
                return sigmoid(_negated(x))
    return None


@rule(Phase.STABILIZE, subtract)
def one_minus_sigmoid(output: Variable, one: Variable, p: Variable) -> Variable | None:
    if number(one) != 1 or p.ndim != output.ndim:
        return None
    core, view = _under_views(p)
    return next((view(sigmoid(_negated(x))) for x in operands(core, sigmoid)), None)


@rule(Phase.STABILIZE, log, log1p)
def log_of_sigmoid(output: Variable, p: Variable) -> Variable | None:
    """`log(sigmoid(x))` and `log1p(-sigmoid(x))`: the two halves of a binary cross-entropy."""
    if operands(output, log1p):
        core, view = _under_views((operands(p, negative) or [output])[0])
        return next((view(-softplus(x)) for x in operands(core, sigmoid)), None)
    core, view = _under_views(p)
    return next((view(-softplus(_negated(x))) for x in operands(core, sigmoid)), None)


@rule(Phase.STABILIZE, divide, multiply)
def softmax_from_exp(output: Variable, a: Variable, b: Variable) -> Variable | None:
    """`exp(x)` divided by its sum, or times the inverse of that."""
    is_quotient = bool(operands(output, divide))
    for grown, total in [(a, b)] if is_quotient else either_order((a, b)):
        for x in operands(grown, exp):
            if axes := _reduction_axes(total, Sum, grown, _itself if is_quotient else _inverted):
                return Softmax(axes)(x)
    return None


@rule(Phase.STABILIZE, Softmax, LogSoftmax)
def softmax_shifts_itself(output: Variable, x: Variable) -> Variable | None:
    op = producer(output, Softmax) or producer(output, LogSoftmax)
    pair = operands(x, subtract)
    if (
        op
        and pair
        and op.axes
        and _reduction_axes(pair[1], Maximum, pair[0], _unstopped) == op.axes
    ):
        return op(pair[0])
    return None


@rule(Phase.STABILIZE, log)
def log_of_softmax(output: Variable, p: Variable) -> Variable | None:
    core, view = _under_views(p)
    op = producer(core, Softmax)
    return view(LogSoftmax(op.axes)(*operands(core, Softmax))) if op else None


@rule(Phase.STABILIZE, log)
def log_sum_exp(output: Variable, x: Variable) -> Variable | None:
    """`log(sum(exp(x)))`, the same with `mean`, and `log(exp(a) + exp(b))`."""
    core, view = _under_views(x)
    if (pair := operands(core, divide)) and _is_count(pair[1]):
        total = log_sum_exp(output, pair[0])
        return None if total is None else view(total - log(pair[1]))
    if op := producer(core, Sum):
        terms, inner_view = _under_views(operands(core, Sum)[0])
        return next((view(LogSumExp(op.axes)(inner_view(y))) for y in operands(terms, exp)), None)
    exponents = [y for term in operands(core, add) for y in operands(term, exp)]
    return view(logaddexp(*exponents)) if len(exponents) == 2 else None


def _is_count(x: Variable) -> bool:
    is_size = any(size.type.value is not None for size in operands(x, Cast))
    return not x.ndim and (is_size or (number(x) or 0) > 0)
