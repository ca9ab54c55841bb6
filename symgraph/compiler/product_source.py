"""Prints a kernel that starts with a small matrix product, and chooses its tiles."""

from functools import partial

from symgraph.compiler.c_text import render
from symgraph.compiler.gpu_schedule import WARP
from symgraph.compiler.products import product_sizes
from symgraph.compiler.statement_source import NAME, KernelSource, Printer, Signature
from symgraph.graph import Size, sizes
from symgraph.graph.sizes import ceil_divide, if_negative
from symgraph.loops.instructions import Buffer, Entry, Ref
from symgraph.loops.kernel import Kernel
from symgraph.loops.unroll import pruned, unrolled
from symgraph.loops.vectors import with_vectors
from symgraph.ops.matmul import MatMul

_WARPS, _STEP = 8, 16  # Each warp takes so many terms at a time.
_SHARES = (4, 4), (2, 4), (2, 2), (2, 1)  # The rows and columns that a lane may take.
_PROCESSORS = 132  # An H100's.
_OPERAND_REGISTERS = 128
_TYPICAL_OPEN_SIZE = 128


def print_product(kernel: Kernel) -> KernelSource:
    entry = kernel.entry
    assert entry and isinstance(entry.node.op, MatMul)
    op = entry.node.op
    rows, columns, depth = product_sizes(entry.node)
    height, width = min(_SHARES, key=partial(_cost, _typical(rows), _typical(columns)))
    blocks = -(-_typical(rows) // (8 * height)) * -(-_typical(columns) // (8 * width))
    steps = -(-_typical(depth) // (_WARPS * _STEP))
    turns = -(-steps * 4 * (height + width) // _OPERAND_REGISTERS)

    kernel = with_vectors(unrolled(pruned(kernel), list(kernel.axes)[-1], 4))
    signature = Signature(kernel.writes)
    printer = Printer(kernel, signature)

    def factor(buffer: Buffer, count: Size, lines: int, has_adjacent_terms: bool) -> dict[str, str]:
        extent, vector = (depth, 4) if has_adjacent_terms else (count, lines)
        is_aligned = sizes.divide_exactly(extent, vector) is not None
        values = signature.name(buffer, "b"), *(f"int({printer.index(n)})" for n in (count, depth))
        return {
            "type": f"Factor<{lines}, {int(has_adjacent_terms)}, {int(is_aligned)}>",
            "value": f"{{{', '.join(values)}}}",
        }

    late: set[Ref] = set()
    for ref, instruction in kernel.live.items():
        if isinstance(instruction, Entry) or not late.isdisjoint(instruction.operands):
            late.add(ref)
    values = {
        "factors": [
            factor(entry.factors[0], rows, height, not op.transpose_a),
            factor(entry.factors[1], columns, width, op.transpose_b),
        ],
        "steps_in_flight": -(-steps // turns),
        "together": min(-(-blocks // _PROCESSORS), 4) if steps == 1 else 1,
        "counters": [printer.counter(axis) for axis in kernel.axes],
        "opening": printer.definitions({r: i for r, i in kernel.live.items() if r not in late}),
        "ending": printer.definitions({r: i for r, i in kernel.live.items() if r in late})
        + [printer.effect(effect) for effect in kernel.effects],
    }
    threads = _WARPS * WARP
    text = render(
        "cuda_product.cu", name=NAME, parameters=signature.declarations(), threads=threads, **values
    )
    tiles = ceil_divide(rows, 8 * height) * ceil_divide(columns, 8 * width)
    return KernelSource(
        text, list(signature.names), (if_negative(kernel.only_if, 0, tiles), threads, 1)
    )


def _cost(rows: int, columns: int, share: tuple[int, int]) -> int:
    """The time goes with what the busiest processor loads. Large tiles win ties."""
    height, width = share
    blocks = -(-rows // (8 * height)) * -(-columns // (8 * width))
    return -(-blocks // _PROCESSORS) * (height + width)


def _typical(size: Size) -> int:
    return size if isinstance(size, int) else _TYPICAL_OPEN_SIZE
