from collections.abc import Callable, Iterator
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch
from torch.nn import functional
from workloads import MOMENTUM, RATE, Workload

from peers import Step

torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = True
torch.backends.cudnn.benchmark = True


def _library(is_captured: bool) -> SimpleNamespace:
    prepared: list[torch.Tensor] = []

    @torch.compiler.disable
    def ctc(logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        # It reaches cuDNN only with flat int32 labels: on the host, or under capture on the device.
        if not prepared:
            lengths = (torch.full((len(labels),), n) for n in (len(logits), labels.shape[1]))
            place = labels.device if is_captured else "cpu"
            prepared.extend(x.to(place, torch.int32) for x in (labels.flatten(), *lengths))
        log_p = logits.log_softmax(2)
        if is_captured:
            return torch.ops.aten._cudnn_ctc_loss.Tensor(log_p, *prepared, 0, True, False)[0]
        return functional.ctc_loss(log_p, *prepared, reduction="none")

    return SimpleNamespace(
        **{
            n: getattr(torch, n) for n in ("exp", "log", "prelu", "relu", "sigmoid", "sqrt", "tanh")
        },
        conv=lambda x, w, b, padding=0, groups=1: functional.conv2d(x, w, b, 1, padding, 1, groups),
        cross_entropy=functional.cross_entropy,
        ctc=ctc,
        max_pool=functional.max_pool2d,
        pick=lambda x, labels: x.gather(1, labels[:, None])[:, 0],
        reflect=lambda x: functional.pad(x, (1, 1, 1, 1), "reflect"),
        transpose=torch.permute,
    )


def _build(
    workload: Workload, device: str, is_compiled: bool, is_captured: bool
) -> Callable[[], Any]:
    params = [torch.tensor(p, device=device, requires_grad=True) for p in workload.params]
    inputs = [torch.tensor(x, device=device) for x in workload.inputs]
    seed = None if workload.seed is None else torch.tensor(workload.seed, device=device)
    function = partial(workload.function, _library(is_captured))
    function = torch.compile(function, dynamic=False) if is_compiled else function
    optimizer: Any = None
    if workload.optimizer == "sgd":
        optimizer = torch.optim.SGD(params, RATE, MOMENTUM, fused=True)
    elif workload.optimizer:
        optimizer = torch.optim.Adam(params, RATE, fused=True, capturable=is_captured)

    def step() -> list[torch.Tensor]:
        y = function(*params, *inputs)
        if optimizer is None:
            return [y.detach(), *torch.autograd.grad(y, params, seed)] if params else [y]
        optimizer.zero_grad()
        y.backward()
        optimizer.step()
        return [y.detach()]

    if not is_captured:
        return step
    side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):
            step()
    with torch.cuda.graph(graph, stream=side):
        results = step()
    with torch.no_grad():  # Undo the warm-up.
        for param, start in zip(params, workload.params, strict=True):
            param.copy_(torch.from_numpy(start))
            for value in optimizer.state[param].values() if optimizer else ():
                value.zero_()

    def replay(keeps_alive: Any = step) -> list[torch.Tensor]:
        graph.replay()
        return results

    return replay


def steps(workload: Workload, device: str) -> Iterator[Step]:
    torch.compiler.reset()
    ways = {"eager": (False, False), "compiled": (True, False)}
    if device == "cuda":
        ways["captured"] = (True, True)
    wait = torch.cuda.synchronize if device == "cuda" else lambda: None
    for name, way in ways.items():
        step = _build(workload, device, *way)
        yield Step(f"torch {name}", step, lambda _: wait(), lambda x: x.cpu().numpy())
