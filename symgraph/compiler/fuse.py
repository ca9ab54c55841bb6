"""Turns a graph into steps, putting as many loops into each kernel as can share one."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from symgraph.compiler.function_graph import FunctionGraph
from symgraph.compiler.group import Group
from symgraph.compiler.inlining import inlined_variables
from symgraph.compiler.lower import memory_of
from symgraph.compiler.nest import Nest
from symgraph.compiler.options import Target
from symgraph.compiler.order import Order, Slot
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
# Compilers slow down on longer bodies, and a GPU kernel takes a limited number of parameters.
_MOST_INSTRUCTIONS = 400
_MOST_FOLDS = 128  # Each takes up to 256 bytes of the 48 KB that a GPU's block shares.


class _Fuser:
    def __init__(self, graph: FunctionGraph, target: Target) -> None:
        self.order = Order()
        self.constants: dict[Buffer, np.ndarray] = {}
        self.inlined = inlined_variables(graph)
        self.assembled: set[Variable] = set()
        self._target = target
        self._updates = set(map(memory_of, graph.updates.values()))
        self._buffers: dict[Variable, Buffer] = {}
        self._writers: dict[Variable, list[Slot]] = defaultdict(list)
        self._readers: dict[Variable, list[Slot]] = defaultdict(list)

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
            self._new_slot(call, stage, map(memory_of, node.arrays), node)
        elif not isinstance(node.op, Looped):
            problem = "it has no native code; make it a COp, or compile with mode='reference'"
            raise NotImplementedError(node.origin.describe([], problem))
        elif node.outputs[0] not in self.inlined and node.outputs[0].type.size != 0:
            pieces = [p for p in node.op.pieces(node) if p.reduced or 0 not in p.shape]
            if len(pieces) > 1:
                self.assembled.update(node.outputs)
            for piece in pieces:
                self._add_piece(piece, node, stage)

    def _new_slot(
        self, work: Group | OpCall, stage: int, needed: Iterable[Variable], node: Node
    ) -> Slot:
        slot = self.order.append(work, stage, (s for v in needed for s in self._writers[v]))
        for output in node.outputs:
            self._writers[output].append(slot)
        return slot

    def _add_piece(self, piece: Piece, node: Node, stage: int) -> None:
        """It joins the kernels that produce its inputs, and then those that read them too."""
        loaded = {source for v in piece.reads for source in self.inlined.get(v, [v])}
        group = Group(Nest.of(piece), self).extended(Nest.of(piece), [piece])
        assert group
        earlier_pieces = node.outputs if piece.scattered is not None else ()
        slot = self._new_slot(group, stage, [*loaded, *earlier_pieces], node)

        needs = set(slot.needs)
        neighbours = {reader.current for v in loaded for reader in self._readers[v][-_NEIGHBOURS:]}
        for needed in needs:  # The second steps of one kernel's split reductions belong together.
            if isinstance(needed.work, Group) and needed.work.nest.split:
                neighbours |= needed.dependents
        candidates = needs | neighbours
        if node.outputs[0] in self._updates:  # Only a plain map can wait, and write in place.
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
        # Labels that were checked only as the losses are summed would come late for the gradient.
        if first.can_fault and second.nest != first.nest == Nest(second.nest.extents):
            return
        if (
            earlier.stage == later.stage
            and len(first.numbers) + len(second.numbers) <= _MOST_INSTRUCTIONS
            and first.fold_count + second.fold_count <= _MOST_FOLDS
            and (nest := first.nest.united(second.nest, self._target))
            and (between := later.needs_after(earlier)) is not None
            and (group := first.extended(nest, second.pieces))
        ):
            earlier.work = group
            self.order.merge(earlier, later, between)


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
    fuser = _Fuser(graph, target)
    for node, stage in order.items():
        fuser.add(node, stage)

    stages: list[list[Step]] = [[] for _ in range(1 + max(known_from.values(), default=0))]
    wanted = {fuser.operand(root).buffer for root in graph.roots}
    for slot in reversed(fuser.order.slots):
        step = slot.work.kernel() if isinstance(slot.work, Group) else slot.work
        if isinstance(step, Kernel):
            step = without_unread_stores(step, wanted, reload=not target.is_gpu)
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
