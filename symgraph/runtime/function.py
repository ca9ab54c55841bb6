"""`compile`, and the functions that it returns."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from symgraph.compiler.function_graph import FunctionGraph, prepare
from symgraph.compiler.options import Options
from symgraph.graph import Input, Op, Variable, as_variable, leaves_of, nodes_in_order
from symgraph.graph.leaves import tensor
from symgraph.graph.types import known_sizes
from symgraph.graph.variable import METHODS
from symgraph.ops.c_op import COp
from symgraph.ops.collectives import Collective
from symgraph.ops.substitution import Pairs, as_mapping, value_for
from symgraph.ops.user_ops import unwrapped
from symgraph.runtime.caller import Caller
from symgraph.runtime.device import Device
from symgraph.runtime.executable import Executable, Statistics
from symgraph.runtime.first_call import report_tuning
from symgraph.runtime.profile import Profile
from symgraph.runtime.reference import Interpreter
from symgraph.runtime.signature import in_order
from symgraph.runtime.state import STATE


class Function:
    """A compiled graph. Call it with a value for each input, by position or by name.

    Pickling or deep-copying it takes its shared variables along.
    """

    # Each function has a `__call__` of its own, so that a call needs no Python frame.
    __slots__ = ("__call__", "__dict__", "__weakref__")
    __call__: Callable[..., Any]

    def __init__(
        self,
        inputs: Sequence[Variable],
        outputs: Any,
        updates: Mapping[Variable, Any],
        givens: Mapping[Variable, Any],
        device: Device,
        options: Options,
    ) -> None:
        self.inputs = tuple(inputs)
        self.device = device
        is_single = not isinstance(outputs, (list, tuple))
        self._definition = (self.inputs, outputs, updates, givens, device, options)
        self._options = options
        graph = prepare(inputs, [outputs] if is_single else outputs, updates, givens)
        self._engine = _engine_for(graph, options, device)
        self._graph = graph = graph.adopting(self._engine.adopted)
        self._caller = Caller(self.inputs, graph, self._engine, device, is_single)
        self.__call__ = self._engine.with_shortcut(
            self._caller.call, is_single, self._caller.permit
        )
        if self._engine.has_collectives:
            from symgraph.runtime.ranks.joint_call import JointCall  # Others do without it.

            self.__call__ = JointCall(self.__call__, graph, options, device)
        self.__wrapped__ = self._caller.call  # For `inspect.signature`.
        if device.is_gpu and not options.deterministic:
            report_tuning(self)

    def profile(self, /, *args: Any, **kwargs: Any) -> Profile:
        """Time a call with these arguments, and each of its steps.

        The steps run many times, and shared variables then get their old values back.
        """
        engine = self._engine
        if not isinstance(engine, Executable):
            raise ValueError("a function in reference mode has no steps to profile")
        if engine.has_collectives:
            raise ValueError("ranks cannot time their steps alone; profile it without mpirun")
        values = in_order(self.inputs, args, kwargs)
        with self._caller.in_progress(values) as arguments:
            return engine.profile(arguments)

    def export(self, folder: str | PathLike[str], *, name: str = "model") -> None:
        """Write a shared library, a header, the weights and a C program, which need no Python.

        The names in C start with `name`. An earlier export in the folder is replaced.
        """
        from symgraph.runtime.export.files import export  # Other uses do without it.

        if (mode := self._options.mode) != "fast" or not isinstance(self._engine, Executable):
            raise ValueError(
                f"a function in {mode} mode needs Python; to export it, use mode='fast'"
            )
        if self._engine.has_collectives or self._graph.has(Collective):
            raise ValueError(
                "a function with all_reduce, broadcast or data_parallel needs Python to reach the "
                "other ranks; export one that is compiled without them"
            )
        module, target = self._engine.module, self.device._target
        if module.folder.exists() and module.runtime.exists():
            export(Path(folder), name, self._graph, module, self._options, target)
        else:  # The cache has been cleared.
            Function(*self._definition).export(folder, name=name)

    @property
    def source(self) -> str:
        """The generated C++, followed on a GPU by the CUDA kernels. Empty in reference mode."""
        return self._engine.module.source if isinstance(self._engine, Executable) else ""

    @property
    def files(self) -> tuple[str, str]:
        """For use from C: the module's folder, and the runtime library that opens it."""
        if not isinstance(self._engine, Executable):
            raise ValueError("a function in reference mode has no native module")
        return str(self._engine.module.folder), str(self._engine.module.runtime)

    @property
    def statistics(self) -> Statistics:
        """Counts of calls, plans, captures, replays and launches, and the arena's size."""
        STATE.refuse_recursion(self._caller)
        return self._engine.statistics if isinstance(self._engine, Executable) else Statistics()

    def __reduce__(self) -> tuple[Any, ...]:
        return Function, self._definition

    def __repr__(self) -> str:
        return f"<Function({', '.join(str(v.name) for v in self.inputs)}) on {self.device}>"


