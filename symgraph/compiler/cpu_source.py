"""Prints a kernel as a C++ function that does a range of its tasks."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from symgraph.compiler.c_text import c_type, render
from symgraph.compiler.cpu_marks import find_mark
from symgraph.compiler.cpu_schedule import Schedule, schedule
from symgraph.compiler.statement_source import NAME, KernelSource, Printer, Signature
from symgraph.graph.sizes import floor_divide, maximum, product, symbols
from symgraph.loops.index import OWN_ROW, PART, counter
from symgraph.loops.instructions import Compute, Fold, Load, Require, Statement
from symgraph.loops.kernel import Kernel
from symgraph.loops.sweeps import Keep, Sweep, Sweeps
from symgraph.loops.unroll import unrolled, written_out
from symgraph.ops.random import WORD_CODE

_LONGEST_SHORT_ROW = 4  # GCC does not deal longer ones out to lanes.
_MOST_WRITTEN_OUT = 400  # Statements.

Loop = tuple[str, str, str]  # The counter, its first value, and its end.


def print_for_cpu(kernel: Kernel) -> KernelSource:
    """Its `grid` is the number of tasks, that of elements, and the cost of an element."""
    kernel = _across_short_rows(_sharing_random_blocks(kernel))
    tasks, signature = schedule(kernel), Signature(kernel.writes)
    values = _Skeleton(kernel, tasks, signature).values()
    kind = "column" if kernel.is_column else "row" if kernel.is_row else "map"
    text = render(f"cpu_{kind}.cpp", name=NAME, parameters=signature.declarations(), **values)
    length = maximum(kernel.row_length, 1)  # An empty row has a result too.
    grid = tasks.tasks, product(kernel.extents(kernel.kept)) * length, tasks.cost
    return KernelSource(text, list(signature.names), grid)


def _sharing_random_blocks(kernel: Kernel) -> Kernel:
    """In a map that draws random words, an iteration takes the four that one block gives."""
    draws = any(isinstance(s, Compute) and s.code == WORD_CODE for s in kernel.statements)
    if not draws or not kernel.axes or not kernel.is_map:
        return kernel
    return unrolled(kernel, list(kernel.axes)[-1], 4)


def _across_short_rows(kernel: Kernel) -> Kernel:
    """Rows that would not fill a vector are written out, so that each takes one lane."""
    length = kernel.row_length
    is_short = isinstance(length, int) and 0 < length <= _LONGEST_SHORT_ROW
    if not (is_short and kernel.is_row and kernel.kept and kernel.parts is None):
        return kernel
    effects = tuple(effect for effect in kernel.effects if OWN_ROW not in symbols(*effect.indices))
    rows = written_out(replace(kernel, effects=effects))
    return rows if len(rows.statements) <= _MOST_WRITTEN_OUT else kernel


class _Skeleton:
    """What a template needs to print a kernel."""

    def __init__(self, kernel: Kernel, tasks: Schedule, signature: Signature) -> None:
        self._kernel, self._tasks = kernel, tasks
        self._last = list(kernel.axes)[-1] if kernel.axes else None
        self._printer = printer = Printer(kernel, signature)
        self._lane = "" if self._last is None else f"[{printer.counter(self._last)} - begin]"
        if kernel.is_column:
            printer.total_suffix = self._lane
        if kernel.tallies:
            printer.tally_suffix = f"[{printer.index(kernel.place_in_row)}]"

    def values(self) -> dict[str, Any]:
        kernel, tasks = self._kernel, self._tasks
        has_lanes = self._last is not None and not kernel.is_row
        sweeps = Sweeps(kernel, Keep.ROW_VALUES if kernel.is_row else Keep.NOTHING, reload=True)
        outer = [axis for axis in kernel.kept if axis != self._last]
        single = [axis for axis in outer if tasks.spans[axis].end - tasks.spans[axis].begin == 1]
        begin, end = tasks.spans[self._last] if self._last is not None else (0, 0)
        return {
            "positions": self._positions(single),
            "rows": self._loops(axis for axis in outer if axis not in single),
            "across": self._loops(kernel.kept)[-1] if has_lanes else None,
            "along": self._loops(axis for axis in kernel.axes if axis in kernel.reduced),
            "sweeps": [self._sweep(sweep, in_loop=True) for sweep in sweeps.sweeps],
            "closing": self._sweep(sweeps.closing, in_loop=has_lanes),
            "tallies": self._printer.tallies(),
            "length": kernel.row_length,
            "width": tasks.width,
            "is_even": isinstance(length := end - begin, int) and length % tasks.width == 0,
            "vectorize": self._last not in kernel.colliding,
        }

    def _positions(self, axes: list[int]) -> list[str]:
        """The counters that have one value throughout a task."""
        kernel, spans, printer = self._kernel, self._tasks.spans, self._printer
        values = {
            printer.counter(axis): printer.index(spans[axis].begin)
            for axis in [PART.axis] * (kernel.parts is not None) + axes
        }
        if OWN_ROW in symbols(*(store.offset for store in kernel.stores)):
            # Threads keep their rows a task apart, so that short ones share no line of the cache.
            # There are no more threads than tasks, and no more tasks than rows.
            spacing = floor_divide(product(kernel.extents(kernel.kept)), self._tasks.tasks)
            values[printer.counter(OWN_ROW.axis)] = f"thread * ({printer.index(spacing)})"
        return [f"const int64_t {name} = {value};" for name, value in values.items()]

    def _loops(self, axes: Iterable[int]) -> list[Loop]:
        printer, spans = self._printer, self._tasks.spans
        return [
            (
                printer.counter(axis),
                printer.index(spans[axis].begin),
                printer.index(spans[axis].end),
            )
            for axis in axes
        ]

    def _sweep(self, sweep: Sweep, in_loop: bool) -> dict[str, Any]:
        printer = self._printer
        mark = find_mark(self._kernel, sweep) if in_loop else None
        in_vectors = mark.unmarked if mark else sweep
        checks = [effect for effect in sweep.effects if isinstance(effect, Require) and in_loop]
        effects = [effect for effect in sweep.effects if effect not in checks]
        folds = {
            ref: printer.fold(ref, fold)
            | {"type": c_type(fold.dtype), "dense": self._dense(sweep, fold)}
            for ref, fold in sweep.folds.items()
        }

        def lines(version: Sweep) -> list[str]:
            """For one element: the marked one takes `sweep`, and the others `in_vectors`."""
            computed = {ref: fold for ref, fold in version.folds.items() if not folds[ref]["dense"]}
            return [
                *self._definitions(version, [*effects, *computed.values()]),
                *map(printer.effect, effects),
                *(self._term(folds[ref], in_strip=ref in in_vectors.folds) for ref in computed),
            ]

        return {
            "before": printer.definitions(sweep.before),
            "checks": [*self._definitions(sweep, checks), *map(printer.effect, checks)],
            "lines": lines(in_vectors),
            "mark": mark and printer.value(mark.position),
            "marked_lines": mark and lines(sweep),
            "folds": list(folds.values()),
            "strips": [folds[ref] for ref in in_vectors.folds],
        }

    def _term(self, fold: dict[str, Any], in_strip: bool) -> str:
        """The statement that hands one term to a fold."""
        if self._kernel.is_row and in_strip:
            return f"{fold['name']}_terms{self._lane} = {fold['value']};"
        total = fold["name"] + self._printer.total_suffix
        return f"{total} = {fold['combiner']}::combine({total}, {fold['value']});"

    def _definitions(self, sweep: Sweep, statements: Iterable[Statement]) -> list[str]:
        needed = {ref for statement in statements for ref in statement.operands}
        for ref, instruction in reversed(sweep.body.items()):
            if ref in needed and not isinstance(instruction, Fold):
                needed.update(instruction.operands)
        return self._printer.definitions({r: i for r, i in sweep.body.items() if r in needed})

    def _dense(self, sweep: Sweep, fold: Fold) -> str | None:
        """The address of a strip's terms, if they lie side by side in memory already."""
        load, last = sweep.body.get(fold.value), self._last
        if not self._kernel.is_row or not isinstance(load, Load) or last is None:
            return None
        if load.guards or load.operands or load.dtype != fold.dtype or not load.is_dense(last):
            return None
        return (
            f"&{self._printer.element(replace(load, offset=load.offset - counter(last)))} + begin"
        )
