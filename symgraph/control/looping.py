"""`scan` and `while_loop`."""

import math
import numbers
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from symgraph.control.tracing import given_way, in_body, predicate
from symgraph.graph import Origin, Variable, dtypes, rebuild
from symgraph.graph.leaves import constant
from symgraph.graph.origin import building, current_origin
from symgraph.graph.records import record
from symgraph.graph.sizes import show_shape
from symgraph.graph.trees import Tree
from symgraph.ops.broadcast import AssertSize
from symgraph.ops.join import concatenate
from symgraph.ops.loop import ENDLESS, Carry, Current, LoopParts, Step
from symgraph.ops.shape import Reshape
from symgraph.ops.sizes import as_size, dim

_OPEN_SEGMENT = 32  # Steps between checkpoints, if the length is open.


@record
class _Body:
    """One step, as the user's function built it."""

    step: Variable
    starts: Sequence[Variable]
    carries: Sequence[Variable]
    nexts: Sequence[Variable]
    ys: Tree


def _traced(f: Callable[[Any, Variable], tuple[Any, Any]], init: Tree, origin: Origin) -> _Body:
    """Calls `f(carry, step)`, and again if a Python number in `init` must take a dtype."""
    starts, step = init.arrays, Step()
    while True:
        with building(origin):
            carries = [Carry(number)(start, step) for number, start in enumerate(starts)]
        with in_body(step):
            carry, y = f(init.holding(carries), step)
        with building(origin):
            nexts = Tree(carry).in_order_of(init, "the body changes the structure of the carry")
            settled = list(map(given_way, starts, nexts))
            if all(map(operator.is_, starts, settled)):
                nexts = [_next(*found) for found in zip(init.paths, starts, nexts, strict=True)]
                return _Body(step, starts, carries, nexts, Tree(y))
            starts = settled


def _next(path: str, start: Variable, new: Variable) -> Variable:
    new = given_way(new, start)
    problem = f"the body changes carry{path} from {start.type} to {new.type}"
    if new.dtype != start.dtype:
        raise TypeError(f"{problem}; cast one of them with astype")
    pairs = zip(start.type.shape, new.type.shape, strict=False)
    if new.ndim != start.ndim or any(isinstance(a - b, int) and a != b for a, b in pairs):
        raise ValueError(problem)
    return new


def _common_length(sequences: Sequence[Variable], length: Any) -> tuple[Variable, list[Variable]]:
    """The number of steps, and the sequences checked against it."""
    if length is None and not sequences:
        raise TypeError("without sequences it needs a length")
    if any(not x.ndim for x in sequences):
        raise TypeError("a sequence needs an axis to go along, but one is a scalar")
    lengths = [dim(x, 0) for x in sequences] + ([] if length is None else [length])
    if len({int(n) for n in lengths if isinstance(n, numbers.Integral)}) > 1:
        shapes = " and ".join(show_shape(x.type.shape) for x in sequences)
        given = "" if length is None else f", with length={length}"
        raise ValueError(f"the lengths of the sequences differ: {shapes}{given}")
    common = as_size(next((n for n in lengths if isinstance(n, numbers.Integral)), lengths[0]))
    check = AssertSize(0, "the lengths of the sequences differ")
    checked = [check(x if length is None else check(x, length), common) for x in sequences]
    return common, checked


def scan(
    f: Callable[[Any, Any], tuple[Any, Any]],
    init: Any,
    xs: Any = None,
    *,
    length: Any = None,
    reverse: bool = False,
    until: Callable[[Any], Any] | None = None,
    checkpoint: bool | int | None = None,
) -> tuple[Any, Any]:
    """Run `carry, y = f(carry, x)` along the first axis of `xs`. Returns the last carry and `ys`.

    Carries, sequences and outputs may be tuples and dicts of arrays, or None. With `reverse` it
    starts at the end, and each `y` still lies at the place of its `x`. It stops after the step
    whose new carry makes `until(carry)` true. With `checkpoint`, a gradient keeps the carry only
    every so many steps (for True, the square root of the length) and computes the rest again.
    """
    origin = current_origin("scan")
    with building(origin):
        start, given = Tree(init), Tree(xs)
        count, sequences = _common_length(given.arrays, length)
        segment = _segment(checkpoint, count)
        if until is not None and segment:
            raise ValueError("until and checkpoint cannot be combined")
        is_flipped = reverse and until is not None  # A loop that stops early runs forward.
        sequences = [x[::-1] for x in sequences] if is_flipped else sequences
    elements: list[Variable] = []

    def step_of(carry: Any, step: Variable) -> tuple[Any, Any]:
        with building(origin):
            elements[:] = [Current()(x, step) for x in sequences]
        result = f(carry, given.holding(elements))
        if not isinstance(result, (tuple, list)) or len(result) != 2:
            raise TypeError(origin.describe([], "the body must return (carry, y); y may be None"))
        return result[0], result[1]

    body = _traced(step_of, start, origin)
    loop = LoopParts(body.step, count, body.carries, body.nexts, body.ys.arrays, bool(reverse))
    if until is None:
        with building(origin):
            if not loop.carries and not loop.ys:
                return start.holding([]), body.ys.holding([])
            last, ys = _in_segments(loop, elements, segment) if segment else loop.build()
        return start.holding(last), body.ys.holding(ys)

    with in_body(body.step):
        is_done = until(start.holding(body.nexts))
    with building(origin):
        goes_on = ~predicate(is_done, "what `until` returns")
        steps, last, ys = _stopping(replace(loop, reverse=False), constant(True), goes_on)
        ys = [y[:steps][::-1] if is_flipped else y[:steps] for y in ys]
    return start.holding(last), body.ys.holding(ys)


