"""A native module whose calls are checked, and the search for the node that is at fault."""

import threading
from bisect import bisect_left
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from symgraph.compiler.function_graph import FunctionGraph
from symgraph.compiler.options import Options
from symgraph.graph import Node, Origin, Variable
from symgraph.ops.collectives import Collective
from symgraph.ops.loop import Loop, Scopes
from symgraph.ops.user_ops import Collect, HeldSize, is_handle, runs_in_python
from symgraph.rewrites import Phase, Rule
from symgraph.runtime.check.exchanges import Exchanges
from symgraph.runtime.check.nans import source_of_nan
from symgraph.runtime.check.rounding import Difference, first_difference
from symgraph.runtime.check.watching import (
    Arrays,
    Given,
    Reference,
    SingleNodes,
    Visit,
    describe,
    has_reference,
    is_users_c_op,
    plainly,
)
from symgraph.runtime.device import Device
from symgraph.runtime.executable import Executable
from symgraph.runtime.gpu_arguments import host_array
from symgraph.runtime.ranks import world
from symgraph.runtime.signature import about_argument, check_shapes
from symgraph.runtime.state import STATE, Permit


class Checker(Executable):
    """It runs the very module of `mode="fast"`, and undoes the updates if a check fails."""

    def __init__(self, graph: FunctionGraph, options: Options, device: Device) -> None:
        options = options.changed(mode="fast")
        super().__init__(graph, options, device)
        self._written, self._options, self._turn = graph, options, threading.RLock()
        self._singles = SingleNodes(options, device)
        self._reference = self._reference_with(())
        self.calls_back |= self._reference.calls_back
        self.has_collectives |= self._reference.has_collectives

    def _reference_with(self, rules: Sequence[Rule]) -> Reference:
        """Users' rules that stabilize are meant to change values, so the reference has them."""
        stabilizing = [r for r in self._options.users_rules if r.phase is Phase.STABILIZE]
        options = self._options.changed(users_rules=(*stabilizing, *rules))
        return Reference(self._written, options, self._singles)

    def with_shortcut(
        self, call: Callable[..., Any], is_single: bool, permit: Permit | None
    ) -> Callable[..., Any]:
        return call

    def run(self, *values: Any) -> list[Any]:
        given = self._given(values)
        with self._turn:
            check = _Check(self, given)
            updated = list(self._reference.graph.updates)
            results = super().run(*values)
            try:
                if self.has_collectives:
                    world().reopen()
                self._device.synchronize()
                actual = [*map(np.asarray, [*results, *(v.storage for v in updated)])]
                check.require_equal(actual)
                if self.has_collectives:
                    world().agree()
            except BaseException:
                self._restore(given)
                raise
        return results

    def _given(self, values: Sequence[Any]) -> Given:
        given: dict[Variable, np.ndarray] = {}
        arguments = self._graph.arguments
        for position, (variable, value) in enumerate(zip(arguments, values, strict=True)):
            with about_argument(position, variable):
                given[variable] = np.array(host_array(value, variable.dtype))
        check_shapes(arguments, [array.shape for array in given.values()])
        given.update({variable: np.array(variable.storage) for variable in self._graph.state})
        return given

    def _restore(self, given: Given) -> None:
        for variable in self._graph.updates:
            STATE.replace(variable, given[variable].copy())


