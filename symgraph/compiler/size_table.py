"""The table of sizes that a module fills in on each call, and the C function that does so."""

from collections.abc import Iterable, Mapping
from typing import Any

from symgraph.compiler.c_text import c_error, c_number, c_string, c_type
from symgraph.compiler.function_graph import SizeCheck
from symgraph.compiler.program import Program
from symgraph.graph import Origin, Size, dtypes, sizes
from symgraph.graph.sizes import Atom, Call, Expr


class SizeTable:
    """Numbers every size that the runtime needs. Plans are keyed by the `planned` ones."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._numbers: dict[Size, int] = {}
        self._planned: set[Size] = set()

    def number(self, size: Size, *, planned: bool = True) -> int:
        if isinstance(size, int) and size >= 2**63:
            raise ValueError("an array is too big: its size does not fit in 64 bits")
        if planned:
            self._planned.add(size)
        return self._numbers.setdefault(size, len(self._numbers))

    def numbers(self, shape: Iterable[Size], *, planned: bool = True) -> list[int]:
        return [self.number(size, planned=planned) for size in shape]

    @property
    def initial_values(self) -> list[int]:
        return [int(size) if isinstance(size, int) else 0 for size in self._numbers]

    def key(self, stage: int) -> list[int]:
        """The numbers of the sizes that select a plan for `stage`."""
        open_sizes = (s for s in self._numbers if isinstance(s, Expr) and s in self._planned)
        return self.numbers([s for s in open_sizes if self._program.stage_of(s) <= stage])

    def evaluation(self, origins: Mapping[Origin, int]) -> list[list[str]]:
        """For each stage, the C statements that check its sizes and enter them in the table."""
        program, writer = self._program, _Writer()
        stages = []
        for stage in range(len(program.stages)):
            if stage == 0:
                writer.read_arguments(program)
            for position, atom in enumerate(program.measured):
                if program.known_from[atom] == stage:
                    writer.define(atom, f"measured[{position}]")
            for found in program.graph.checks:
                shown = [size for shape in found.shapes for size in shape]
                if program.stage_of(found.check.left, found.check.right, *shown) == stage:
                    writer.check(found, origins[found.origin])
            for size, number in self._numbers.items():
                if isinstance(size, Expr) and program.stage_of(size) == stage:
                    writer.add(f"table[{number}] = {writer.expression(size)};")
            stages.append(writer.take_lines())
        return stages


class _Writer:
    def __init__(self) -> None:
        self._lines: list[str] = []
        self._names: dict[Atom, str] = {}

    def add(self, line: str) -> None:
        self._lines.append(line)

    def take_lines(self) -> list[str]:
        lines, self._lines = self._lines, []
        return lines

    def define(self, atom: Atom, value: str) -> None:
        self._names[atom] = f"n{len(self._names)}"
        self.add(f"const sg::Size {self._names[atom]} = {{int64_t({value})}};")

    def expression(self, size: Size) -> str:
        return (
            c_number(size, dtypes.INT64) if isinstance(size, int) else sizes.show(size, self._name)
        )

    def _name(self, atom: Atom) -> str:
        if atom not in self._names:
            assert isinstance(atom, Call)
            arguments = ", ".join(map(self.expression, atom.args))
            self.define(atom, f"sg::sizes::{atom.function.name}({arguments})")
        return self._names[atom]

    def read_arguments(self, program: Program) -> None:
        for position, shape in enumerate(program.graph.declared):
            for axis, size in enumerate(shape):
                actual = f"arguments[{position}].shape[{axis}]"
                if isinstance(size, Expr) and size.atom and size.atom not in self._names:
                    self.define(size.atom, actual)
                else:
                    wanted = self.expression(size)
                    self.add(
                        f"if ({actual} != {wanted}) "
                        f"return sg::wrong_size({position}, {axis}, {actual}, {wanted});"
                    )
        for atom, position in program.graph.scalars.items():
            pointer = f"const {c_type(program.arguments[position].dtype)}*"
            self.define(atom, f"*static_cast<{pointer}>(arguments[{position}].data)")

    def check(self, found: SizeCheck, origin: int) -> None:
        check = found.check
        comparison = "!=" if check.is_equality else "<"
        failed = f"{self.expression(check.left)} {comparison} {self.expression(check.right)}"
        shapes = " and ".join(sizes.show_shape(["%lld"] * len(shape)) for shape in found.shapes)
        text = (shapes + ": " if shapes else "") + check.message.replace("%", "%%")
        values: list[Any] = [c_error(check.error), c_string(text)]
        values += [f"(long long)({self.expression(s)})" for shape in found.shapes for s in shape]
        self.add(f"if ({failed}) return *origin = {origin}, sg::error({', '.join(values)});")
