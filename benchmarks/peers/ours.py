from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import numpy as np
from workloads import MOMENTUM, RATE, Workload

import symgraph as sg
from peers import Step


def _ctc(logits: Any, labels: Any) -> Any:
    frames, batch, _ = logits.shape
    return sg.nn.ctc_loss(logits, labels, np.full(batch, frames), np.full(batch, labels.shape[1]))


LIB = SimpleNamespace(
    **{name: getattr(sg, name) for name in ("exp", "log", "sqrt", "tanh", "transpose")},
    **{n: getattr(sg.nn, n) for n in ("cross_entropy", "max_pool", "prelu", "relu", "sigmoid")},
    conv=lambda x, w, b, padding=0, groups=1: sg.nn.conv(x, w, b, padding=padding, groups=groups),
    ctc=_ctc,
    pick=lambda x, labels: x[sg.arange(x.shape[0]), labels],
    reflect=lambda x: sg.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)], "reflect"),
)


def steps(workload: Workload, device: str) -> Iterator[Step]:
    passed = [] if workload.optimizer else workload.params
    arrays = [*passed, *workload.inputs, *([] if workload.seed is None else [workload.seed])]
    inputs = [sg.tensor(None, array.shape, array.dtype) for array in arrays]
    params = inputs[: len(passed)] or [sg.shared(param) for param in workload.params]
    y = workload.function(LIB, *params, *inputs[len(passed) :][: len(workload.inputs)])

    outputs, updates = [y], None
    if workload.optimizer == "sgd":
        updates = sg.optim.sgd(y, params, RATE, MOMENTUM)
    elif workload.optimizer:
        updates = sg.optim.adam(y, params, RATE)
    elif params:
        outputs += sg.vjp(y, params, 1.0 if workload.seed is None else inputs[-1])

    f = sg.compile(inputs, outputs, updates=updates, device=device, precision="tf32")
    resident = [f.device.send(array) for array in arrays]
    yield Step("symgraph", lambda: f(*resident), lambda _: f.device.synchronize())
