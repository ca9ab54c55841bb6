"""Prints a kernel as a C++ function with OpenMP loops."""

from symgraph.compiler.c_text import render
from symgraph.compiler.statement_source import NAME, KernelSource, Printer, Signature
from symgraph.graph.sizes import product
from symgraph.loops.instructions import Compute, Require
from symgraph.loops.kernel import Kernel
from symgraph.loops.sweeps import Keep, Sweeps
from symgraph.loops.unroll import unrolled
from symgraph.ops.random import WORD_CODE

_WORK_FOR_THREADS = 1 << 17  # The least number of plain operations that pays for starting them.


def print_for_cpu(kernel: Kernel) -> KernelSource:
    kernel = _sharing_random_blocks(kernel)
    by_columns, by_rows = kernel.is_column, bool(kernel.reduced) and not kernel.is_column
    sweeps = Sweeps(kernel, Keep.NOTHING if by_columns else Keep.ROW_VALUES, reload=True)
    signature = Signature(kernel.writes)
    printer = Printer(kernel, signature, total="{}[lane]" if by_columns else "{}")
    innermost = [e for sweep in sweeps.sweeps for e in sweep.effects] if by_rows else kernel.effects
    values = {
        "name": NAME,
        "rows": printer.loops(kernel.kept),
        "along": printer.loops(kernel.reduced),
        "parts": None if kernel.parts is None else printer.index(kernel.parts),
        "sweeps": [printer.sweep(sweep) for sweep in sweeps.sweeps],
        "closing": printer.sweep(sweeps.closing),
        "threads_if": _threads_condition(kernel, printer),
        "vectorize": not any(isinstance(effect, Require) for effect in innermost)
        and list(kernel.axes)[-1:] != sorted(kernel.colliding)[-1:],
    }
    template = "cpu_column.cpp" if by_columns else "cpu_row.cpp" if by_rows else "cpu_map.cpp"
    text = render(template, parameters=signature.declarations(), **values)
    return KernelSource(text, list(signature.names))


def _sharing_random_blocks(kernel: Kernel) -> Kernel:
    """In a map that draws random words, an iteration takes the four that one block gives."""
    draws = any(isinstance(s, Compute) and s.code == WORD_CODE for s in kernel.statements)
    if not draws or not kernel.axes or not kernel.is_map:
        return kernel
    return unrolled(kernel, list(kernel.axes)[-1], 4)


def _threads_condition(kernel: Kernel, printer: Printer) -> str | None:
    """When to use several threads, as a C expression. None for never."""
    cost = sum(8 if isinstance(s, Compute) and s.costly else 1 for s in kernel.statements)
    count, enough = product(kernel.axes.values()), _WORK_FOR_THREADS // cost + 1
    rows = product(kernel.extents(kernel.kept)) * (1 if kernel.parts is None else kernel.parts)
    if kernel.colliding or rows == 1 or (isinstance(count, int) and count < enough):
        return None
    return f"{printer.index(count)} >= {enough}"
