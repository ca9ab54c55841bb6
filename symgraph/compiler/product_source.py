"""Prints a kernel that starts with small matrix products, and chooses its tiles."""

from functools import partial
from math import ceil
from typing import Any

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
_SHARED_BYTES = 46 << 10
_TYPICAL_OPEN_SIZE = 128


def print_product(kernel: Kernel) -> KernelSource:
    entries = kernel.products
    rows, columns, _ = product_sizes(entries[0].node)
    fitting = [share for share in _SHARES if len(entries) * _shared_bytes(*share) <= _SHARED_BYTES]
    height, width = share = min(fitting, key=partial(_cost, _typical(rows), _typical(columns)))
    steps = [ceil(_typical(product_sizes(e.node)[2]) / (_WARPS * _STEP)) for e in entries]

    kernel = with_vectors(unrolled(pruned(kernel), list(kernel.axes)[-1], 4))
    signature = Signature(kernel.writes)
    printer = Printer(kernel, signature)

    def size(value: Size) -> str:
        return str(value) if isinstance(value, int) else f"int({printer.index(value)})"

    def factor(buffer: Buffer, count: Size, depth: Size, lines: int, by_lines: bool) -> str:
        is_aligned = sizes.divide_exactly(*((depth, 4) if by_lines else (count, lines))) is not None
        values = ", ".join([signature.name(buffer, "b"), size(count), size(depth)])
        return f"Factor<{lines}, {int(by_lines)}, {int(is_aligned)}>{{{values}}}"

    def product(entry: Entry, steps: int) -> dict[str, Any]:
        op, (a, b), depth = entry.node.op, entry.factors, product_sizes(entry.node)[2]
        assert isinstance(op, MatMul)
        turns = ceil(steps * 4 * (height + width) / _OPERAND_REGISTERS)
        return {
            "left": factor(a, rows, depth, height, not op.transpose_a),
            "right": factor(b, columns, depth, width, op.transpose_b),
            "depth": size(depth),
            "steps_in_flight": ceil(steps / turns),
        }

    late: set[Ref] = set()
    for ref, instruction in kernel.live.items():
        if isinstance(instruction, Entry) or not late.isdisjoint(instruction.operands):
            late.add(ref)
    values = {
        "name": NAME,
        "threads": _WARPS * WARP,
        "share": share,
        "shape": [size(rows), size(columns)],
        "products": list(map(product, entries, steps)),
        "counters": [printer.counter(axis) for axis in kernel.axes],
        "opening": printer.definitions({r: i for r, i in kernel.live.items() if r not in late}),
        "ending": printer.definitions({r: i for r, i in kernel.live.items() if r in late})
        + [printer.effect(effect) for effect in kernel.effects],
    }
    text = render("cuda_product.cu", parameters=signature.declarations(), **values)
    tiles = ceil_divide(rows, 8 * height) * ceil_divide(columns, 8 * width)
    grid = if_negative(kernel.only_if, 0, tiles), _WARPS * WARP, 1
    return KernelSource(text, list(signature.names), grid)


def _shared_bytes(height: int, width: int) -> int:
    return _WARPS * 8 * height * (2 * width + 1) * 16


def _cost(rows: int, columns: int, share: tuple[int, int]) -> int:
    """The time goes with what the busiest processor loads. Large tiles win ties."""
    height, width = share
    blocks = ceil(rows / 8 / height) * ceil(columns / 8 / width)
    return ceil(blocks / _PROCESSORS) * (height + width)


def _typical(size: Size) -> int:
    return size if isinstance(size, int) else _TYPICAL_OPEN_SIZE
