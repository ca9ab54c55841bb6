"""Reference mode: the stabilized graph, run node by node on NumPy."""

import threading
from collections import ChainMap, Counter, defaultdict
from collections.abc import Callable, MutableMapping, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from symgraph.compiler import launcher
from symgraph.compiler.function_graph import FunctionGraph, SizeCheck
from symgraph.compiler.options import Options
from symgraph.graph import Constant, Node, Shape, Size, Variable, leaves_of, sizes
from symgraph.graph.origin import building
from symgraph.graph.sizes import Expr, Substitution
from symgraph.ops.collectives import Collective
from symgraph.ops.loop import Carry, Loop, LoopParts, Scopes
from symgraph.ops.sizes import SizeValue
from symgraph.ops.user_ops import is_handle, runs_in_python
from symgraph.runtime.gpu_arguments import host_array
from symgraph.runtime.python_ops import PythonOp
from symgraph.runtime.ranks import world
from symgraph.runtime.signature import about_argument, check_shapes
from symgraph.runtime.state import STATE, Permit

Values = MutableMapping[Variable, np.ndarray]


class Interpreter:
    """Stands in for an `Executable`."""

    def __init__(self, graph: FunctionGraph, options: Options) -> None:
        from symgraph.compiler.passes import stabilized  # A function from the cache needs no pass.

        self._lock = threading.Lock()
        self._graph = stabilized(graph, options)
        self.adopted = self._graph.adopted
        self._arguments = graph.adopting(self.adopted).arguments
        scopes, nodes = Scopes(), self._graph.nodes
        self._nodes = [node for node in nodes if not scopes.open_steps(node.outputs[0])]
        self._bodies = {node: scopes.body(node) for node in nodes if isinstance(node.op, Loop)}
        self._operands = {
            node: scopes.outer_operands(node) if node in self._bodies else node.inputs
            for node in self._nodes
        }
        self._constants: dict[Variable, np.ndarray] = {
            v: v.value for v in leaves_of(self._graph.roots) if isinstance(v, Constant)
        }
        self._python_ops = {node: PythonOp.of(node) for node in nodes if runs_in_python(node.op)}
        self.calls_back = bool(self._python_ops)
        self.has_collectives = launcher.is_launched() and any(
            isinstance(node.op, Collective) for node in nodes
        )
        self.exchange: Callable[[Node, np.ndarray], np.ndarray] = (
            world().exchange if self.has_collectives else lambda node, x: x
        )
        self._uses = Counter(
            [*self._graph.roots, *(v for used in self._operands.values() for v in used)]
        )

    def bind(self) -> None:
        """It looks up the storage of shared variables in each call."""

    def with_shortcut(
        self, call: Callable[..., Any], is_single: bool, permit: Permit | None
    ) -> Callable[..., Any]:
        return call

    def run(self, *given: Any) -> list[np.ndarray]:
        graph = self._graph
        arrays = []
        for position, (variable, value) in enumerate(zip(self._arguments, given, strict=True)):
            with about_argument(position, variable):
                arrays.append(host_array(value, variable.dtype))
        check_shapes(self._arguments, [array.shape for array in arrays])

        values = self.computed(arrays, [np.asarray(variable.storage) for variable in graph.state])

        # Copies, since a value may be a view of an argument or of what is about to be updated.
        results = [np.array(values[result], order="C") for result in graph.results]
        updates = {
            shared: np.array(values[new], order="C") for shared, new in graph.updates.items()
        }
        if self.has_collectives:
            world().agree()
        for shared, storage in updates.items():
            STATE.replace(shared, storage)
        return results

    def computed(self, arguments: Sequence[np.ndarray], state: Sequence[np.ndarray]) -> Values:
        """The values of the graph's roots. It changes nothing."""
        graph = self._graph
        given = zip([*graph.arguments, *graph.state], [*arguments, *state], strict=True)
        values = self._constants | dict(given)
        with self._lock:
            self._evaluate(values, _Sizes(graph, arguments))
        return values

    def _evaluate(self, values: dict[Variable, np.ndarray], known: "_Sizes") -> None:
        measured = defaultdict(list)  # Sizes that are computed alike share a variable.
        for atom, variable in self._graph.measured.items():
            measured[variable].append(atom)
        uses = self._uses.copy()
        for variable in measured.keys() & values.keys():
            known.define(measured[variable], int(values[variable]))
        for node in self._nodes:
            for output, value in zip(node.outputs, self._run(node, values, known), strict=True):
                values[output] = value
                if output in measured:
                    known.define(measured[output], int(value))
            for variable in self._operands[node]:
                uses[variable] -= 1
                if not uses[variable]:
                    del values[variable]

    def _run(self, node: Node, values: Values, known: "_Sizes") -> list[np.ndarray]:
        if node in self._python_ops:
            inputs = [np.array(values[variable], order="C") for variable in node.inputs]
            shapes = [tuple(map(known.of, output.type.shape)) for output in node.outputs]
            return [*map(np.array, self._python_ops[node].run(inputs, shapes, node.origin))]
        if isinstance(node.op, Collective):
            return [self.exchange(node, values[node.inputs[0]])]
        if node not in self._bodies:
            return _apply(node, values, known, self._graph.operands.get(node.origin))
        loop, inner = LoopParts.of(node), ChainMap({}, values)
        carries = [values[start] for start in loop.starts]
        ys = [
            np.zeros([known.whole(size) for size in y.type.shape], y.dtype)
            for y in node.outputs[len(carries) :]
        ]
        positions = range(int(values[loop.length if loop.limit is None else loop.limit]))
        for position in reversed(positions) if loop.reverse else positions:
            if loop.stops and not carries[0]:
                break
            inner.update(
                zip([loop.step, *loop.carries], [np.array(position), *carries], strict=True)
            )
            for member in self._bodies[node]:
                if not isinstance(member.op, Carry):
                    inner.update(zip(member.outputs, self._run(member, inner, known), strict=True))
            carries = [inner[new] for new in loop.nexts]
            for stacked, y in zip(ys, loop.ys, strict=True):
                stacked[position] = inner[y]
        return [*carries, *ys]


