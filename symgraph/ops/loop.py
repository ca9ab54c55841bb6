"""The one loop behind `scan`, `while_loop` and `cond`.

A body is no graph of its own. It is the nodes that depend on the loop's `Step`, so every pass that
rebuilds a graph reaches into bodies too, and what does not depend on the step is outside already.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from symgraph.graph import (
    Check,
    Gradients,
    Node,
    Op,
    Size,
    Strength,
    TensorType,
    Variable,
    Variables,
    dtypes,
    nodes_in_order,
)
from symgraph.graph.origin import current_origin
from symgraph.graph.records import record
from symgraph.graph.traversal import depth_first
from symgraph.graph.types import size_values
from symgraph.loops.body import Body
from symgraph.loops.index import Index
from symgraph.ops.gather import Gather
from symgraph.ops.lowering import View
from symgraph.ops.sizes import Arithmetic

ENDLESS = 2**62  # The length of a loop that only its condition ends.


class Step(Variable):
    """A loop's position along its sequences. It has a value only in that loop's body."""

    def __init__(self) -> None:
        super().__init__(TensorType((), dtypes.INT64), current_origin("loop"), Strength.FIRM)
        self.name = "step"


@record
class Carry(Op):
    """The value that a step is handed, from the first one's and the `Step`."""

    number: int  # It keeps two carries with one start apart.

    def infer(self, start: TensorType, step: TensorType) -> TensorType:
        return TensorType(start.shape, start.dtype)

    def _strength(self, inputs: Variables, output: TensorType) -> Strength:
        return inputs[0].strength

    def grad(self, inputs: Variables, outputs: Variables, seeds: Variables) -> Gradients:
        return []  # To a gradient that is taken within one step, it is given.


@record
class Current(Gather):
    """A sequence's element at the `Step`."""

    def checks(self, x: TensorType, *indices: TensorType) -> Iterable[Check]:
        return ()

    def repeats(self, node: Node, operand: Variable) -> bool:
        return False


@record
class Inside(View, Arithmetic):
    """An outer array, tied to the `Step` so that what is computed from it stays in the body."""

    array_inputs = None

    def infer(self, x: TensorType, step: TensorType) -> TensorType:
        return TensorType(x.shape, x.dtype)

    def _strength(self, inputs: Variables, output: TensorType) -> Strength:
        return inputs[0].strength

    def on_sizes(self, inputs: Sequence[Size]) -> Size:
        return inputs[0]

    def reference(self, x: np.ndarray, step: np.ndarray) -> np.ndarray:
        return x

    def grad(self, inputs: Variables, outputs: Variables, seeds: Variables) -> Gradients:
        return seeds

    def source_index(self, body: Body, node: Node, index: Index) -> Index:
        return index

    def keeps_memory(self, node: Node) -> bool:
        return True


@record
class Loop(Op):
    """Its inputs are those of a `LoopParts`. It gives the last carries, then the stacked `ys`."""

    carries: int
    ys: int
    reverse: bool = False
    is_limited: bool = False
    stops: bool = False
    saves_memory: bool = False

    @property
    def array_inputs(self) -> int:  # type: ignore[override]
        return 1 + self.is_limited + 2 * self.carries + self.ys

    def split(self, inputs: Sequence[Any]) -> LoopParts:
        step, *rest, length = inputs
        limit, count = rest.pop(0) if self.is_limited else None, self.carries
        carries, nexts, ys = rest[:count], rest[count : 2 * count], rest[2 * count :]
        return LoopParts(
            step, length, carries, nexts, ys, self.reverse, limit, self.stops, self.saves_memory
        )

    def infer(self, *inputs: Any) -> list[TensorType]:
        parts: Any = self.split(inputs)
        length = size_values([parts.length])
        return [*parts.carries, *(TensorType(length + y.shape, y.dtype) for y in parts.ys)]

    def _strengths(self, inputs: Variables, outputs: Sequence[TensorType]) -> list[Strength]:
        parts = self.split(inputs)
        sources = [*zip(parts.carries, parts.nexts, strict=True), *((y,) for y in parts.ys)]
        return [self._strength(*pair) for pair in zip(sources, outputs, strict=True)]

    def checks(self, *inputs: Any) -> Iterable[Check]:
        parts: Any = self.split(inputs)
        yield Check.at_least(parts.length.value, 0, "the length is negative")
        for old, new in zip(parts.carries, parts.nexts, strict=True):
            yield from Check.same_shape(old.shape, new.shape, "the body changes a carry's shape")


