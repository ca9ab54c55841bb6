"""Prints the statements of kernels as C++, and collects the parameters that they use."""

from collections.abc import Container, Iterable, Mapping
from typing import Any

import numpy as np

from symgraph.compiler.c_text import c_number, c_type
from symgraph.graph import Size, dtypes, sizes
from symgraph.graph.records import record
from symgraph.graph.sizes import Atom, Call, Expr
from symgraph.loops.index import (
    OWN_ROW,
    PART,
    TASK,
    Counter,
    Loaded,
    Turn,
    is_known_on_host,
    without_constant,
)
from symgraph.loops.instructions import (
    Buffer,
    Compute,
    Effect,
    Element,
    Entry,
    Fault,
    Fold,
    Holds,
    Instruction,
    Literal,
    Load,
    Position,
    Ref,
    Require,
    Store,
    Tally,
)
from symgraph.loops.kernel import Kernel
from symgraph.loops.sweeps import Sweep

NAME = "SG_KERNEL_NAME"  # Stands for the name, so that equal kernels have equal text.
FAULT_RECORD = "faults"
RESIDENT_BLOCKS = "resident"  # How many of the kernel's blocks the GPU runs at a time.
_COUNTER_NAMES = {PART.axis: "part", TASK.axis: "task", OWN_ROW.axis: "own_row"}

Parameter = Buffer | Expr | Turn | Fault | str


@record
class KernelSource:
    text: str
    parameters: list[Parameter]
    grid: tuple[Size, Size, Size]  # That of `sg::Launch`.


class Signature:
    """The parameters of one function, named as they are first used."""

    def __init__(self, written: Container[Buffer]) -> None:
        self._written = written
        self.names: dict[Parameter, str] = {}

    def name(self, parameter: Parameter, prefix: str = "") -> str:
        name = parameter if isinstance(parameter, str) else f"{prefix}{len(self.names)}"
        return self.names.setdefault(parameter, name)

    def declarations(self) -> list[tuple[str, str]]:
        return [(self._type_of(parameter), name) for parameter, name in self.names.items()]

    def _type_of(self, parameter: Parameter) -> str:
        if isinstance(parameter, Buffer):
            qualifier = "" if parameter in self._written else "const "
            return f"{qualifier}{c_type(parameter.dtype)}* __restrict__"
        return "FaultRecord*" if parameter == FAULT_RECORD else "int64_t"


