"""Sums over groups of rows."""

from typing import Any

from symgraph.graph import Variable, as_variable, dtypes, operation
from symgraph.ops.bounds import InRange
from symgraph.ops.broadcast import shaped_as
from symgraph.ops.cast import astype, converted
from symgraph.ops.creation import zeros
from symgraph.ops.gather import Scatter
from symgraph.ops.sizes import as_size


@operation
def segment_sum(values: Any, ids: Any, count: Any) -> Variable:
    """`count` rows, of which row `k` is the sum of the rows of `values` whose id is `k`.

    `ids` has the shape of the leading axes of `values`, and need not be sorted. Booleans are
    counted in int64; other dtypes stay.
    """
    values, ids, count = as_variable(values), as_variable(ids), as_size(count)
    if not dtypes.is_integer(ids.dtype):
        raise TypeError(f"the ids must be integers, not {ids.dtype}")
    if values.dtype == dtypes.BOOL:
        values = converted(values, dtypes.INT64)
    ids = shaped_as(ids, values.shape[: ids.ndim], "there must be one id for each row of values")
    sums = zeros((count, *values.shape[ids.ndim :]), values.dtype)
    check = InRange(IndexError, "id %lld is out of range for %lld segments")
    return Scatter("Sum")(sums, values, check(astype(ids, dtypes.INT64), 0, count))