def _engine_for(graph: FunctionGraph, options: Options, device: Device) -> Executable | Interpreter:
    # A function from the cache does without what is imported here.
    if os.environ.get("SYMGRAPH_DUMP") == "1":
        from symgraph.compiler.dump import dump_passes

        dump_passes(graph, options, device._target)
    if options.mode == "reference":
        return Interpreter(graph, options)
    if options.mode == "check":
        from symgraph.runtime.check import Checker

        return Checker(graph, options, device)
    return Executable(graph, options, device)


def compile(
    inputs: Sequence[Variable],
    outputs: Any,
    *,
    updates: Pairs | None = None,
    givens: Pairs | None = None,
    device: str | Device | None = None,
    mode: str = "fast",
    precision: str = "full",
    deterministic: bool = False,
    workspace_limit: int | None = None,
    kernels: str = "auto",
    disable: Sequence[str] = (),
) -> Function:
    """Build a function's native module, or load it from the cache.

    One output gives one value, and a list a list. `updates` gives shared variables new values,
    all computed from the old ones. `givens` replaces variables before anything else happens.
    `mode="reference"` runs on NumPy, on the host, and needs no compiler. `mode="check"` runs
    both ways, and raises for the first node that differs or turns NaN.
    """
    if not isinstance(inputs, (list, tuple)):
        raise TypeError("the inputs must be a list of variables, as in compile([x], y)")
    listed = outputs if isinstance(outputs, (list, tuple)) else [outputs]
    if any(output is None or isinstance(output, (list, tuple, Mapping)) for output in listed):
        raise TypeError("the outputs must be a variable or a flat list of them; use [] for none")
    options = Options(mode, precision, deterministic, workspace_limit, kernels, disable)
    if mode == "reference" and device is not None and str(device) not in ("cpu", "auto"):
        raise ValueError(f"mode='reference' runs on NumPy, so it cannot use device={str(device)!r}")
    # Arrays become constants here, so that later changes to them reach no saved or copied function.
    return Function(
        inputs,
        [*map(as_variable, outputs)] if listed is outputs else as_variable(outputs),
        {v: value_for(v, value) for v, value in as_mapping(updates, "updates").items()},
        {v: value_for(v, value) for v, value in as_mapping(givens, "givens").items()},
        Device("cpu" if mode == "reference" else device),
        options,
    )


def runs_on_numpy(outputs: Sequence[Variable]) -> bool:
    """False if an op has only section files."""
    ops = (unwrapped(node.op) for node in nodes_in_order(outputs))
    return not any(isinstance(op, COp) and type(op).reference is Op.reference for op in ops)


def evaluate(output: Variable, values: Mapping[Any, Any] | None = None, **options: Any) -> Any:
    """`output.eval(values)`: its value, for those of variables or of inputs by name.

    It runs in reference mode, unless `options` for `compile` are given or an op has no reference.
    """
    named = {leaf.name: leaf for leaf in leaves_of([output]) if isinstance(leaf, Input)}
    given: dict[Any, Any] = {
        named.get(key, key) if isinstance(key, str) else key: v for key, v in (values or {}).items()
    }
    stand_ins = {
        old: tensor(old.name, known_sizes(old.type.shape), old.dtype)
        for old in as_mapping(given, "the values")
        if not isinstance(old, Input)
    }
    if not options and runs_on_numpy([output]):
        options = {"mode": "reference"}
    inputs = [stand_ins.get(variable, variable) for variable in given]
    return compile(inputs, output, givens=stand_ins, **options)(*given.values())


METHODS.update(compile=compile, eval=evaluate)