class Printer:
    """With `atomic`, other threads combine into the same elements too."""

    total_suffix = tally_suffix = ""  # Subscripts, where folds or tallies are kept in arrays.

    def __init__(self, kernel: Kernel, signature: Signature, *, atomic: bool = False) -> None:
        self._kernel, self._signature, self._atomic = kernel, signature, atomic
        self._values = {ref: f"v{n}" for n, ref in enumerate(kernel.live)}
        tallies = (effect for effect in kernel.effects if isinstance(effect, Tally))
        self._tallies = {tally: f"tally{n}" for n, tally in enumerate(tallies)}

    def index(self, index: Size) -> str:
        return sizes.show(index, self._atom)

    def _atom(self, atom: Atom) -> str:
        if is_known_on_host(atom):
            return self._signature.name(Expr.of(atom), "n")
        if isinstance(atom, Call):
            return f"sizes::{atom.function.name}({', '.join(map(self.index, atom.args))})"
        if isinstance(atom, Turn):
            return self._signature.name(atom, "turn")
        if isinstance(atom, Loaded):
            return self._values[atom.instruction]
        assert isinstance(atom, Counter)
        return self.counter(atom.axis)

    def counter(self, axis: int) -> str:
        return _COUNTER_NAMES.get(axis) or f"i{list(self._kernel.axes).index(axis)}"

    def loops(self, axes: Container[int]) -> list[tuple[str, str]]:
        """The counter and the extent of each loop."""
        return [(self.counter(a), self.index(n)) for a, n in self._kernel.axes.items() if a in axes]

    def sweep(self, sweep: Sweep) -> dict[str, Any]:
        return {
            "before": self.definitions(sweep.before),
            "body": self.definitions(sweep.body),
            "folds": [self.fold(ref, fold) for ref, fold in sweep.folds.items()],
            "effects": [self.effect(effect) for effect in sweep.effects],
        }

    def tallies(self) -> list[dict[str, str]]:
        """For each tally: its variable, and the statement that writes it in the end."""
        return [
            {
                "name": name,
                "combiner": _combiner(tally),
                "store": self._if(
                    tally.guards, f"{self.element(tally)} = {name}{self.tally_suffix};"
                ),
            }
            for tally, name in self._tallies.items()
        ]

    def definitions(self, body: Mapping[Ref, Instruction]) -> list[str]:
        return [
            f"const {_type(item)} {self._values[ref]} = {self._expression(ref, item)};"
            for ref, item in body.items()
        ]

    def value(self, ref: Ref) -> str:
        return self._values[ref]

    def _operand(self, ref: Ref) -> str:
        dtype = self._kernel.instructions[ref].dtype
        return (
            self._values[ref] if dtype == dtypes.widened(dtype) else f"float({self._values[ref]})"
        )

    def _test(self, guards: Iterable[Size]) -> str:
        return " && ".join(f"{self.index(guard)} >= 0" for guard in guards) or "true"

    def _if(self, guards: tuple[Size, ...], statement: str) -> str:
        return f"if ({self._test(guards)}) {statement}" if guards else statement

    def element(self, access: Load | Store, width: int = 1) -> str:
        element = f"{self._signature.name(access.buffer, 'b')}[{self.index(access.offset)}]"
        return element if width == 1 else f"vector_at<{width}>({element})"

    def _expression(self, ref: Ref, instruction: Instruction) -> str:
        dtype = instruction.dtype
        match instruction:
            case Literal(data=data):
                return c_number(np.frombuffer(data, dtype)[0], dtype)
            case Position(index=index):
                return self.index(index)
            case Holds(guards=guards):
                return self._test(guards)
            case Load(guards=guards, width=width):
                element, zero = self.element(instruction, width), f"{_type(instruction)}()"
                return f"{self._test(guards)} ? {element} : {zero}" if guards else element
            case Element(vector=vector, position=position):
                return f"{self._values[vector]}.at[{position}]"
            case Entry(node=node, column=column):
                number = [entry.node for entry in self._kernel.products].index(node)
                return f"product{number}.at[{without_constant(column)[1]}]"
            case Compute(code=code, arguments=arguments):
                return code.format(*map(self._operand, arguments), T=c_type(dtypes.widened(dtype)))
        return f"total_{self._values[ref]}{self.total_suffix}"

    def effect(self, effect: Effect) -> str:
        values = [self._values[ref] for ref in effect.values]
        if isinstance(effect, Require):
            names = self._signature.name(FAULT_RECORD), self._signature.name(effect.fault, "fault")
            failure = f"if (!{values[0]}) fail({', '.join((*names, *values[1:]))});"
            return self._if(effect.guards, failure)
        if isinstance(effect, Tally):
            name = self._tallies[effect] + self.tally_suffix
            return f"{name} = {_combiner(effect)}::combine({name}, {values[0]});"
        element = self.element(effect, len(values))
        if effect.combiner is None:
            value = f"{{{{{', '.join(values)}}}}}" if effect.following else values[0]
            return self._if(effect.guards, f"{element} = {value};")
        if self._atomic:
            merge = f"{_combiner(effect)}::merge_atomically(&{element}, {values[0]});"
        else:
            merge = f"{element} = {_combiner(effect)}::combine({element}, {values[0]});"
        return self._if(effect.guards, merge)

    def fold(self, ref: Ref, fold: Fold) -> dict[str, str]:
        return {
            "name": f"total_{self._values[ref]}",
            "combiner": f"{fold.combiner}<{c_type(fold.dtype)}>",
            "value": self._values[fold.value],
        }


def _type(instruction: Instruction) -> str:
    width = instruction.width if isinstance(instruction, Load) else 1
    scalar = c_type(instruction.dtype)
    return scalar if width == 1 else f"Vector<{scalar}, {width}>"


def _combiner(store: Store) -> str:
    return f"{store.combiner}<{c_type(store.buffer.dtype)}>"
