"""Prints a program as one module: its kernels, its spliced sections, and tables for the runtime."""

from collections.abc import Sequence
from typing import Any

from symgraph.compiler import toolchain
from symgraph.compiler.c_text import c_error, c_string, render, with_line_numbers
from symgraph.compiler.cpu_source import print_for_cpu
from symgraph.compiler.dependencies import flat_dependencies
from symgraph.compiler.features import vector_functions
from symgraph.compiler.gpu_source import print_for_gpu
from symgraph.compiler.host_code import Unit
from symgraph.compiler.kernel_sources import KernelSources
from symgraph.compiler.op_code import OpCode, library_headers
from symgraph.compiler.options import Options, Target
from symgraph.compiler.program import OpCall, Operand, Place, Program, Repeat, Step, flattened
from symgraph.compiler.size_table import SizeTable
from symgraph.compiler.statement_source import FAULT_RECORD, KernelSource, Parameter
from symgraph.graph import Origin, Shape
from symgraph.graph.records import record
from symgraph.graph.sizes import Expr, product
from symgraph.graph.types import size_values
from symgraph.loops.index import Turn
from symgraph.loops.instructions import Buffer, Fault
from symgraph.loops.kernel import Bundle, Kernel
from symgraph.ops.c_op import COp

HOST_FILE, DEVICE_FILE = "module.cpp", "kernels.cu"
_UNIT_LENGTH = 4000  # Of kernels that take a few times as long as starting the compiler does.


@record
class ModuleSource:
    host: Sequence[Unit]
    device: str | None
    libraries: Sequence[str]


class _Tables:
    """Numbers the things that steps refer to, as the steps are described."""

    def __init__(
        self, program: Program, origins: Sequence[Origin], target: Target, options: Options
    ) -> None:
        self.program, self.target, self.options = program, target, options
        self.origins = {origin: number for number, origin in enumerate(origins)}
        self.buffers = {buffer: number for number, buffer in enumerate(program.placements)}
        self.sizes = SizeTable(program)
        calls = (step for step in flattened(program.steps) if isinstance(step, OpCall))
        self.ops = OpCode((call.node for call in calls), target.device)
        self.kernels = KernelSources(self._print)
        self.faults: dict[Fault, int] = {}

    def step(self, step: Step, after: Sequence[int]) -> dict[str, Any]:
        if isinstance(step, Repeat):
            row = self.loop(step)
        else:
            row = self.call(step) if isinstance(step, OpCall) else self.launch(step)
        return row | {
            "label": c_string(row["name"]),
            # The copy of an argument has the origin of that argument, which is no operation.
            "origins": [self.origins[origin] for origin in step.origins if origin in self.origins],
            "reads": [self.buffers[buffer] for buffer in step.reads],
            "writes": [self.buffers[buffer] for buffer in step.writes],
            "after": after,
        }

    def launch(self, kernel: Kernel | Bundle) -> dict[str, Any]:
        members = kernel.kernels if isinstance(kernel, Bundle) else [kernel]
        for member in members:  # Their extents must not overflow.
            self.sizes.number(product(member.axes.values()), planned=False)
        is_gpu = self.target.is_gpu
        name, source = self.kernels.add(members)
        return {
            "kind": "launch",
            "name": name,
            "parameters": [self._parameter(parameter) for parameter in source.parameters],
            "grid": ", ".join(str(self.sizes.number(n, planned=is_gpu)) for n in source.grid),
        }

    def _print(self, members: Sequence[Kernel]) -> KernelSource:
        if self.target.is_gpu:
            return print_for_gpu(members, self.options)
        return print_for_cpu(*members)

    def _parameter(self, parameter: Parameter) -> tuple[str, int]:
        if isinstance(parameter, Buffer):
            return "BUFFER", self.buffers[parameter]
        if isinstance(parameter, Expr):
            return "SIZE", self.sizes.number(parameter, planned=False)
        if isinstance(parameter, Turn):
            return "TURN", parameter.depth
        if isinstance(parameter, Fault):
            return "FAULT", self.faults.setdefault(parameter, len(self.faults))
        return "FAULT_RECORD" if parameter == FAULT_RECORD else "RESIDENT_BLOCKS", 0

    def call(self, call: OpCall) -> dict[str, Any]:
        assert isinstance(call.node.op, COp)
        return {
            "kind": "call",
            "name": type(call.node.op).__name__,
            "code": self.ops[call.node],
            "origin": self.origins[call.node.origin],
            "inputs": len(call.inputs),
            "operands": [self.operand(operand) for operand in (*call.inputs, *call.outputs)],
            "sizes": self.sizes.numbers(size_values(size.type for size in call.node.sizes)),
            "capturable": int(call.node.op.capturable),
            "only_launches": int(
                self.target.is_gpu and call.node.op.only_launches(self.options.kernels)
            ),
        }

    def loop(self, loop: Repeat) -> dict[str, Any]:
        return {
            "kind": "loop",
            "name": "loop",
            "body": len([*flattened(loop.body)]),
            "settling": len(loop.settling),
            "length": self.sizes.number(loop.length),
            "reverse": int(loop.reverse),
            "stops": int(loop.stops),
            "limit": self.buffers[loop.limit] if loop.limit else -1,
            "carries": [[self.buffers[buffer] for buffer in pair] for pair in loop.carries],
        }

    def operand(self, operand: Operand) -> tuple[int, str]:
        return self.buffers[operand.buffer], self.sizes.numbers(operand.shape)

    def fault_row(self, fault: Fault) -> tuple[Any, ...]:
        def is_known(shape: Shape) -> bool:
            return self.program.stage_of(*shape) == 0

        shapes = self.program.graph.operands.get(fault.origin, [])
        shown = (f"{{{self.sizes.numbers(shape)}}}" for shape in shapes if is_known(shape))
        origin = self.origins[fault.origin]
        return c_error(fault.error), c_string(fault.message), origin, f"{{{', '.join(shown)}}}"

    def buffer_rows(self) -> list[dict[str, Any]]:
        def size(buffer: Buffer, place: Place) -> int:
            count = product(buffer.shape) * buffer.dtype.itemsize
            return self.sizes.number(count, planned=place is Place.ARENA)

        placements = self.program.placements.items()
        return [{"placement": at, "bytes": size(buffer, at.place)} for buffer, at in placements]


