"""Prints a kernel through the skeleton that suits it and the device."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from symgraph.compiler.c_text import c_number, c_type, render
from symgraph.compiler.fuse import reloads_costly_values
from symgraph.compiler.options import Options, Target
from symgraph.graph import Size, dtypes, sizes
from symgraph.graph.sizes import Atom, Call, Expr, ceil_divide, if_negative, minimum, product
from symgraph.loops.index import PART, Counter, Loaded, is_known_on_host
from symgraph.loops.instructions import (
    Buffer,
    Compute,
    Effect,
    Fault,
    Fold,
    Instruction,
    Literal,
    Load,
    Position,
    Ref,
    Require,
)
from symgraph.loops.kernel import Kernel
from symgraph.loops.sweeps import Sweep, Sweeps

NAME = "SG_KERNEL_NAME"  # Stands for the name, so that equal kernels have equal text.
FAULT_RECORD = "faults"

_BLOCK = 256  # Threads.
_MOST_BLOCKS = 1 << 20
_WORK_FOR_THREADS = 1 << 17  # The least number of plain operations that pays for starting them.

Parameter = Buffer | Expr | Fault | str


@dataclass(frozen=True)
class KernelSource:
    text: str
    parameters: list[Parameter]
    grid: tuple[Size, Size, Size]  # Blocks, and threads along x and y. Unused on the CPU.


class _Printer:
    """Prints statements, and collects the parameters that they use."""

    def __init__(self, kernel: Kernel, *, accumulator: str, atomic: bool) -> None:
        self._kernel = kernel
        self._accumulator = accumulator
        self._atomic = atomic
        self._written = set(kernel.writes)
        self._values = {ref: f"v{n}" for n, ref in enumerate(kernel.needed_by(kernel.effects))}
        self.names: dict[Parameter, str] = {}

    def parameter(self, parameter: Parameter, prefix: str) -> str:
        name = parameter if isinstance(parameter, str) else f"{prefix}{len(self.names)}"
        return self.names.setdefault(parameter, name)

    def declarations(self) -> list[tuple[str, str]]:
        def type_of(parameter: Parameter) -> str:
            if isinstance(parameter, Buffer):
                qualifier = "" if parameter in self._written else "const "
                return f"{qualifier}{c_type(parameter.dtype)}* __restrict__"
            return "FaultRecord*" if isinstance(parameter, str) else "int64_t"

        return [(type_of(parameter), name) for parameter, name in self.names.items()]

    def index(self, index: Size) -> str:
        return sizes.show(index, self._atom)

    def _atom(self, atom: Atom) -> str:
        if is_known_on_host(atom):
            return self.parameter(Expr.of(atom), "n")
        if isinstance(atom, Call):
            return f"sizes::{atom.function.name}({', '.join(map(self.index, atom.args))})"
        if isinstance(atom, Loaded):
            return self._values[atom.instruction]
        assert isinstance(atom, Counter)
        return "part" if atom == PART else self.counter(atom.axis)

    def counter(self, axis: int) -> str:
        return f"i{list(self._kernel.axes).index(axis)}"

    def loops(self, axes: Iterable[int]) -> list[tuple[str, str]]:
        """The counter and the extent of each loop."""
        return [(self.counter(a), self.index(n)) for a, n in self._kernel.axes.items() if a in axes]

    def _operand(self, ref: Ref) -> str:
        dtype = self._kernel.instructions[ref].dtype
        return (
            self._values[ref] if dtype == dtypes.widened(dtype) else f"float({self._values[ref]})"
        )

    def _expression(self, ref: Ref, instruction: Instruction) -> str:
        dtype = instruction.dtype
        match instruction:
            case Literal(data=data):
                return c_number(np.frombuffer(data, dtype)[0], dtype)
            case Position(index=index):
                return self.index(index)
            case Load(buffer=buffer, offset=offset, guards=guards):
                element = f"{self.parameter(buffer, 'b')}[{self.index(offset)}]"
                test = " && ".join(f"{self.index(guard)} >= 0" for guard in guards)
                return f"{test} ? {element} : {c_type(dtype)}(0)" if guards else element
            case Compute(code=code, arguments=arguments):
                return code.format(*map(self._operand, arguments), T=c_type(dtypes.widened(dtype)))
        return self._accumulator.format(f"total_{self._values[ref]}")

    def _effect(self, effect: Effect) -> str:
        if isinstance(effect, Require):
            fault = f"{self.parameter(FAULT_RECORD, '')}, {self.parameter(effect.fault, 'fault')}"
            shown = ", ".join(self._values[ref] for ref in effect.shown)
            return f"if (!{self._values[effect.condition]}) fail({fault}, {shown});"
        element = f"{self.parameter(effect.buffer, 'b')}[{self.index(effect.offset)}]"
        if effect.combiner is None:
            return f"{element} = {self._values[effect.value]};"
        combiner = f"{effect.combiner}<{c_type(effect.buffer.dtype)}>"
        if self._atomic:
            return f"{combiner}::merge_atomically(&{element}, {self._values[effect.value]});"
        return f"{element} = {combiner}::combine({element}, {self._values[effect.value]});"

    def lines(self, body: Mapping[Ref, Instruction], effects: Iterable[Effect] = ()) -> list[str]:
        return [
            f"const {c_type(item.dtype)} {self._values[ref]} = {self._expression(ref, item)};"
            for ref, item in body.items()
        ] + [self._effect(effect) for effect in effects]

    def sweep(self, sweep: Sweep) -> dict[str, Any]:
        return {
            "before": self.lines(sweep.before),
            "body": self.lines(sweep.body),
            "folds": [self._fold(ref, fold) for ref, fold in sweep.folds.items()],
            "effects": self.lines({}, sweep.effects),
        }

    def _fold(self, ref: Ref, fold: Fold) -> dict[str, str]:
        return {
            "name": f"total_{self._values[ref]}",
            "combiner": f"{fold.combiner}<{c_type(fold.dtype)}>",
            "reduction": "+" if fold.combiner == "Sum" else fold.combiner.lower(),
            "value": self._values[fold.value],
        }


def print_kernel(kernel: Kernel, target: Target, options: Options) -> KernelSource:
    # Atomic sums of floats depend on the order of the threads.
    in_order = options.deterministic and any(
        store.combiner == "Sum" and dtypes.is_float(store.buffer.dtype) for store in kernel.stores
    )
    if target.is_gpu and in_order:
        kernel = replace(kernel, reduced=kernel.colliding)
    by_columns = kernel.is_column and not target.is_gpu
    sweeps = Sweeps(kernel, hoist=not by_columns, reload=reloads_costly_values(target))
    printer = _Printer(
        kernel,
        accumulator="{}[lane]" if by_columns else "{}",
        atomic=target.is_gpu and not in_order,
    )
    values: dict[str, Any] = {
        "name": NAME,
        "rows": printer.loops(kernel.kept),
        "along": printer.loops(kernel.reduced),
        "parts": None if kernel.parts is None else printer.index(kernel.parts),
        "sweeps": [printer.sweep(sweep) for sweep in sweeps.sweeps],
        "closing": printer.sweep(sweeps.closing),
    }
    grid: tuple[Size, Size, Size] = (0, 0, 0)
    if target.is_gpu:
        template, grid = "cuda_kernel.cu", _grid(kernel)
        values["has_lanes"] = grid[1] != 1
        values["row_count"] = printer.index(_row_count(kernel))
        values["row_length"] = printer.index(product(kernel.extents(kernel.reduced)))
        values["guard"] = kernel.is_commit and printer.parameter(FAULT_RECORD, "")
    else:
        template = (
            "cpu_column.cpp" if by_columns else "cpu_row.cpp" if kernel.reduced else "cpu_map.cpp"
        )
        values["threads_if"] = _threads_condition(kernel, printer)
        values["vectorize"] = (
            not kernel.can_fault and list(kernel.axes)[-1:] != sorted(kernel.colliding)[-1:]
        )
    text = render(template, parameters=printer.declarations(), **values)
    return KernelSource(text, list(printer.names), grid)


def _row_count(kernel: Kernel) -> Size:
    return product(kernel.extents(kernel.kept)) * (1 if kernel.parts is None else kernel.parts)


def _grid(kernel: Kernel) -> tuple[Size, Size, Size]:
    """Threads along x share a row: one, part of a warp, a warp, or the whole block."""
    lanes: Size = 1
    rows_per_block: Size = _BLOCK
    if kernel.reduced and not kernel.is_column and not kernel.colliding:
        length = product(kernel.extents(kernel.reduced))
        for shortest, width in ((5, 4), (33, 32), (1025, _BLOCK)):
            lanes = if_negative(length - shortest, lanes, width)
            rows_per_block = if_negative(length - shortest, rows_per_block, _BLOCK // width)
    blocks = minimum(ceil_divide(_row_count(kernel), rows_per_block), _MOST_BLOCKS)
    return blocks, lanes, rows_per_block


def _threads_condition(kernel: Kernel, printer: _Printer) -> str | None:
    """When to use several threads, as a C expression. None for never."""
    cost = sum(8 if isinstance(s, Compute) and s.costly else 1 for s in kernel.statements)
    count, enough = product(kernel.axes.values()), _WORK_FOR_THREADS // cost + 1
    if kernel.colliding or _row_count(kernel) == 1 or (isinstance(count, int) and count < enough):
        return None
    return f"{printer.index(count)} >= {enough}"