class _Sizes:
    """The values of the sizes in one call. Each check is made as soon as it can be."""

    def __init__(self, graph: FunctionGraph, arrays: Sequence[np.ndarray]) -> None:
        self._values: dict[Any, int] = {atom: int(arrays[n]) for atom, n in graph.scalars.items()}
        for declared, array in zip(graph.declared, arrays, strict=True):
            pairs = zip(declared, array.shape, strict=True)
            self._values.update(
                {size.atom: value for size, value in pairs if isinstance(size, Expr)}
            )
        self._waiting = list(graph.checks)
        self._check()

    def define(self, atoms: Sequence[sizes.Atom], value: int) -> None:
        self._values.update(dict.fromkeys(atoms, value))
        self._check()

    def whole(self, size: Size) -> int:
        value = self.of(size)
        assert isinstance(value, int)
        return value

    def _check(self) -> None:
        self.of = Substitution(self._values)
        self._waiting = [found for found in self._waiting if not self._passes(found)]

    def _passes(self, found: SizeCheck) -> bool:
        check, shapes = found.check, [tuple(map(self.of, shape)) for shape in found.shapes]
        left, right = self.of(check.left), self.of(check.right)
        if not isinstance(left, int) or not isinstance(right, int):
            return False
        if left != right if check.is_equality else left < right:
            raise check.error(found.origin.describe(shapes, check.message))
        return True


def _apply(
    node: Node, values: Values, known: _Sizes, operands: list[Shape] | None
) -> list[np.ndarray]:
    if isinstance(node.op, SizeValue):
        return [np.array(known.of(node.op.size), node.outputs[0].dtype)]
    inputs = [values[variable] for variable in node.inputs]
    shown = [SimpleNamespace(shape=tuple(map(known.of, shape))) for shape in operands or ()]
    with building(node.origin, shown or inputs), np.errstate(all="ignore"):
        computed = node.op.reference(*inputs)
        results = computed if len(node.outputs) > 1 else [computed]
        arrays = [np.asarray(r, v.dtype) for r, v in zip(results, node.outputs, strict=True)]
        for array, output in zip(arrays, node.outputs, strict=True):
            shape = tuple(map(known.of, output.type.shape))
            if array.shape != shape and not is_handle(output):
                raise ValueError(f"its `reference` gave shape {array.shape}, but `infer` {shape}")
    return arrays
