"""Turns a graph into steps, putting as many loops into each kernel as can share one."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import count

import numpy as np

from symgraph.compiler.function_graph import FunctionGraph
from symgraph.compiler.group import Group
from symgraph.compiler.inlining import inlined_variables
from symgraph.compiler.lower import memory_of
from symgraph.compiler.options import Target
from symgraph.compiler.program import OpCall, Operand, Program, Step
from symgraph.graph import Constant, Node, Variable, nodes_in_order, sizes
from symgraph.graph.sizes import Atom
from symgraph.loops.body import Piece
from symgraph.loops.instructions import Buffer
from symgraph.loops.kernel import Kernel
from symgraph.loops.sweeps import without_unread_stores
from symgraph.ops.c_op import COp
from symgraph.ops.lowering import Looped

_NEIGHBOURS = 4  # How many earlier readers of a buffer a piece tries to join.


@dataclass(eq=False)
class _Slot:
    """A step and its place in the order."""

    work: Group | OpCall
    stage: int
    position: int
    has_dependents: bool = False


class _Fuser:
    def __init__(self, graph: FunctionGraph) -> None:
        self.slots: list[_Slot] = []
        self.constants: dict[Buffer, np.ndarray] = {}
        self._inlined = inlined_variables(graph)
        self._buffers: dict[Variable, Buffer] = {}
        self._writers: dict[Variable, list[_Slot]] = defaultdict(list)
        self._readers: dict[Variable, list[_Slot]] = defaultdict(list)
        self._positions = count()

    def buffer_of(self, variable: Variable) -> Buffer:
        if variable not in self._buffers:
            self._buffers[variable] = Buffer(variable.dtype, variable.type.shape)
            if isinstance(variable, Constant):
                self.constants[self._buffers[variable]] = variable.value
        return self._buffers[variable]

    def operand(self, variable: Variable) -> Operand:
        return Operand(self.buffer_of(memory_of(variable)), variable.type.shape)

    def add(self, node: Node, stage: int) -> None:
        if isinstance(node.op, COp):
            call = OpCall(
                node, [*map(self.operand, node.arrays)], [*map(self.operand, node.outputs)]
            )
            needs = [slot for v in node.arrays for slot in self._writers[memory_of(v)]]
            self._record(self._new_slot(call, stage), needs, node)
        elif not isinstance(node.op, Looped):
            problem = "it has no native code; make it a COp, or compile with mode='reference'"
            raise NotImplementedError(node.origin.describe([], problem))
        elif node.outputs[0] not in self._inlined and node.outputs[0].type.size != 0:
            pieces = [p for p in node.op.pieces(node) if p.reduced or 0 not in p.shape]
            for piece in pieces:
                group = self._add_piece(piece, node, stage)
                if len(pieces) > 1:
                    group.mark_partly_written(self.buffer_of(node.outputs[0]))

    def _add_piece(self, piece: Piece, node: Node, stage: int) -> Group:
        loaded = {source for v in piece.reads for source in self._inlined.get(v, [v])}
        needs = [slot for v in loaded for slot in self._writers[v]]
        if piece.scattered is not None:
            needs += self._writers[node.outputs[0]]
        slot = self._join(piece, stage, loaded, needs)
        slot = slot or self._new_slot(Group(piece, self._inlined, self.buffer_of), stage)
        self._record(slot, needs, node)
        for variable in loaded:
            if variable.ndim:
                self._readers[variable].append(slot)
        assert isinstance(slot.work, Group)
        return slot.work

    def _join(
        self, piece: Piece, stage: int, loaded: set[Variable], needs: list[_Slot]
    ) -> _Slot | None:
        """Try the kernels that produce the piece's inputs, then those that read them too."""
        neighbours = [slot for v in loaded for slot in self._readers[v][-_NEIGHBOURS:]]
        latest = max((slot.position for slot in needs), default=-1)
        for slot in sorted({*needs, *neighbours}, key=lambda s: (s not in needs, -s.position)):
            can_wait = slot.position >= latest or not slot.has_dependents
            if (
                can_wait
                and slot.stage == stage
                and isinstance(slot.work, Group)
                and slot.work.admit(piece)
            ):
                if slot.position < latest:
                    slot.position = next(self._positions)
                return slot
        return None

    def _new_slot(self, work: Group | OpCall, stage: int) -> _Slot:
        self.slots.append(_Slot(work, stage, next(self._positions)))
        return self.slots[-1]

    def _record(self, slot: _Slot, needs: list[_Slot], node: Node) -> None:
        for needed in needs:
            needed.has_dependents |= needed is not slot
        for output in node.outputs:
            self._writers[output].append(slot)


def _schedule(graph: FunctionGraph) -> tuple[dict[Node, int], dict[Atom, int]]:
    """The nodes in the order to run, each with its stage; and the stage of each measured size.

    Nodes run as early as they can, so that a layer's weight gradient does not wait for the whole
    backward pass and keep its operands alive.
    """
    ranks: dict[Node, tuple[int, int]] = {}  # Stage and depth.
    known_from: dict[Atom, int] = {}
    sources = {variable: atom for atom, variable in graph.measured.items()}
    for node in nodes_in_order(graph.roots):
        earlier = [ranks[variable.node] for variable in node.inputs if variable.node]
        used = [size for output in node.outputs for size in _sizes_in(output)]
        stages = [known_from.get(atom, 0) for atom in sizes.symbols(*used)]
        stage = max([0, *stages, *(stage for stage, _ in earlier)])
        ranks[node] = stage, 1 + max((depth for _, depth in earlier), default=0)
        known_from.update({sources[v]: stage + 1 for v in node.outputs if v in sources})
    return {node: ranks[node][0] for node in sorted(ranks, key=ranks.__getitem__)}, known_from


def _sizes_in(variable: Variable) -> sizes.Shape:
    return variable.type.shape if variable.type.value is None else (variable.type.value,)


def fuse(graph: FunctionGraph, target: Target) -> Program:
    order, known_from = _schedule(graph)
    fuser = _Fuser(graph)
    for node, stage in order.items():
        fuser.add(node, stage)

    stages: list[list[Step]] = [[] for _ in range(1 + max(known_from.values(), default=0))]
    wanted = {fuser.operand(root).buffer for root in graph.roots}
    for slot in sorted(fuser.slots, key=lambda slot: -slot.position):
        step = slot.work.kernel() if isinstance(slot.work, Group) else slot.work
        if isinstance(step, Kernel):
            step = without_unread_stores(step, wanted, reload=reloads_costly_values(target))
            if not step.effects:
                continue
            step = step.collapsed()
        wanted.update(step.reads)
        stages[slot.stage].append(step)

    return Program(
        graph,
        stages=[steps[::-1] for steps in stages],
        arguments=[fuser.buffer_of(argument) for argument in graph.arguments],
        state=[fuser.buffer_of(shared) for shared in graph.state],
        constants={buffer: value for buffer, value in fuser.constants.items() if buffer in wanted},
        results=[fuser.operand(result) for result in graph.results],
        updates={fuser.buffer_of(s): fuser.operand(v).buffer for s, v in graph.updates.items()},
        measured={atom: fuser.operand(value).buffer for atom, value in graph.measured.items()},
        known_from=known_from,
    )


def reloads_costly_values(target: Target) -> bool:
    """On the CPU, vector and scalar maths round differently, so `x == max(x)` needs one `x`."""
    return not target.is_gpu
