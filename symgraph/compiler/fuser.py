"""Gathers the loops that ops need into kernels, for a function or for the body of a loop."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import partial

import numpy as np

from symgraph.compiler.commit import copying
from symgraph.compiler.function_graph import FunctionGraph
from symgraph.compiler.group import Group
from symgraph.compiler.inlining import inlined_variables
from symgraph.compiler.lower import memory_of, rows_in_memory
from symgraph.compiler.nest import Nest
from symgraph.compiler.options import Target
from symgraph.compiler.order import Order, Slot, Work
from symgraph.compiler.program import OpCall, Operand, Repeat, Step
from symgraph.graph import Constant, Node, Size, TensorType, Variable, Variables
from symgraph.graph.leaves import constant
from symgraph.graph.sizes import Expr
from symgraph.graph.types import size_values
from symgraph.loops.body import Body, Piece
from symgraph.loops.index import Index, Turn
from symgraph.loops.instructions import Buffer
from symgraph.loops.kernel import Kernel
from symgraph.loops.sweeps import without_unread_stores
from symgraph.ops.c_op import COp
from symgraph.ops.join import Concatenate
from symgraph.ops.loop import Carry, Loop, LoopParts, Scopes
from symgraph.ops.lowering import Looped
from symgraph.ops.matmul import MatMul
from symgraph.rewrites.rules import operands, producer

_NEIGHBOURS = 4  # How many earlier readers of a buffer a piece tries to join.
# Compilers slow down on longer bodies, and a GPU kernel takes a limited number of parameters.
_MOST_INSTRUCTIONS = 400
_MOST_FOLDS = 128  # Each takes up to 256 bytes of the 48 KB that a GPU's block shares.
_MOST_TALLIED = 1 << 14  # Totals in one kernel on the CPU, which keeps them on its stack.


class Context:
    """What the fusers of one function share. `order` has all the nodes in the order to run."""

    def __init__(self, graph: FunctionGraph, target: Target, order: Sequence[Node]) -> None:
        self.target = target
        self.scopes = Scopes()
        assert not any(map(self.scopes.open_steps, graph.roots)), "a pass left a result in a body"
        self.inlined = inlined_variables(graph, self.scopes, target)
        self.assembled: set[Variable] = set()
        self.constants: dict[Buffer, np.ndarray] = {}
        self.updates = set(map(memory_of, graph.updates.values()))
        self.ranks = {node: rank for rank, node in enumerate(order)}


class Fuser:
    """Of a whole function, or of the body of a `loop` that `outer` runs."""

    def __init__(
        self, context: Context, outer: Fuser | None = None, loop: Node | None = None
    ) -> None:
        self.context, self.inlined, self.assembled = context, context.inlined, context.assembled
        self._outer, self._loop = outer, loop
        self._depth: int = outer._depth + 1 if outer else -1
        self._order = Order()
        self._buffers: dict[Variable, Buffer] = {}
        self._borrowed: set[Variable] = set()  # From outside the loop.
        self._writers: dict[Variable, list[Slot]] = defaultdict(list)
        self._readers: dict[Variable, list[Slot]] = defaultdict(list)

    def buffer_of(self, variable: Variable) -> Buffer:
        if variable in self._buffers:
            return self._buffers[variable]
        if self._outer and self._loop and self.context.scopes.is_outside(variable, self._loop):
            self._borrowed.add(variable)
            return self._outer.buffer_of(variable)
        buffer = self._buffers[variable] = Buffer(variable.dtype, variable.type.shape)
        if isinstance(variable, Constant):
            self.context.constants[buffer] = variable.value
        return buffer

    def position_of(self, step: Variable) -> Size:
        assert self._outer and self._loop
        is_own = step is self._loop.inputs[0]
        return Expr.of(Turn(self._depth)) if is_own else self._outer.position_of(step)

    def operand(self, variable: Variable) -> Operand:
        return Operand(self.buffer_of(memory_of(variable)), variable.type.shape)

    def add(self, node: Node, stage: int) -> None:
        if isinstance(node.op, COp):
            self._add_call(node, stage)
        elif isinstance(node.op, Loop):
            self._add_loop(node, stage)
        elif node.outputs[0] not in self.inlined and node.outputs[0].type.size != 0:
            assert isinstance(node.op, Looped), node.op
            pieces = [p for p in node.op.pieces(node) if p.reduced or 0 not in p.shape]
            if len(pieces) > 1:
                self.assembled.update(node.outputs)
            for piece in pieces:
                self._add_piece(piece, node.outputs, stage)

    def steps(self, wanted: set[Buffer]) -> list[tuple[int, Step]]:
        """Each step with its stage, without the stores that no one reads. `wanted` grows."""
        found: list[tuple[int, Step]] = []
        for slot in reversed(self._order.slots):
            step = slot.work.kernel() if isinstance(slot.work, Group) else slot.work
            if isinstance(step, Kernel):
                step = without_unread_stores(step, wanted, reload=not self.context.target.is_gpu)
                if not step.effects:
                    continue
                step = step.collapsed()
            wanted.update(step.reads)
            found.append((slot.stage, step))
        return found[::-1]

    def _add_call(self, node: Node, stage: int) -> None:
        """The CPU's products need no alignment, so they read a batch within its data set."""
        reads_parts = isinstance(node.op, MatMul) and not self.context.target.is_gpu
        places = [rows_in_memory(x) if reads_parts else (memory_of(x), 0) for x in node.arrays]
        inputs = [
            Operand(self.buffer_of(memory), x.type.shape, offset)
            for x, (memory, offset) in zip(node.arrays, places, strict=True)
        ]
        call = OpCall(node, inputs, [*map(self.operand, node.outputs)])
        self._new_slot(call, stage, [memory for memory, _ in places], node.outputs)

    def _add_loop(self, node: Node, stage: int) -> None:
        """A carry lives in the buffer of its last value. Each step fills a spare in its place."""
        loop, body = LoopParts.of(node), Fuser(self.context, self, node)
        lasts, stacks = node.outputs[: len(loop.carries)], node.outputs[len(loop.carries) :]
        for start, last in zip(loop.starts, lasts, strict=True):
            self._add_copy(start, last, stage)
        for stack in () if loop.runs_fully else stacks:
            self._add_copy(constant(0, stack.dtype), stack, stage)

        body._buffers.update(zip(loop.carries, map(self.buffer_of, lasts), strict=True))
        for member in sorted(self.context.scopes.body(node), key=self.context.ranks.__getitem__):
            if not isinstance(member.op, Carry):
                body.add(member, stage)
        spares = body._hand_over(loop.nexts, stage)
        for y, stack in zip(loop.ys, stacks, strict=True):
            body._add_copy(y, stack, stage, (body.position_of(loop.step),))

        carries, stacked = [*map(self.buffer_of, lasts)], [*map(self.buffer_of, stacks)]
        limit = [] if loop.limit is None else [memory_of(loop.limit)]
        repeat = Repeat(
            body=[step for _, step in body.steps({*spares, *stacked})],
            settling=[copying(*pair) for pair in zip(spares, carries, strict=True)],
            length=size_values([loop.length.type])[0],
            reverse=loop.reverse,
            limit=next(map(self.buffer_of, limit), None),
            stops=loop.stops,
            carries=list(zip(carries, spares, strict=True)),
            stacks=stacked,
            origin=node.origin,
        )
        self._new_slot(repeat, stage, [*body._borrowed, *limit, *node.outputs], node.outputs)

    def _hand_over(self, nexts: Sequence[Variable], stage: int) -> list[Buffer]:
        """A buffer with each of these values. What an op has written needs no copy."""
        spares: list[Buffer] = []
        for new in nexts:
            source = memory_of(new)
            is_written = source.node and isinstance(source.node.op, COp) and source in self._buffers
            if not is_written or self._buffers[source] in spares:
                source = Variable(TensorType(new.type.shape, new.dtype), new.origin, new.strength)
                self._buffers[source] = Buffer(new.dtype, new.type.shape)
                self._add_copy(new, source, stage)
            spares.append(self._buffers[source])
        return spares

    def _add_copy(self, source: Variable, target: Variable, stage: int, at: Index = ()) -> None:
        """Fills `target[at]`. A scalar is repeated, and joined arrays are written part by part."""

        def emit(part: Variable, start: Size, body: Body, index: Index) -> None:
            place = tuple(n + start if axis == along else n for axis, n in enumerate(index))
            body.write(target, (*at, *place), body.read(part, index if part.ndim else ()))

        join = producer(source, Concatenate) if source in self._buffers else None
        parts, along = (operands(source, Concatenate), join.axis) if join else ([source], -1)
        start: Size = 0
        for part in parts:
            shape = part.type.shape if join else target.type.shape[len(at) :]
            if 0 not in shape:
                self._add_piece(Piece(shape, [part], partial(emit, part, start)), [target], stage)
            start += shape[along] if join else 0

    def _new_slot(
        self, work: Work, stage: int, needed: Iterable[Variable], outputs: Variables
    ) -> Slot:
        slot = self._order.append(work, stage, (s for v in needed for s in self._writers[v]))
        for output in outputs:
            self._writers[output].append(slot)
        return slot

    def _add_piece(self, piece: Piece, outputs: Variables, stage: int) -> None:
        """It joins the kernels that produce its inputs, and then those that read them too."""
        loaded = {source for v in piece.reads for source in self.inlined.get(v, [v])}
        group = Group(Nest.of(piece), self).extended(Nest.of(piece), [piece])
        assert group
        earlier_pieces = outputs if piece.scattered is not None else ()
        slot = self._new_slot(group, stage, [*loaded, *earlier_pieces], outputs)

        needs = set(slot.needs)
        neighbours = {reader.current for v in loaded for reader in self._readers[v][-_NEIGHBOURS:]}
        for needed in needs:  # The second steps of one kernel's split reductions belong together.
            if isinstance(needed.work, Group) and needed.work.nest.split:
                neighbours |= needed.dependents
        candidates = needs | neighbours
        if outputs[0] in self.context.updates:  # Only a plain map can wait, and write in place.
            candidates = {s for s in candidates if isinstance(s.work, Group) and s.work.nest.is_map}
        for other in sorted(candidates, key=lambda s: (s not in needs, -s.position)):
            self._merge(*sorted([slot.current, other.current], key=lambda s: s.position))
        for variable in loaded:
            if variable.ndim and slot.current not in self._readers[variable][-1:]:
                self._readers[variable].append(slot.current)

    def _merge(self, earlier: Slot, later: Slot) -> None:
        first, second = earlier.work, later.work
        if not isinstance(first, Group) or not isinstance(second, Group) or first is second:
            return
        is_gpu = self.context.target.is_gpu
        # Labels that were checked only as the losses are summed would come late for the gradient.
        if is_gpu and first.can_fault and second.nest != first.nest == Nest(second.nest.extents):
            return
        if (
            earlier.stage == later.stage
            and len(first.numbers) + len(second.numbers) <= _MOST_INSTRUCTIONS
            and first.fold_count + second.fold_count <= _MOST_FOLDS
            and (nest := first.nest.united(second.nest))
            and (is_gpu or nest.tallied_length * (first.splits + second.splits) <= _MOST_TALLIED)
            and (between := later.needs_after(earlier)) is not None
            and (group := first.extended(nest, second.pieces))
        ):
            earlier.work = group
            self._order.merge(earlier, later, between)
