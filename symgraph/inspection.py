"""Looking inside graphs and functions."""

from collections.abc import Iterator, Sequence
from typing import Any

from symgraph.compiler.function_graph import FunctionGraph
from symgraph.compiler.passes import optimized, scheduled, stabilized
from symgraph.compiler.program import OpCall, Repeat, Step
from symgraph.graph import as_variable
from symgraph.graph.printing import Listing
from symgraph.graph.sizes import show_shape
from symgraph.loops.kernel import Bundle
from symgraph.ops.loop import ENDLESS
from symgraph.runtime.function import Function


def pprint(graph: Any) -> str:
    """A variable or a list of them as text, with a line for each node.

    For a `Function` it is the graph after rewriting, followed by the steps that a call runs.
    """
    if isinstance(graph, Function):
        return "\n".join(_function_lines(graph))
    roots = [as_variable(root) for root in (graph if isinstance(graph, (list, tuple)) else [graph])]
    return "\n".join(_graph_lines(FunctionGraph((), roots, (), {})))


def _graph_lines(graph: FunctionGraph) -> list[str]:
    listing = Listing()
    listing.add_graph(graph.roots)
    returned = len(graph.results) - len(graph.resized)
    updates = {**graph.updates, **dict(zip(graph.resized, graph.results[returned:], strict=True))}
    ending = [f"{listing.name(shared)} <- {listing.name(new)}" for shared, new in updates.items()]
    ending.append(f"return {', '.join(map(listing.name, graph.results[:returned]))}".strip())
    return listing.lines + ending


def _function_lines(function: Function) -> list[str]:
    graph, options = function._graph, function._options
    if options.mode == "reference":
        return _graph_lines(stabilized(graph, options))
    steps = scheduled(graph, options, function.device._target).steps
    return [*_graph_lines(optimized(graph, options)), "", *_step_lines(steps)]


def _step_lines(steps: Sequence[Step]) -> Iterator[str]:
    for number, step in enumerate(steps, start=1):
        yield f"step {number}: {_describe(step)}"
        if isinstance(step, Repeat):
            yield from (f"  {line}" for line in _step_lines(step.body))


def _describe(step: Step) -> str:
    if isinstance(step, OpCall):
        return f"call {step.node.op.label}"
    if isinstance(step, Repeat):
        bound = "at most " if step.limit or step.stops else ""
        return "loop" if step.length == ENDLESS else f"loop of {bound}{step.length} steps"
    if isinstance(step, Bundle):
        return f"one launch for {'; '.join(map(_describe, step.kernels))}"
    kind = "column" if step.is_column else "row" if step.reduced else "map"
    kind = "product" if step.products else kind
    kind = "scatter" if step.colliding else kind if step.parts is None else f"split {kind}"
    traffic = f"reads {len(step.reads)}, writes {len(step.writes)}"
    return f"{kind} kernel over {show_shape(step.axes.values())}, {traffic}"
