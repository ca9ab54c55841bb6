"""Moves all reasoning about sizes out of the graph, before any rule can remove a node.

Afterwards the checks stand in a list of their own, sizes that they make equal are one expression,
and no variable is needed merely for its shape.
"""

from dataclasses import replace

from symgraph.compiler.function_graph import FunctionGraph, SizeCheck
from symgraph.graph import Input, Node, Origin, Size, TensorType, Variable, dtypes, sizes
from symgraph.graph.origin import building
from symgraph.graph.sizes import Atom, Expr, Substitution, Symbol
from symgraph.ops.bounds import InRange
from symgraph.ops.cast import Cast
from symgraph.ops.loop import Scopes
from symgraph.ops.shape import Reshape, SpecifyShape
from symgraph.ops.sizes import ValueOf, size_variable


def bind_sizes(graph: FunctionGraph) -> FunctionGraph:
    declared = [argument.type.shape for argument in graph.arguments]
    given = sizes.symbols(*(size for shape in declared for size in shape))
    checks, named = _collect_checks(graph, given)
    positions: dict[Atom, int] = {
        ValueOf(argument): n for n, argument in enumerate(graph.arguments)
    }
    unify = _solve(checks, given, given | positions.keys())

    def resolve(size: Size) -> Size:
        return unify(named(size))

    current: dict[Variable, Variable] = {
        old: Input(TensorType(map(resolve, old.type.shape), old.dtype), old.name)
        for old in graph.arguments
    }
    scopes = Scopes()
    scalars: dict[Atom, int] = {}
    measured: dict[Atom, Variable] = {}
    for node in graph.nodes:
        inputs = [current.get(variable, variable) for variable in node.inputs]
        output = node.outputs[0]
        with building(node.origin, inputs):
            if output.type.value is not None:
                current[output] = size_variable(resolve(output.type.value))
                for atom in sorted(sizes.symbols(output.type.value), key=str):
                    if atom in positions:
                        scalars[atom] = positions[atom]
                    elif isinstance(atom, ValueOf) and atom not in measured:
                        source = current.get(atom.variable, atom.variable)
                        if scopes.open_steps(source):
                            raise NotImplementedError(
                                "in a loop or a branch, a size cannot depend on data; for a window "
                                "that moves, index with `start + arange(width)`; for a mask, use "
                                "`where`; for a number of steps, use `while_loop`"
                            )
                        measured[atom] = Cast(dtypes.INT64)(source)
            elif isinstance(node.op, SpecifyShape):
                shape = [size_variable(resolve(size)) for size in output.type.shape]
                current[output] = Reshape()(inputs[0], *shape)
            else:
                current.update(zip(node.outputs, node.with_inputs(inputs).outputs, strict=True))
    return replace(
        graph.with_roots([current.get(root, root) for root in graph.roots]),
        arguments=[current[argument] for argument in graph.arguments],
        declared=declared,
        checks=checks,
        operands={
            origin: [tuple(map(resolve, v.type.shape)) for v in node.user_operands()]
            for origin, node in _last_nodes_of_data_checks(graph).items()
        },
        scalars=scalars,
        measured=measured,
    )


def _last_nodes_of_data_checks(graph: FunctionGraph) -> dict[Origin, Node]:
    nodes = graph.nodes
    checking = {node.origin for node in nodes if isinstance(node.op, InRange)}
    return {node.origin: node for node in nodes if node.origin in checking}


def _collect_checks(
    graph: FunctionGraph, given: frozenset[Atom]
) -> tuple[list[SizeCheck], Substitution]:
    """Each distinct check, and the meaning of the names that only `specify_shape` introduces."""
    named = Substitution({})
    known = set(given)
    checks = {}
    for node in graph.nodes:
        for check in node.checks:
            name = check.left.atom if isinstance(check.left, Expr) else None
            if isinstance(node.op, SpecifyShape) and name is not None and name not in known:
                named.define(name, named(check.right))
                known.add(name)
            check = replace(check, left=named(check.left), right=named(check.right))
            key = check.left - check.right, check.is_equality
            if not check.holds() and key not in checks:
                shapes = tuple(tuple(map(named, v.type.shape)) for v in node.user_operands())
                checks[key] = SizeCheck(check, node.origin, shapes)
        for symbol in sizes.symbols(*(s for output in node.outputs for s in output.type.shape)):
            if isinstance(symbol, Symbol) and symbol not in known:
                problem = "its output has a size that does not follow from those of its inputs"
                raise ValueError(node.origin.describe([], problem))
    return list(checks.values()), named


def _solve(
    checks: list[SizeCheck], unknowns: frozenset[Atom], early: frozenset[Atom]
) -> Substitution:
    """Express `unknowns` through other sizes that are known `early`, where a check equates them."""
    solved: dict[Atom, Size] = {}
    for check in (found.check for found in checks if found.check.is_equality):
        left, right = map(Substitution(solved), (check.left, check.right))
        for side, other in ((right, left), (left, right)):
            symbol = side.atom if isinstance(side, Expr) else None
            if (
                symbol is not None
                and symbol in unknowns
                and sizes.symbols(other) <= early - {symbol}
            ):
                step = Substitution({symbol: other})
                solved = {**{atom: step(size) for atom, size in solved.items()}, symbol: other}
                break
    return Substitution(solved)