def while_loop(
    cond: Callable[[Any], Any], body: Callable[[Any], Any], init: Any, *, max_steps: Any = None
) -> Any:
    """Run `carry = body(carry)` while `cond(carry)` is true, and at most `max_steps` times.

    It has a gradient only with `max_steps`, which sizes the memory for the backward pass.
    """
    origin = current_origin("while_loop")
    with building(origin):
        start, length = Tree(init), as_size(ENDLESS if max_steps is None else max_steps)
    traced = _traced(lambda carry, _: (body(carry), None), start, origin)
    at_first = cond(start.holding(traced.starts))
    with in_body(traced.step):
        later = cond(start.holding(traced.nexts))
    with building(origin):
        tests = (predicate(test, "what `cond` returns") for test in (at_first, later))
        _, last, _ = _stopping(LoopParts(traced.step, length, traced.carries, traced.nexts), *tests)
    return start.holding(last)


def _stopping(
    loop: LoopParts, starts: Variable, goes_on: Variable
) -> tuple[Variable, Sequence[Variable], Sequence[Variable]]:
    """How many steps ran, the last carries, and the `ys` at full length."""
    running, counter = Carry(-2)(starts, loop.step), Carry(-1)(constant(0, dtypes.INT64), loop.step)
    carries, nexts = [running, counter, *loop.carries], [goes_on, loop.step + 1, *loop.nexts]
    (_, steps, *last), ys = replace(loop, carries=carries, nexts=nexts, stops=True).build()
    return steps, last, ys


def _segment(checkpoint: bool | int | None, length: Variable) -> int:
    """The steps between checkpoints, or 0 for none."""
    if checkpoint is None or checkpoint is False:
        return 0
    if checkpoint is True:
        known = length.type.value
        return math.isqrt(max(known - 1, 0)) + 1 if isinstance(known, int) else _OPEN_SEGMENT
    if not isinstance(checkpoint, numbers.Integral) or checkpoint < 1:
        raise ValueError(f"checkpoint must be True or a number of steps, not {checkpoint!r}")
    return int(checkpoint)


def _in_segments(
    loop: LoopParts, elements: Sequence[Variable], size: int
) -> tuple[Sequence[Variable], Sequence[Variable]]:
    """The same loop as one over whole segments, and one over the steps that are left.

    A gradient runs an inner loop again, rather than keep what each of its steps computed.
    """
    sequences = [element.node.inputs[0] for element in elements if element.node]
    count = loop.length // size
    whole = count * size

    def part(
        starts: Sequence[Variable], xs: Sequence[Variable], first: Variable, length: Any
    ) -> tuple[Sequence[Variable], Sequence[Variable]]:
        step = Step()
        carries = [Carry(number)(start, step) for number, start in enumerate(starts)]
        news = [first + step, *carries, *(Current()(x, step) for x in xs)]
        olds = [loop.step, *loop.carries, *elements]
        roots = rebuild([*loop.nexts, *loop.ys], dict(zip(olds, news, strict=True)))
        nexts, ys = roots[: len(carries)], roots[len(carries) :]
        return LoopParts(step, as_size(length), carries, nexts, ys, loop.reverse).build()

    def segments(starts: Sequence[Variable]) -> tuple[Sequence[Variable], Sequence[Variable]]:
        step = Step()
        carries = [Carry(number)(start, step) for number, start in enumerate(starts)]
        xs = [Current()(Reshape()(x[:whole], count, size, *x.shape[1:]), step) for x in sequences]
        nexts, ys = part(carries, xs, step * size, size)
        outer = LoopParts(step, as_size(count), carries, nexts, ys, loop.reverse)
        last, ys = replace(outer, saves_memory=True).build()
        return last, [Reshape()(y, whole, *y.shape[2:]) for y in ys]

    def rest(starts: Sequence[Variable]) -> tuple[Sequence[Variable], Sequence[Variable]]:
        xs = [AssertSize(0, "")(x[whole:], loop.length - whole) for x in sequences]
        return part(starts, xs, whole, loop.length - whole)

    if (loop.length - whole).type.value == 0:
        return segments(loop.starts)
    between, earlier = (rest if loop.reverse else segments)(loop.starts)
    last, later = (segments if loop.reverse else rest)(between)
    pairs = zip(*((later, earlier) if loop.reverse else (earlier, later)), strict=True)
    return last, [concatenate(pair) for pair in pairs]
