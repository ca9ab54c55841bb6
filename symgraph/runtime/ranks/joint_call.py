"""The call of a function with collectives, which succeeds on all ranks or on none."""

from collections.abc import Callable, Iterator
from dataclasses import asdict
from typing import Any

from symgraph.compiler.fingerprint import digest, own_sources, structure
from symgraph.compiler.function_graph import FunctionGraph
from symgraph.compiler.options import Options
from symgraph.graph import Constant, Node, Variable
from symgraph.graph.origin import current_origin
from symgraph.ops.collectives import require_roots_below
from symgraph.runtime.device import Device
from symgraph.runtime.ranks import nccl, reports
from symgraph.runtime.ranks import world as ranks_world
from symgraph.runtime.ranks.mpi import AGREED, DISAGREED, UNDECIDED
from symgraph.runtime.ranks.reports import Report


class JointCall:
    """`call` holds the meetings. If it fails, this tells the others, or finds out why."""

    def __init__(
        self, call: Callable[..., Any], graph: FunctionGraph, options: Options, device: Device
    ) -> None:
        self._call, self._world = call, ranks_world()
        require_roots_below(self._world.size, graph.nodes)
        self._gpu = device if device.is_gpu else None
        if self._gpu:
            nccl.library()
        self._outline = list(_outline(graph, options, device))
        function = int(digest(key for key, _ in self._outline)[:15], 16)
        self._report = Report(function=function, place=current_origin("compile").place)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        world = ranks_world()  # It refuses a forked process.
        link = world.link
        with world.turn:
            outer = link.function  # An op in Python may be making this call.
            try:
                link.function = self._report.function
                if self._gpu and self._gpu is not world.gpu:
                    nccl.start(world, self._gpu)
                return self._call(*args, **kwargs)
            except BaseException as error:
                if link.outcome == DISAGREED:
                    raise self._explained(agenda=str(error)) from None
                if link.outcome != AGREED:
                    world.break_up()
                    world.ranks.allgather(self._report.with_failure(error))
                raise
            finally:
                link.function, link.outcome = outer, UNDECIDED

    def _explained(self, agenda: str) -> Exception:
        ranks = self._world.ranks
        heard = ranks.allgather(self._report._replace(text=agenda))
        if error := reports.failure_of_another(heard):
            return error
        if (odd := reports.odd_function(heard)) is not None:
            outlines = ranks.allgather(self._outline if ranks.rank in (0, odd) else ())
            return reports.different_functions(heard, odd, outlines)
        return reports.different_agendas(heard)


def _outline(graph: FunctionGraph, options: Options, device: Device) -> Iterator[tuple[str, str]]:
    """All that must be equal on the ranks. Each part comes as a digest and in words."""
    settings = asdict(options) | {"device": device._target.device}
    del settings["workspace_limit"]
    for name, value in settings.items():
        yield (text := f"{name}={value!r}"), text
    yield own_sources(), f"symgraph's sources with the digest {own_sources()[:8]}"

    parts = structure(graph)
    for role, variables in (("argument", graph.arguments), ("shared variable", graph.state)):
        for part, variable in zip(next(parts), variables, strict=True):
            yield digest([part]), f"the {role} {variable!r}"
    for node, part in zip(graph.nodes, parts, strict=False):
        yield digest([node.op.label, part]), _described(node)
    yield digest(parts), "its list of outputs and updates"


def _described(node: Node) -> str:
    def operand(x: Variable) -> str:
        return str(x.value) if isinstance(x, Constant) and not x.ndim else str(x.type)

    return f"`{node.op.label}` of {' and '.join(map(operand, node.inputs))} ({node.origin.place})"
