"""Describes a program's buffers and steps to the runtime, which reads that in program.h.

There, a tuple is a struct and a list is a `List`. They travel as one string: a compiler takes
seconds over as many initializers as a deep network has.
"""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from symgraph.compiler.cpu_source import print_for_cpu
from symgraph.compiler.dependencies import flat_dependencies
from symgraph.compiler.gpu_source import print_for_gpu
from symgraph.compiler.kernel_sources import KernelSources
from symgraph.compiler.op_code import EntryPoints, OpCode
from symgraph.compiler.options import Options, Target
from symgraph.compiler.program import (
    OpCall,
    Operand,
    Place,
    Placement,
    Program,
    Repeat,
    Step,
    flattened,
    meeting_of,
)
from symgraph.compiler.size_table import SizeTable
from symgraph.compiler.statement_source import FAULT_RECORD, KernelSource, Parameter
from symgraph.graph import Origin
from symgraph.graph.sizes import Expr, product
from symgraph.graph.types import size_values
from symgraph.loops.index import Turn
from symgraph.loops.instructions import Buffer, Fault
from symgraph.loops.kernel import Bundle, Kernel
from symgraph.ops.c_op import COp

Row = tuple[Any, ...]

_LAUNCH, _CALL, _LOOP = range(3)
_BUFFER, _SIZE, _TURN, _FAULT, _FAULT_RECORD, _RESIDENT_BLOCKS = range(6)


class Tables:
    """`rows` refer by position to `names`, `entry_points` and `messages`, which are code."""

    def __init__(
        self, program: Program, origins: Sequence[Origin], target: Target, options: Options
    ) -> None:
        self._program, self._target, self._options = program, target, options
        self._origins = {origin: number for number, origin in enumerate(origins)}
        self._buffers = {buffer: number for number, buffer in enumerate(program.placements)}
        self._sizes = SizeTable(program)
        self._faults: dict[Fault, int] = {}
        flat = list(flattened(program.steps))
        self.ops = OpCode([step.node for step in flat if isinstance(step, OpCall)], target.device)
        self._calls = itertools.count()
        self.kernels = KernelSources(self._print)
        self.names: dict[str, int] = {}  # Of kernels and ops.
        self.entry_points: dict[EntryPoints, int] = {}
        self.messages: dict[tuple[type[Exception], str], int] = {}
        self.rows = self._rows(flat)
        self.evaluation = self._sizes.evaluation(self._origins)

    def _rows(self, flat: Sequence[Step]) -> Mapping[str, Sequence[Any]]:
        program = self._program
        awaited = flat_dependencies(program.steps) if self._target.is_gpu else [[] for _ in flat]
        steps = list(map(self._step, flat, awaited))
        buffers = [self._buffer(*item) for item in program.placements.items()]
        faults = list(map(self._fault, self._faults))
        results = [self._operand(result, planned=False) for result in program.results]
        stages = list(map(self._stage, range(len(program.stages))))
        sizes = set(program.graph.scalars.values())
        return {
            "sizes": self._sizes.initial_values,
            "arguments": [
                (len(buffer.shape), self._buffers.get(buffer, -1), int(position in sizes))
                for position, buffer in enumerate(program.arguments)
            ],
            "state": [self._buffers[buffer] for buffer in program.state],
            "results": results,
            "buffers": buffers,
            "steps": steps,
            "stages": stages,
            "faults": faults,
        }

    def _step(self, step: Step, after: list[int]) -> Row:
        if isinstance(step, Repeat):
            kind, name, details = _LOOP, "loop", self._loop(step)
        elif isinstance(step, OpCall):
            kind, name, details = _CALL, type(step.node.op).__name__, self._call(step)
        else:
            kind, (name, details) = _LAUNCH, self._launch(step)
        return (
            kind,
            self.names.setdefault(name, len(self.names)),
            details,
            # The copy of an argument has the origin of that argument, which is no operation.
            [self._origins[origin] for origin in step.origins if origin in self._origins],
            [self._buffers[buffer] for buffer in step.reads],
            [self._buffers[buffer] for buffer in step.writes],
            after,
        )

    def _launch(self, kernel: Kernel | Bundle) -> tuple[str, Row]:
        members = kernel.kernels if isinstance(kernel, Bundle) else [kernel]
        for member in members:  # Their extents must not overflow.
            self._sizes.number(product(member.axes.values()), planned=False)
        name, source = self.kernels.add(members)
        parameters = list(map(self._parameter, source.parameters))
        return name, (*self._sizes.numbers(source.grid, planned=self._target.is_gpu), parameters)

    def _print(self, members: Sequence[Kernel]) -> KernelSource:
        if self._target.is_gpu:
            return print_for_gpu(members, self._options)
        return print_for_cpu(*members)

    def _parameter(self, parameter: Parameter) -> Row:
        if isinstance(parameter, Buffer):
            return _BUFFER, self._buffers[parameter]
        if isinstance(parameter, Expr):
            return _SIZE, self._sizes.number(parameter, planned=False)
        if isinstance(parameter, Turn):
            return _TURN, parameter.depth
        if isinstance(parameter, Fault):
            return _FAULT, self._faults.setdefault(parameter, len(self._faults))
        return _FAULT_RECORD if parameter == FAULT_RECORD else _RESIDENT_BLOCKS, 0

    def _call(self, call: OpCall) -> Row:
        node, op = call.node, call.node.op
        assert isinstance(op, COp)
        return (
            self.entry_points.setdefault(
                self.ops.entries[next(self._calls)], len(self.entry_points)
            ),
            self._origins[node.origin],
            int(op.capturable),
            int(self._target.is_gpu and op.only_launches(self._options.kernels)),
            meeting_of(call),
            len(call.inputs),
            [self._operand(operand) for operand in (*call.inputs, *call.outputs)],
            self._sizes.numbers(size_values(size.type for size in node.sizes)),
        )

    def _loop(self, loop: Repeat) -> Row:
        return (
            len([*flattened(loop.body)]),
            len(loop.settling),
            self._sizes.number(loop.length),
            self._buffers[loop.limit] if loop.limit else -1,
            int(loop.reverse),
            int(loop.stops),
            [(self._buffers[buffer], self._buffers[spare]) for buffer, spare in loop.carries],
        )

    def _operand(self, operand: Operand, planned: bool = True) -> Row:
        shape = self._sizes.numbers(operand.shape, planned=planned)
        offset = self._sizes.number(operand.offset * operand.buffer.dtype.itemsize, planned=False)
        return self._buffers[operand.buffer], shape, offset

    def _buffer(self, buffer: Buffer, at: Placement) -> Row:
        count = product(buffer.shape) * buffer.dtype.itemsize
        size = self._sizes.number(count, planned=at.place is Place.ARENA)
        return at.place.value, at.index, size, at.stage, at.first_step, at.last_step

    def _fault(self, fault: Fault) -> Row:
        shapes = self._program.graph.operands.get(fault.origin, [])
        return (
            self.messages.setdefault((fault.error, fault.message), len(self.messages)),
            self._origins[fault.origin],
            [self._sizes.numbers(shape) for shape in shapes if self._program.stage_of(*shape) == 0],
        )

    def _stage(self, number: int) -> Row:
        program = self._program
        measures = [
            (position, self._buffers[buffer])
            for position, (atom, buffer) in enumerate(program.measured.items())
            if program.known_from[atom] == number + 1
        ]
        return len([*flattened(program.stages[number])]), self._sizes.key(number), measures
