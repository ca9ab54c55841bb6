"""Data parallelism over the processes that `mpirun` starts. Without it, there is one rank."""

import operator
from collections.abc import Iterable
from typing import Any, get_args

from symgraph import ops
from symgraph.autodiff.reverse import floats
from symgraph.compiler import launcher
from symgraph.graph import Shared, Variable, as_variable, dtypes, operation
from symgraph.graph.origin import perform
from symgraph.graph.variable import METHODS
from symgraph.ops.cast import converted
from symgraph.ops.collectives import AllReduce, DataParallel, FromRoot, Reduction, travelling
from symgraph.runtime.ranks import world

__all__ = ["all_reduce", "broadcast", "data_parallel", "rank", "size"]


def rank() -> int:
    """This process's number, from 0. A worker that a rank has started gets that of the rank."""
    return _place()[0]


def size() -> int:
    """The number of ranks."""
    return _place()[1]


def _place() -> tuple[int, int]:
    if not launcher.is_launched():
        return 0, 1
    return launcher.parents_place() or (world().rank, world().size)


@operation
def all_reduce(x: Any, op: Reduction = "sum") -> Any:
    """The "sum", "mean", "max" or "min" of all ranks' `x`, element by element.

    The dtype is that of NumPy's function of the same name. A list gives a list.
    """
    if op not in get_args(Reduction):
        raise ValueError(f"op must be one of {', '.join(get_args(Reduction))}, not {op!r}")
    if _is_list(x):
        return [all_reduce(item, op) for item in x]
    x = as_variable(x)
    x = converted(x, getattr(ops, op)(x[None], axis=0).dtype)
    if op in ("sum", "mean") or not dtypes.is_float(x.dtype):
        return travelling(AllReduce(op), x)
    # What MPI and NCCL make of a NaN depends on the order, so it travels as a flag.
    is_nan, sign = ops.isnan(x), 1 if op == "max" else -1
    extreme = travelling(AllReduce(op), ops.where(is_nan, 0, x))
    flags = travelling(AllReduce(op), sign * converted(is_nan, x.dtype))
    return ops.where(flags != 0, float("nan"), extreme)


@operation
def broadcast(x: Any, root: int = 0) -> Any:
    """The `x` of rank `root`. The others' `x` give only the shape. A list gives a list."""
    if not 0 <= (root := operator.index(root)) < size():
        raise ValueError(f"root must be a rank from 0 to {size() - 1}, not {root}")
    if _is_list(x):
        return [broadcast(item, root) for item in x]
    return travelling(FromRoot(root), as_variable(x))


def _is_list(x: Any) -> bool:
    return isinstance(x, (list, tuple)) and all(isinstance(item, Variable) for item in x)


def data_parallel(loss: Variable, params: Iterable[Shared], *, weight: Any = None) -> Variable:
    """The mean of the ranks' losses, whose gradients by `params` are the ranks' mean too.

    All ranks must call it, and their `params` take the values of rank 0 at once. With `weight`,
    such as the size of this rank's batch, the means are weighted.
    """
    listed = [params] if isinstance(params, Variable) else list(params)
    mean = perform("data_parallel", _mean_loss, loss, listed, weight)
    if launcher.is_launched():
        copies = perform("data_parallel", broadcast, listed)
        METHODS["compile"](
            [], [], updates=dict(zip(listed, copies, strict=True)), mode="reference"
        )()
    return mean


def _mean_loss(loss: Variable, params: list[Any], weight: Any) -> Variable:
    if isinstance(loss, (list, tuple)) or floats(loss, "the loss")[0].ndim:
        raise TypeError("the loss must be a scalar; reduce it with sum or mean")
    for param in params:
        if not isinstance(param, Shared):
            raise TypeError(f"parameters must be shared variables, but {param!r} is not")
    if weight is not None:
        weight = ops.stop_gradient(converted(weight, dtypes.widened(loss.dtype)))
        if weight.ndim:
            raise TypeError("the weight must be a scalar")
        share = ops.where(weight == 0, 0, weight / all_reduce(weight, "mean"))  # All may have 0.
        weighted = converted(loss * share, loss.dtype)
        loss = ops.where(weight == 0, 0, weighted)  # An empty batch has a mean of NaN.
    return DataParallel(1)(all_reduce(loss, "mean"), *params)
