"""Prints a kernel as a C++ function that does a range of its tasks."""

from collections.abc import Iterable
from typing import Any

from symgraph.compiler.c_text import c_type, render
from symgraph.compiler.cpu_schedule import Schedule, schedule
from symgraph.compiler.statement_source import NAME, KernelSource, Printer, Signature
from symgraph.graph.sizes import floor_divide, product, symbols
from symgraph.loops.index import OWN_ROW, PART
from symgraph.loops.instructions import Compute, Fold, Load, Require, Statement
from symgraph.loops.kernel import Kernel
from symgraph.loops.sweeps import Keep, Sweep, Sweeps
from symgraph.loops.unroll import unrolled
from symgraph.ops.random import WORD_CODE

Loop = tuple[str, str, str]  # The counter, its first value, and its end.


def print_for_cpu(kernel: Kernel) -> KernelSource:
    """Its `grid` is the number of tasks, that of elements, and the cost of an element."""
    kernel = _sharing_random_blocks(kernel)
    tasks, signature = schedule(kernel), Signature(kernel.writes)
    values = _Skeleton(kernel, tasks, signature).values()
    kind = "column" if kernel.is_column else "row" if kernel.is_row else "map"
    text = render(f"cpu_{kind}.cpp", name=NAME, parameters=signature.declarations(), **values)
    grid = tasks.tasks, product(kernel.axes.values()), tasks.cost
    return KernelSource(text, list(signature.names), grid)


def _sharing_random_blocks(kernel: Kernel) -> Kernel:
    """In a map that draws random words, an iteration takes the four that one block gives."""
    draws = any(isinstance(s, Compute) and s.code == WORD_CODE for s in kernel.statements)
    if not draws or not kernel.axes or not kernel.is_map:
        return kernel
    return unrolled(kernel, list(kernel.axes)[-1], 4)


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
            "length": product(kernel.extents(kernel.reduced)),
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
        checks = [effect for effect in sweep.effects if isinstance(effect, Require) and in_loop]
        effects = [effect for effect in sweep.effects if effect not in checks]
        folds, terms, statements = [], [], [printer.effect(effect) for effect in effects]
        for ref, fold in sweep.folds.items():
            printed = printer.fold(ref, fold)
            folds.append(printed | {"type": c_type(fold.dtype), "dense": self._dense(sweep, fold)})
            if self._kernel.is_column:
                total = printed["name"] + self._lane
                statements.append(
                    f"{total} = {printed['combiner']}::combine({total}, {printed['value']});"
                )
            elif not folds[-1]["dense"]:
                statements.append(f"{printed['name']}_terms{self._lane} = {printed['value']};")
            terms += [] if folds[-1]["dense"] else [fold]
        return {
            "before": printer.definitions(sweep.before),
            "checks": [*self._definitions(sweep, checks), *map(printer.effect, checks)],
            "lines": [*self._definitions(sweep, [*effects, *terms]), *statements],
            "folds": folds,
        }

    def _definitions(self, sweep: Sweep, statements: Iterable[Statement]) -> list[str]:
        needed = {ref for statement in statements for ref in statement.operands}
        for ref, instruction in reversed(sweep.body.items()):
            if ref in needed and not isinstance(instruction, Fold):
                needed.update(instruction.operands)
        return self._printer.definitions({r: i for r, i in sweep.body.items() if r in needed})

    def _dense(self, sweep: Sweep, fold: Fold) -> str | None:
        """The address of a row kernel's terms, if they lie side by side in memory already."""
        load = sweep.body.get(fold.value)
        if not self._kernel.is_row or not isinstance(load, Load) or self._last is None:
            return None
        is_plain = not load.guards and not load.operands and load.dtype == fold.dtype
        return f"&{self._printer.element(load)}" if is_plain and load.is_dense(self._last) else None
