"""Takes a mask that marks one position of a row, as a label does, out of a sweep's vector loop.

The loop runs as if nothing were marked, and the marked position is then computed again by itself.
"""

from dataclasses import dataclass, replace

from symgraph.graph import dtypes
from symgraph.loops.index import counter
from symgraph.loops.instructions import Compute, Literal, Position, Ref, Store
from symgraph.loops.kernel import Kernel
from symgraph.loops.sweeps import Sweep
from symgraph.ops.cast import CAST_CODE
from symgraph.ops.logic import equal, select


@dataclass(frozen=True)
class Mark:
    position: Ref  # Along the last axis. It may lie outside the row.
    unmarked: Sweep  # Without the sums that only the marked position adds to.


def find_mark(kernel: Kernel, sweep: Sweep) -> Mark | None:
    if not kernel.is_row or any(not isinstance(e, Store) or e.combiner for e in sweep.effects):
        return None
    for mask, test in sweep.body.items():
        if isinstance(test, Compute) and test.code == equal.code:
            for position, other in (test.arguments, test.arguments[::-1]):
                if position not in sweep.body and _is_last_counter(kernel, other):
                    return Mark(position, _unmarked(kernel, sweep, mask))
    return None


def _is_last_counter(kernel: Kernel, ref: Ref) -> bool:
    axis, extent = list(kernel.axes.items())[-1]
    value = kernel.instructions[ref]
    fits = value.dtype == dtypes.INT32 and isinstance(extent, int) and extent < 2**31
    if fits and isinstance(value, Compute) and value.code == CAST_CODE:
        value = kernel.instructions[value.arguments[0]]
    return value == Position(dtypes.INT64, counter(axis))


def _unmarked(kernel: Kernel, sweep: Sweep, mask: Ref) -> Sweep:
    def is_zero(ref: Ref) -> bool:
        value = kernel.instructions[ref]
        if isinstance(value, Compute) and value.code == select.code:
            return value.arguments[0] == mask and is_zero(value.arguments[2])
        return isinstance(value, Literal) and not any(value.data)

    folds = {r: f for r, f in sweep.folds.items() if f.combiner != "Sum" or not is_zero(f.value)}
    return replace(sweep, body={**sweep.body, mask: Literal(dtypes.BOOL, b"\0")}, folds=folds)
