from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import cycle
from types import SimpleNamespace
from typing import Any

from workloads import MOMENTUM, Workload

import symgraph as sg
from peers import OURS, Runner


def _ctc(logits: Any, labels: Any) -> Any:
    frames, batch, _ = logits.shape
    lengths = (sg.full((batch,), length, "int32") for length in (frames, labels.shape[1]))
    return sg.nn.ctc_loss(logits, labels, *lengths)


def _conv(x: Any, w: Any, b: Any, padding: Any = 0, groups: int = 1, stride: int = 1) -> Any:
    return sg.nn.conv(x, w, b, stride=stride, padding=padding, groups=groups)


def _batch_norm(updates: dict[Any, Any], x: Any, scale: Any, bias: Any, mean: Any, var: Any) -> Any:
    y, updates[mean], updates[var] = sg.nn.batch_norm(x, scale, bias, mean, var, training=True)
    return y


_CORE = "amax", "exp", "log", "scan", "split", "sqrt", "stop_gradient", "tanh", "transpose", "zeros"
_NN = "cross_entropy", "embedding", "gelu", "layer_norm", "max_pool", "prelu", "relu", "sigmoid"
LIB = SimpleNamespace(
    **{name: getattr(sg, name) for name in _CORE},
    **{name: getattr(sg.nn, name) for name in _NN},
    causal_attention=lambda q, k, v: sg.nn.attention(q, k, v, causal=True),
    conv=_conv,
    ctc=_ctc,
    dense=lambda x, w, b: x @ w + b,
    pick=lambda x, labels: x[sg.arange(x.shape[0]), labels],
    reflect=lambda x: sg.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)], "reflect"),
    softplus=sg.nn.softplus,
)


class SymgraphRunner(Runner):
    column = OURS

    def __init__(self, workload: Workload, device: str) -> None:
        self.workload, self.device = workload, device
        self.arguments: list[Any] = []

    def _input(self, array: Any) -> sg.Variable:
        self.arguments.append(array)
        shape = ["open" if size == self.workload.open_size else size for size in array.shape]
        self.inputs.append(sg.tensor(None, shape, array.dtype))
        return self.inputs[-1]

    def compile(self) -> None:
        workload = self.workload
        self.inputs: list[sg.Variable] = []
        self.params = list(map(sg.shared if workload.optimizer else self._input, workload.params))
        self.statistics = list(map(sg.shared, workload.statistics))
        updates: dict[Any, Any] = {}
        lib = SimpleNamespace(**vars(LIB), batch_norm=partial(_batch_norm, updates))
        inputs = map(self._input, workload.inputs)
        outputs = y = workload.function(lib, *self.params, *self.statistics, *inputs)
        if workload.optimizer == "sgd":
            updates |= sg.optim.sgd(y, self.params, workload.rate, MOMENTUM)
        elif workload.optimizer:
            updates |= sg.optim.adam(y, self.params, workload.rate, eps=workload.epsilon)
        elif self.params:
            seed = 1.0 if workload.seed is None else self._input(workload.seed)
            outputs = [y, *sg.vjp(y, self.params, seed)]
        self.function = sg.compile(
            self.inputs, outputs, updates=updates, device=self.device, precision=workload.precision
        )

    def start(self) -> Callable[[], Any]:
        if self.workload.batches:
            batches = cycle(self.workload.batches)
            return lambda: self.function(*next(batches))
        self.arguments = [self.function.device.send(array) for array in self.arguments]
        if self.workload.lessons:
            return lambda: self.function(*self.arguments)
        return partial(self.function, *self.arguments)

    def feed(self, inputs: Sequence[Any]) -> None:
        self.arguments.clear()
        self.arguments += map(self.function.device.send, inputs)

    def wait(self, results: Any) -> None:
        self.function.device.synchronize()

    def trained(self) -> Sequence[Any]:
        return [param.get_value() for param in self.params + self.statistics]

    def peak_bytes(self) -> int:
        return self.function.statistics.peak_device_bytes

    def later_peaks(self) -> dict[str, int]:
        return {"later steps": self.function.statistics.device_bytes}  # Idle blocks stay with it.

    def profile(self) -> str:
        return str(self.function.profile(*self.arguments))


def runners(workload: Workload, device: str) -> Iterator[Runner]:
    yield SymgraphRunner(workload, device)