class _Check:
    """The reference's side of one call. Making it raises for a NaN, or a COp that differs."""

    def __init__(self, checker: Checker, given: Given) -> None:
        self._checker, self._given, self._options = checker, given, checker._options
        self._reference, self._visits = checker._reference, 0
        self._exchanges = Exchanges() if checker.has_collectives else None
        self._reference.exchange = self._exchanges or self._reference.exchange
        self._expected = self._run_checking_c_ops(self._reference)
        if problem := source_of_nan(self._expected, self._again(self._reference)):
            raise FloatingPointError(problem)

    def _run_checking_c_ops(self, reference: Reference) -> Arrays:
        nodes = {n for n in reference.graph.nodes if is_users_c_op(n.op) and has_reference(n.op)}
        return self._run_checking(reference, nodes)

    def _run_checking(self, reference: Reference, nodes: Collection[Node]) -> Arrays:
        """Each of these nodes also runs natively, on the inputs that the reference has for it."""

        def watch(visit: Visit) -> Arrays:
            self._visits += 1
            expected = plainly(visit)
            if visit.node in nodes:
                actual = self._checker._singles.run(visit.node, visit.inputs)
                if found := first_difference(
                    actual, expected, lambda noise: noise(visit), self._options.precision
                ):
                    output = f"in output {found.position} " if len(expected) > 1 else ""
                    raise found.error(visit.describe(output + found.problem))
            return expected

        return reference.watched(self._given, watch)

    def _again(self, reference: Reference) -> Callable[[Any], Arrays | None]:
        return lambda watcher: reference.disturbed(self._given, watcher, self._visits)

    def _difference(self, actual: Arrays) -> Difference | None:
        again = self._again(self._reference)
        compare = self._exchanges.first_difference if self._exchanges else first_difference
        return compare(actual, self._expected, again, self._options.precision)

    def require_equal(self, actual: Arrays) -> None:
        if not (found := self._difference(actual)):
            return
        self._checker._restore(self._given)
        self._blame_a_rule()
        self._blame_a_node()
        graph = self._reference.graph
        root = [*graph.results, *graph.updates.values()][found.position]
        problem = f"it {found.problem}; no node differs unless the function is compiled whole"
        raise found.error(root.origin.describe([], problem))

    def _blame_a_rule(self) -> None:
        """Finds the first use of a user's rule after which the reference itself differs."""
        rules = [r for r in self._options.users_rules if r.phase is not Phase.STABILIZE]
        if not rules or self._exchanges:  # One rank cannot run another graph's collectives.
            return
        self._run_checking_c_ops(self._checker._reference_with(rules))  # Rules may bring some in.
        uses: list[tuple[str, Origin]] = []

        def difference_after(count: float) -> Difference | None:
            def limited(rule: Rule) -> Rule:
                def apply(output: Variable, *inputs: Variable) -> Variable | None:
                    new = rule.apply(output, *inputs) if len(uses) < count else None
                    if new is not None:
                        uses.append((rule.name, output.origin))
                    return new

                return replace(rule, apply=apply)

            uses.clear()
            rewritten = self._checker._reference_with([*map(limited, rules)])
            return self._difference(rewritten.watched(self._given)[: len(self._expected)])

        if difference_after(np.inf):
            count = bisect_left(range(len(uses)), True, 1, key=lambda n: bool(difference_after(n)))
            if found := difference_after(count):
                name, origin = uses[-1]
                problem = f"with the rule {name!r} applied here, the function {found.problem}"
                raise found.error(origin.describe([], problem))

    def _blame_a_node(self) -> None:
        """Bisects the graph. Each of its beginnings is compiled whole, so fusion is kept."""
        graph, scopes = self._reference.graph, Scopes()
        joint = _needing_other_ranks(graph) if self._exchanges else set()
        if any(variable.node in joint for variable in graph.measured.values()):
            return
        nodes = [n for n in graph.nodes if not scopes.open_steps(n.outputs[0]) and n not in joint]

        def difference_up_to(last: int) -> Difference | None:
            later = set(graph.nodes).difference(nodes[: last + 1])
            needed = {*graph.roots, *(v for node in later for v in node.inputs)}
            ends = [v for node in nodes[: last + 1] for v in node.outputs if v in needed]
            return self._difference_in(
                [v for v in ends if v.type.value is None and not is_handle(v)]
            )

        first = bisect_left(range(len(nodes)), True, key=lambda n: bool(difference_up_to(n)))
        if first < len(nodes) and (found := difference_up_to(first)):
            node = nodes[first]
            if isinstance(node.op, Loop):
                self._run_checking(self._reference, {*filter(_runs_alone, scopes.within(node))})
            raise found.error(describe(node, [], found.problem))

    def _difference_in(self, variables: Sequence[Variable]) -> Difference | None:
        whole, options = self._reference, self._options.changed(users_rules=())
        part = replace(whole.graph, results=variables, updates={}, resized=(), adopted=())
        reference = Reference(part, options, self._checker._singles)
        reference.given_as = whole.given_as
        module = Executable(part, options, self._checker._device)
        module.bind()
        actual = [*map(np.asarray, module.run(*(self._given[v] for v in whole.given_as)))]
        expected = reference.watched(self._given)
        return first_difference(actual, expected, self._again(reference), options.precision)


def _needing_other_ranks(graph: FunctionGraph) -> set[Node]:
    found: set[Node] = set()
    for node in graph.nodes:
        if isinstance(node.op, Collective) or any(v.node in found for v in node.inputs):
            found.add(node)
    return found


def _runs_alone(node: Node) -> bool:
    needs_others = isinstance(node.op, (Loop, HeldSize, Collect)) or runs_in_python(node.op)
    return bool(node.arrays) and not needs_others and node.outputs[0].type.value is None
