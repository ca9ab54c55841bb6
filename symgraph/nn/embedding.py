"""Looking up rows of a table."""

from typing import Any

from symgraph import ops
from symgraph.graph import Variable, as_variable, dtypes, operation
from symgraph.ops.bounds import InRange
from symgraph.ops.gather import Gather


@operation
def embedding(indices: Any, table: Any) -> Variable:
    """The rows of `table` at `indices`, on a new last axis. -1 gives zeros and no gradient."""
    indices, table = as_variable(indices), as_variable(table)
    if not dtypes.is_integer(indices.dtype):
        raise TypeError(f"the indices must be integers, not {indices.dtype}")
    if table.ndim != 2:
        raise ValueError("the table must be (rows, width)")
    least = 0 if indices.dtype.kind == "u" else -1  # The greatest uint64 becomes -1 as an int64.
    check = InRange(IndexError, "index %lld is out of bounds for a table of %lld rows")
    indices = check(ops.astype(indices, dtypes.INT64), least, table.shape[0])
    return Gather()(ops.pad(table, [(1, 0), (0, 0)]), indices + 1)