def print_module(
    program: Program, origins: Sequence[Origin], target: Target, options: Options
) -> ModuleSource:
    """`origins` are the user's operations, by whose position the module reports errors."""
    tables = _Tables(program, origins, target, options)
    splicer = tables.ops.main
    flat = list(flattened(program.steps))
    awaited = flat_dependencies(program.steps) if target.is_gpu else [[] for _ in flat]
    steps = list(map(tables.step, flat, awaited))
    buffers = tables.buffer_rows()
    faults = [tables.fault_row(fault) for fault in tables.faults]
    results = [
        (
            tables.buffers[r.buffer],
            ", ".join(str(tables.sizes.number(s, planned=False)) for s in r.shape),
        )
        for r in program.results
    ]
    stages = [
        {
            "steps": len([*flattened(stage)]),
            "key": tables.sizes.key(number),
            "measures": [
                (position, tables.buffers[buffer])
                for position, (atom, buffer) in enumerate(program.measured.items())
                if program.known_from[atom] == number + 1
            ],
        }
        for number, stage in enumerate(program.stages)
    ]
    kernels, libraries = tables.kernels.texts, tables.ops.libraries
    shares = [] if target.is_gpu else _shares(kernels)
    own_kernels = {} if target.is_gpu or shares else kernels
    is_numeric = not target.is_gpu and bool(own_kernels or splicer.nodes)
    uses_cuda = target.is_gpu and bool(splicer.nodes)
    headers = library_headers(libraries) if splicer.nodes else []
    main = render(
        "module.cpp",
        is_gpu=target.is_gpu,
        vector_functions=vector_functions().values() if is_numeric else [],
        headers=["symgraph_cuda.h"] * uses_cuda + headers,
        own_kernels=own_kernels,
        other_kernels=[name for share in shares for name in share],
        declarations=tables.ops.declarations,
        splicer=splicer,
        evaluation=tables.sizes.evaluation(tables.origins),
        sizes=tables.sizes.initial_values,
        arguments=[
            (
                len(buffer.shape),
                tables.buffers.get(buffer, -1),
                int(n in program.graph.scalars.values()),
            )
            for n, buffer in enumerate(program.arguments)
        ],
        state_buffers=[tables.buffers[buffer] for buffer in program.state],
        results=results,
        buffers=buffers,
        steps=steps,
        stages=stages,
        faults=faults,
        can_fault=int(bool(tables.faults) or any(node.has_kernels for node in splicer.nodes)),
    )
    units = [
        *tables.ops.units(),
        *(_kernel_unit(number, share) for number, share in enumerate(shares)),
        Unit(HOST_FILE, with_line_numbers(main, HOST_FILE), is_numeric),
    ]
    device = None
    if target.is_gpu:
        device = render("kernels.cu", kernels=list(kernels.values()), splicer=splicer)
        device = with_line_numbers(device, DEVICE_FILE)
    return ModuleSource(units, device, ["cudart"] * uses_cuda + libraries)


def _shares(kernels: dict[str, str]) -> list[dict[str, str]]:
    """The kernels, dealt out to as many units of their own as pay. There may be none."""
    count = min(toolchain.processors(), sum(map(len, kernels.values())) // _UNIT_LENGTH)
    shares: list[dict[str, str]] = [{} for _ in range(min(count, len(kernels)))]
    lengths = [0] * len(shares)
    for name in sorted(kernels, key=lambda name: -len(kernels[name])) if shares else ():
        shortest = lengths.index(min(lengths))
        shares[shortest][name] = kernels[name]
        lengths[shortest] += len(kernels[name])
    return shares


def _kernel_unit(number: int, kernels: dict[str, str]) -> Unit:
    text = render("kernel_unit.cpp", vector_functions=vector_functions().values(), kernels=kernels)
    return Unit(f"kernels{number}.cpp", text, is_numeric=True)
