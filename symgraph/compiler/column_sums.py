"""Lets sums down columns share one pass over memory where one needs the result of another.

A row stays in registers between its reductions, but a column, such as a channel of a batch norm,
is read again for each. So what is constant along it is taken out of the sum. That can cancel, so it
is done only for what follows a rounding to bfloat16, which has lost more.
"""

from collections.abc import Sequence

from symgraph.compiler.function_graph import FunctionGraph
from symgraph.graph import Node, Variable, dtypes, rebuild, sizes
from symgraph.graph.origin import building
from symgraph.ops.arithmetic import add, maximum, multiply, negative, square, subtract
from symgraph.ops.broadcast import Broadcast
from symgraph.ops.cast import Cast, converted
from symgraph.ops.logic import where
from symgraph.ops.reduce import Reduce, Sum
from symgraph.ops.sizes import size_variable
from symgraph.rewrites.rules import either_order, operands, producer

_DEEPEST = 8  # Operations that are looked through.


def with_sums_in_one_pass(graph: FunctionGraph) -> FunctionGraph:
    half = dtypes.as_dtype("bfloat16")
    waits: dict[Variable, int] = {}  # What follows a rounding, and by how many reductions.
    sums: dict[tuple[Sum, Variable], Variable] = {}

    def visit(node: Node) -> Sequence[Variable]:
        op, outputs = node.op, node.outputs
        before = [waits.get(x, 0) for x in node.arrays if x in waits or x.dtype == half]
        if not before:
            return outputs
        if isinstance(op, Sum) and outputs[0].dtype == dtypes.FLOAT32 and op.is_column(node):
            with building(node.origin):
                outputs = (_Column(op, node.inputs[0], waits, sums).total(),)
            sums[op, node.inputs[0]] = outputs[0]
        waits.update(dict.fromkeys(outputs, max(before) + isinstance(op, Reduce)))
        return outputs

    return graph.with_roots(rebuild(graph.roots, {}, visit))


class _Column:
    """The sum `op` of `terms`. `sums` are those that the graph has already."""

    def __init__(
        self,
        op: Sum,
        terms: Variable,
        waits: dict[Variable, int],
        sums: dict[tuple[Sum, Variable], Variable],
    ) -> None:
        self._op, self._terms, self._waits, self._sums = op, terms, waits, sums
        self._count = size_variable(sizes.product(terms.type.shape[axis] for axis in op.axes))

    def total(self) -> Variable:
        found = self._of_squares(self._terms) if operands(self._terms, square) else None
        found = self._linear(self._terms, _DEEPEST) if found is None else found
        # No terms give 0, even with a factor that is NaN.
        return self._op(self._terms) if found is None else where(self._count > 0, found, 0)

    def _is_early(self, x: Variable) -> bool:
        return x in self._waits and self._waits[x] < self._waits[self._terms]

    def _constant(self, x: Variable) -> Variable | None:
        """The value of each column, if `x` repeats one."""
        op = producer(x, Broadcast)
        return operands(x, Broadcast)[0] if op and op.axes == self._op.axes else None

    def _linear(self, x: Variable, depth: int) -> Variable | None:
        """The sum of `x` from sums that can start earlier, if there is a way."""
        if not depth or not x.ndim:
            return None
        if (value := self._constant(x)) is not None:
            return value * converted(self._count, x.dtype)
        for other, factor in either_order(operands(x, multiply)):
            value = self._constant(factor) if factor.ndim else factor
            if value is not None and (inner := self._linear(other, depth - 1)) is not None:
                return value * inner
        if self._is_early(x):
            return self._early_sum(x)
        for function in (add, subtract, negative):
            parts = [self._linear(part, depth - 1) for part in operands(x, function)]
            if parts and all(part is not None for part in parts):
                return function(*parts)
        return None

    def _early_sum(self, x: Variable) -> Variable:
        """That of deviations from a mean needs no pass of its own."""
        values, mean = operands(x, subtract) or (x, x)
        known, value = self._sums.get((self._op, values)), self._constant(mean)
        if known is None or value is None:
            return self._op(x)
        return known - value * converted(self._count, x.dtype)

    def _of_squares(self, squares: Variable) -> Variable | None:
        """A variance from two moments, if the values have been rounded to bfloat16.

        The difference cancels, but by less than the variance which that rounding has added.
        """
        [x], shifts = operands(squares, square), []
        while pair := operands(x, subtract) or operands(x, add):
            if (value := self._constant(pair[1])) is None:
                return None
            shifts.append(value if operands(x, add) else -value)
            x = pair[0]
        is_rounded = any(source.dtype.name == "bfloat16" for source in operands(x, Cast))
        if not shifts or not is_rounded or not self._is_early(x):
            return None
        shift, count = sum(shifts[1:], shifts[0]), converted(self._count, x.dtype)
        return maximum(self._op(square(x)) + shift * (2 * self._op(x) + count * shift), 0)
