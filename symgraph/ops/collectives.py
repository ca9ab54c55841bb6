"""Ops whose result depends on the operands of all ranks. `symgraph.distributed` applies them."""

from collections.abc import Container, Iterable, Mapping, Sequence
from typing import Any, Literal

from symgraph.graph import (
    Constant,
    GradientRule,
    Gradients,
    Input,
    Node,
    Op,
    TensorType,
    Variable,
    Variables,
    dtypes,
)
from symgraph.graph.origin import building
from symgraph.graph.records import record
from symgraph.graph.traversal import depth_first
from symgraph.ops.cast import converted
from symgraph.ops.identity import StopGradient
from symgraph.ops.logic import equal

Reduction = Literal["sum", "mean", "max", "min"]


class Collective(Op):
    """Its operand has 32 or 64 bits. With one rank, it gives that operand back.

    A gradient is that of the sum of all ranks' costs, by this rank's operand.
    """

    def infer(self, x: TensorType) -> TensorType:
        if x.dtype.itemsize < 4:
            raise TypeError(f"ranks cannot exchange {x.dtype}")
        return TensorType(x.shape, x.dtype)


@record
class AllReduce(Collective):
    """The operand of "max" and "min" holds no NaN, and that of "mean" holds floats."""

    reduction: Reduction

    def grad(self, inputs: Variables, outputs: Variables, seeds: Variables) -> Gradients:
        if self.reduction == "mean" and isinstance(seeds[0], Constant):  # All ranks have that one.
            return seeds
        if self.reduction in ("sum", "mean"):
            return [self(seeds[0])]
        total, is_extreme = AllReduce("sum"), converted(equal(*inputs, *outputs), seeds[0].dtype)
        return [total(seeds[0]) * is_extreme / total(is_extreme)]


@record
class FromRoot(Collective):
    """The operand of one rank."""

    root: int

    def grad(self, inputs: Variables, outputs: Variables, seeds: Variables) -> Gradients:
        return [ToRoot(self.root)(seeds[0])]


@record
class ToRoot(Collective):
    """On one rank the sum of all operands, and zeros on the others."""

    root: int

    def grad(self, inputs: Variables, outputs: Variables, seeds: Variables) -> Gradients:
        return [FromRoot(self.root)(seeds[0])]


@record
class DataParallel(GradientRule):
    """Its first inputs, unchanged. The others are parameters, which are equal on all ranks.

    Where a gradient passes through it, the ranks average what that adds up to at each parameter.
    """

    results: int

    def grad(self, inputs: Variables, outputs: Variables, seeds: Gradients) -> Gradients:
        return seeds


def averaged_gradients(
    nodes: Sequence[Node], gradients: Mapping[Variable, Variable], leaves: Container[Variable]
) -> dict[Variable, Variable]:
    """What `DataParallel` nodes among these make of the parameters' gradients."""
    marks = [node for node in nodes if isinstance(node.op, DataParallel)]
    marks = [node for node in marks if any(output in gradients for output in node.outputs)]
    params = _with_sources([v for node in marks for v in node.inputs[len(node.outputs) :]], leaves)
    if not (reached := [param for param in params if param in gradients]):
        return {}
    with building(origin := marks[0].origin):
        means = [travelling(AllReduce("mean"), gradients[param]) for param in reached]
    marked = Node(DataParallel(len(means)), [*means, *params], origin)  # For second derivatives.
    return dict(zip(reached, marked.outputs, strict=True))


def _with_sources(params: Variables, leaves: Container[Variable]) -> list[Variable]:
    """Where `substitute` has put an expression for a parameter, its leaves are parameters too."""

    def operands(x: Variable) -> Variables:
        if x.node is None or x in leaves or isinstance(x.node.op, StopGradient):
            return ()
        if isinstance(x.node.op, DataParallel):  # A gradient, which has data in it too.
            return x.node.inputs[x.node.op.results :]
        return x.node.arrays

    ends = (x for x in depth_first(params, operands) if x.node is None or x in leaves)
    return list(dict.fromkeys([*params, *(x for x in ends if not isinstance(x, Input))]))


def require_roots_below(size: int, nodes: Iterable[Node]) -> None:
    """A graph may have been saved by more ranks than there are now."""
    for node in nodes:
        if isinstance(node.op, (FromRoot, ToRoot)) and not 0 <= node.op.root < size:
            problem = f"root must be a rank from 0 to {size - 1}, not {node.op.root}"
            raise ValueError(node.origin.describe([], problem))


def travelling(collective: Collective, x: Any) -> Variable:
    """Applies the op in the nearest dtype that both MPI and NCCL have."""
    wide = dtypes.widened(x.dtype) if dtypes.is_float(x.dtype) else dtypes.INT32
    return converted(collective(x if x.dtype.itemsize >= 4 else converted(x, wide)), x.dtype)