@record
class LoopParts:
    """A loop over the positions below `length`, or below `limit`, an int64 that data decides.

    Each step turns `carries`, the outputs of `Carry` nodes, into `nexts`. If it `stops`, the first
    carry is a boolean that must be true for a step to run, and the second counts those that ran.
    The stacked `ys` are zero where no step ran. If it `saves_memory`, no work is taken out of it.
    """

    step: Variable
    length: Variable
    carries: Sequence[Variable]
    nexts: Sequence[Variable]
    ys: Sequence[Variable] = ()
    reverse: bool = False
    limit: Variable | None = None
    stops: bool = False
    saves_memory: bool = False

    @staticmethod
    def of(node: Node) -> LoopParts:
        assert isinstance(node.op, Loop)
        return node.op.split(node.inputs)

    @property
    def starts(self) -> list[Variable]:
        return [carry.node.inputs[0] for carry in self.carries if carry.node]

    @property
    def runs_fully(self) -> bool:
        return self.limit is None and not self.stops

    def build(self) -> tuple[Sequence[Variable], Sequence[Variable]]:
        """The last carries, and the stacked `ys`."""
        limits, count = [] if self.limit is None else [self.limit], len(self.carries)
        op = Loop(count, len(self.ys), self.reverse, bool(limits), self.stops, self.saves_memory)
        inputs = self.step, *limits, *self.carries, *self.nexts, *self.ys, self.length
        outputs = Node(op, inputs, current_origin("loop")).outputs
        return outputs[:count], outputs[count:]

    def keeping(self, numbers: Sequence[int], ys: Variables) -> tuple[Variables, Variables]:
        """What `build` gives with only some of the carries, and other `ys`."""
        carries, nexts = ([items[n] for n in numbers] for items in (self.carries, self.nexts))
        return replace(self, carries=carries, nexts=nexts, ys=ys).build()


_NO_STEPS: frozenset[Variable] = frozenset()


class Scopes:
    """Which bodies the variables of a graph belong to."""

    def __init__(self) -> None:
        self._open: dict[Variable, frozenset[Variable]] = {}

    def open_steps(self, variable: Variable) -> frozenset[Variable]:
        """The steps that `variable` depends on, but for those of loops that have ended."""
        if variable.node is None:
            return frozenset([variable]) if isinstance(variable, Step) else _NO_STEPS
        if variable not in self._open:
            for node in nodes_in_order([variable], stop=self._open):
                steps = _NO_STEPS.union(*map(self.open_steps, node.inputs))
                ended = node.inputs[:1] if isinstance(node.op, Loop) else ()
                self._open.update(dict.fromkeys(node.outputs, steps.difference(ended)))
        return self._open[variable]

    def is_outside(self, variable: Variable, loop: Node) -> bool:
        return self.open_steps(variable) <= self.open_steps(loop.outputs[0])

    def is_own(self, variable: Variable, loop: Node) -> bool:
        """Whether it has one value in each step of `loop`: neither outside, nor in an inner one."""
        return self.open_steps(variable) - self.open_steps(loop.outputs[0]) == {loop.inputs[0]}

    def within(self, loop: Node, roots: Sequence[Variable] | None = None) -> list[Node]:
        """The nodes of a body and of those nested in it, that `roots` or the whole loop need."""

        def producers(variables: Iterable[Variable]) -> list[Node]:
            return [v.node for v in variables if v.node and not self.is_outside(v, loop)]

        first = producers(loop.inputs if roots is None else roots)
        return depth_first(first, lambda node: producers(node.inputs))

    def body(self, loop: Node) -> list[Node]:
        """The nodes that each step runs itself. An inner loop is one of them."""
        return [node for node in self.within(loop) if self.is_own(node.outputs[0], loop)]

    def outer_operands(self, loop: Node) -> list[Variable]:
        """All that a loop takes from outside."""
        used = (v for node in (*self.within(loop), loop) for v in node.inputs)
        return list(dict.fromkeys(v for v in used if self.is_outside(v, loop)))
