from collections.abc import Callable, Iterator, Sequence
from functools import partial
from types import SimpleNamespace
from typing import Any

import pytensor
import pytensor.tensor as pt
from pytensor.tensor.special import log_softmax
from workloads import MOMENTUM, Workload

from peers import Runner


def _pick(x: Any, labels: Any) -> Any:
    return x[pt.arange(x.shape[0]), labels]


def _layer_norm(x: Any, scale: Any, bias: Any) -> Any:
    spread = pt.sqrt(x.var(1, keepdims=True) + 1e-5)
    return (x - x.mean(1, keepdims=True)) / spread * scale + bias


def _scan(cell: Callable[..., Any], start: Any, xs: Any) -> Any:
    """For a cell whose output is its first carry."""
    is_tuple = isinstance(start, tuple)

    def step(x: Any, *carries: Any) -> Any:
        return cell(carries if is_tuple else carries[0], x)[0]

    stacks = pytensor.scan(step, [xs], list(start) if is_tuple else [start], return_updates=False)
    return None, stacks[0] if is_tuple else stacks


def _split(x: Any, count: int, axis: int) -> Any:
    return pt.split(x, [x.shape[axis] // count] * count, axis=axis)


_CORE = "exp", "log", "sigmoid", "softplus", "sqrt", "tanh", "zeros"
LIB = SimpleNamespace(
    **{name: getattr(pt, name) for name in _CORE},
    amax=pt.max,
    cross_entropy=lambda x, labels: -_pick(log_softmax(x, axis=1), labels).mean(),
    layer_norm=_layer_norm,
    pick=_pick,
    relu=lambda x: pt.maximum(x, 0),
    scan=_scan,
    split=_split,
    stop_gradient=pytensor.gradient.disconnected_grad,
)


class PyTensorRunner(Runner):
    """On its default back end, Numba, and without checking the arguments."""

    column = "pytensor"

    def __init__(self, workload: Workload) -> None:
        self.workload = workload
        self.arguments: list[Any] = []
        self.inputs: list[Any] = []

    def _input(self, array: Any) -> Any:
        self.arguments.append(array)
        self.inputs.append(pt.tensor(dtype=array.dtype.name, shape=array.shape))
        return self.inputs[-1]

    def compile(self) -> None:
        workload = self.workload
        dtype = (workload.params or workload.inputs)[0].dtype.name
        with pytensor.config.change_flags(floatX=dtype):
            make = pytensor.shared if workload.optimizer else self._input
            self.params = list(map(make, workload.params))
            y = workload.function(LIB, *self.params, *map(self._input, workload.inputs))

            outputs, updates = y, {}
            if workload.optimizer:
                for param, gradient in zip(self.params, pt.grad(y, self.params), strict=True):
                    velocity = pytensor.shared(param.get_value() * 0)
                    updates[velocity] = MOMENTUM * velocity + gradient
                    updates[param] = param - workload.rate * updates[velocity]
            elif self.params:
                seed = pt.ones_like(y) if workload.seed is None else self._input(workload.seed)
                outputs = [y, *pt.grad(None, self.params, known_grads={y: seed})]
            self.function = pytensor.function(
                self.inputs, outputs, updates=updates, trust_input=True
            )
        # Numba compiles in the first call.
        before = {variable: variable.get_value() for variable in updates}
        self.function(*self.arguments)
        for variable, value in before.items():
            variable.set_value(value)

    def start(self) -> Callable[[], Any]:
        return partial(self.function, *self.arguments)

    def wait(self, results: Any) -> None:
        pass

    def trained(self) -> Sequence[Any]:
        return [param.get_value() for param in self.params]


def runners(workload: Workload, device: str) -> Iterator[Runner]:
    if not workload.has_layers:  # It has no convolution, pooling or CTC.
        yield PyTensorRunner(workload)
