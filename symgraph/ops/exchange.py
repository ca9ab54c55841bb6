"""The steps that the compiler makes of collectives."""

from typing import ClassVar

import numpy as np

from symgraph.graph import TensorType, dtypes
from symgraph.graph.records import record
from symgraph.ops.c_op import C_CODE, COp
from symgraph.ops.collectives import AllReduce, Collective, FromRoot, ToRoot

# These are NCCL's numbers. runtime/ranks.h finds MPI's handles by them.
ELEMENTS = {"int32": 2, "uint32": 3, "int64": 4, "uint64": 5, "float32": 7, "float64": 8}
REDUCTIONS = {"sum": 0, "max": 2, "min": 3, "mean": 4}
NO_REDUCTION = ALL_RANKS = -1


class Meeting(COp):
    """A step that runs only once all ranks are known to have reached it."""

    capturable = True
    concurrent = True  # Beside other steps. Among themselves, they keep their order.

    number: int  # Its own among the function's, from 1. That of `Agree` is -1.


@record
class Exchange(Meeting):
    """One collective for each of its operands, which have one dtype."""

    number: int
    count: int
    element: int
    reduction: int
    root: int

    files: ClassVar = {d: C_CODE / f"{d}_exchange.c" for d in ("cpu", "cuda")}
    _has_constant_params = False

    @staticmethod
    def of(op: Collective, dtype: np.dtype, count: int = 1, number: int = 1) -> "Exchange":
        if isinstance(op, AllReduce):
            reduction, root = REDUCTIONS[op.reduction], ALL_RANKS
        else:
            assert isinstance(op, (FromRoot, ToRoot))
            reduction, root = REDUCTIONS["sum"] if isinstance(op, ToRoot) else NO_REDUCTION, op.root
        return Exchange(number, count, ELEMENTS[dtype.name], reduction, root)

    def infer(self, *inputs: TensorType) -> list[TensorType]:
        return [TensorType(x.shape, x.dtype) for x in inputs]


@record
class Agree(Meeting):
    """The last step before the commit. It fails on all ranks if any has failed."""

    number = -1
    files: ClassVar = {d: C_CODE / f"{d}_agree.c" for d in ("cpu", "cuda")}

    def infer(self) -> TensorType:
        return TensorType((2,), dtypes.INT64)  # For GPUs: this rank's vote, and the result.
