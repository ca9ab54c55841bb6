"""Prints a kernel, or a bundle of them, as a CUDA kernel."""

from collections.abc import Sequence
from typing import Any

from symgraph.compiler.c_text import render
from symgraph.compiler.gpu_schedule import BLOCK, WARP, Schedule, Skeleton, schedule
from symgraph.compiler.options import Options
from symgraph.compiler.product_source import print_product
from symgraph.compiler.statement_source import (
    FAULT_RECORD,
    NAME,
    RESIDENT_BLOCKS,
    KernelSource,
    Printer,
    Signature,
)
from symgraph.graph import Size, dtypes
from symgraph.loops.index import PART
from symgraph.loops.kernel import Kernel
from symgraph.loops.ranges import Ranges
from symgraph.loops.sweeps import Keep, Sweeps

_LARGEST_INT = 1 << 30  # It leaves room for a loop's last step.


def print_for_gpu(kernels: Sequence[Kernel], options: Options) -> KernelSource:
    if kernels[0].products:
        return print_product(*kernels)
    schedules = [schedule(kernel, in_order=_is_in_order(kernel, options)) for kernel in kernels]
    first = schedules[0]
    signature = Signature({buffer for kernel in kernels for buffer in kernel.writes})
    nests = [
        _nest(found, signature, atomic=not _is_in_order(found.kernel, options))
        for found in schedules
    ]
    guard = first.kernel.is_commit and signature.name(FAULT_RECORD)
    threads = first.lanes * first.rows
    text = render(
        f"cuda_{first.skeleton.value}.cu",
        name=NAME,
        parameters=signature.declarations(),
        threads=threads if isinstance(threads, int) else BLOCK,
        guard=guard,
        nests=nests,
        **nests[0],
    )
    blocks = sum(found.blocks for found in schedules)
    return KernelSource(text, list(signature.names), (blocks, *first.threads))


def _is_in_order(kernel: Kernel, options: Options) -> bool:
    """Atomic sums of floats depend on the order of the threads."""
    return options.deterministic and any(
        store.combiner == "Sum" and dtypes.is_float(store.buffer.dtype) for store in kernel.stores
    )


def _nest(found: Schedule, signature: Signature, *, atomic: bool) -> dict[str, Any]:
    """What the templates need to print one kernel's loops."""
    kernel = found.kernel
    printer = Printer(kernel, signature, atomic=atomic)
    is_held = found.skeleton is Skeleton.HELD_ROW
    sweeps = Sweeps(kernel, Keep.EVERYTHING if is_held else Keep.ROW_VALUES)
    parts = 1 if kernel.parts is None else kernel.parts
    length = kernel.row_length

    # 64-bit arithmetic takes a GPU several instructions, so positions are ints wherever they fit.
    ranges = Ranges({**kernel.axes, PART.axis: parts})
    indices = {index for statement in kernel.statements for index in statement.indices}
    are_small = all(ranges.magnitude(index) <= _LARGEST_INT for index in indices)

    def type_for(count: Size) -> str:
        return (
            "int" if are_small and isinstance(count, int) and count <= _LARGEST_INT else "int64_t"
        )

    def loops(axes: Any) -> list[tuple[str, str, str]]:
        types = map(type_for, kernel.extents(axes))
        return [(type_, *loop) for type_, loop in zip(types, printer.loops(axes), strict=True)]

    return {
        "rows": loops(kernel.kept),
        "along": loops(kernel.reduced),
        "row_type": type_for(found.row_count * parts),
        "element_type": type_for(length),
        "row_count": printer.index(found.row_count),
        "row_length": printer.index(length),
        "parts": None if kernel.parts is None else printer.index(parts),
        "blocks": printer.index(found.blocks),
        "lanes": found.lanes if isinstance(found.lanes, int) else "int(blockDim.x)",
        "rows_per_block": found.rows if isinstance(found.rows, int) else "int(blockDim.y)",
        "spans_warps": not isinstance(found.lanes, int) or found.lanes > WARP,
        "sweeps": [printer.sweep(sweep) for sweep in sweeps.sweeps],
        "closing": printer.sweep(sweeps.closing),
        "tallies": printer.tallies(),
        "resident": kernel.tallies and signature.name(RESIDENT_BLOCKS),
    }
