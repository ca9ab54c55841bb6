import gc
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import chain, cycle, product
from types import SimpleNamespace
from typing import Any

os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "4")  # For each of our many workers

import numpy as np
import torch
from torch.nn import functional
from torch.optim.adam import adam
from torch.optim.sgd import sgd
from workloads import MOMENTUM, Workload

from peers import REFERENCE, Runner, sample

torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = True
torch.autograd.set_multithreading_enabled(False)  # Saves two changes of thread a step.
torch._dynamo.config.recompile_limit = 64  # Variants share code. Past the limit it runs eagerly.


@cache
def _lengths(batch: int, length: int) -> torch.Tensor:
    return torch.full((batch,), length, dtype=torch.int32, device="cuda")


@torch.compiler.disable
def _ctc(log_p: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    """cuDNN's CTC, which takes flat int32 labels: on the host, or for capture on the device."""
    (batch, length), frames, flat = labels.shape, len(log_p), labels.flatten()
    if labels.is_cuda:
        lengths = _lengths(batch, frames), _lengths(batch, length)
        return torch.ops.aten._cudnn_ctc_loss.Tensor(log_p, flat, *lengths, 0, True, False)[0]
    # Lengths in tensors, even on the host, cost 250 us more than in lists.
    return functional.ctc_loss(log_p, flat, [frames] * batch, [length] * batch, reduction="none")


def _sgd(params: Any, gradients: Any, state: Any, **how: Any) -> None:
    plain = {"weight_decay": 0, "dampening": 0, "nesterov": False, "maximize": False}
    sgd(params, gradients, *state, momentum=MOMENTUM, **plain, **how)


def _adam(params: Any, gradients: Any, state: Any, **how: Any) -> None:
    means, powers, counts = state
    plain = {"weight_decay": 0, "amsgrad": False, "maximize": False, "capturable": True}
    adam(params, gradients, means, powers, [], counts, beta1=0.9, beta2=0.999, **plain, **how)


def _conv(x: Any, w: Any, b: Any, padding: Any = 0, groups: int = 1, stride: int = 1) -> Any:
    return functional.conv2d(x, w, b, stride, padding, 1, groups)


_CORE = "amax", "exp", "log", "prelu", "relu", "sigmoid", "sqrt", "tanh"
LIB = SimpleNamespace(
    **{name: getattr(torch, name) for name in _CORE},
    batch_norm=lambda x, w, b, mean, var: functional.batch_norm(x, mean, var, w, b, training=True),
    causal_attention=lambda *qkv: functional.scaled_dot_product_attention(*qkv, is_causal=True),
    conv=_conv,
    cross_entropy=functional.cross_entropy,
    ctc=lambda logits, labels: _ctc(logits.log_softmax(2), labels),
    dense=lambda x, w, b: functional.linear(x, w.T, b),
    embedding=functional.embedding,
    gelu=functional.gelu,
    layer_norm=lambda x, scale, bias: functional.layer_norm(x, scale.shape, scale, bias),
    max_pool=functional.max_pool2d,
    pick=lambda x, labels: x.gather(1, labels[:, None])[:, 0],
    reflect=lambda x: functional.pad(x, (1, 1, 1, 1), "reflect"),
    softplus=functional.softplus,
    split=torch.chunk,
    stop_gradient=torch.detach,
    transpose=torch.permute,
)


@dataclass
class TorchRunner(Runner):
    workload: Workload
    device: str
    is_compiled: bool
    is_captured: bool
    is_channels_last: bool

    def __post_init__(self) -> None:
        mode = "compiled" if self.is_compiled else "eager"
        self.column = "torch captured" if self.is_captured else f"torch {mode}"
        self.variant = " ".join([mode] * self.is_captured + ["NHWC"] * self.is_channels_last)

    def _send(self, array: Any) -> torch.Tensor:
        x = torch.as_tensor(array)
        if x.dtype == torch.int32 and not self.is_captured:  # CTC's labels
            return x
        return x.to(self.device, non_blocking=True)

    def _param(self, array: np.ndarray) -> torch.Tensor:
        x = torch.tensor(array, device=self.device)
        if self.is_channels_last and x.ndim == 4:
            x = x.to(memory_format=torch.channels_last)
        return x.requires_grad_()

    def _update(self) -> Callable[[Any, Any, Any], None]:
        """The optimizer: PyTorch's fused kernel, or for a small network a compiled one."""
        update, how = _sgd, {"lr": self.workload.rate}
        if self.workload.optimizer == "adam":
            update, how["eps"] = _adam, self.workload.epsilon
        if self.is_compiled and not self.workload.lessons:
            return partial(torch.compile(update, dynamic=False), foreach=True, **how)
        return partial(update, fused=True, **how)

    def _forward(self, params: list[torch.Tensor]) -> Callable[..., Any]:
        function = self.workload.function
        if self.is_compiled:  # A large network that it cannot trace would quietly run in pieces.
            function = torch.compile(function, dynamic=False, fullgraph=bool(self.workload.lessons))
        self.statistics = [torch.tensor(x, device=self.device) for x in self.workload.statistics]
        return partial(function, LIB, *params, *self.statistics)

    def _step(self) -> Callable[..., Any]:
        """A step from fresh parameters, as a function of the inputs."""
        workload = self.workload
        params = [self._param(param) for param in workload.params]
        forward = self._forward(params)
        seed = None if workload.seed is None else self._send(workload.seed)

        def differentiate(*inputs: torch.Tensor) -> list[torch.Tensor]:
            y = forward(*inputs)
            return [y.detach(), *torch.autograd.grad(y, params, seed)]

        if not workload.optimizer:
            return differentiate if params else forward

        self.params, update = [param.detach() for param in params], self._update()
        self.state = [[torch.zeros_like(param) for param in params]]
        if workload.optimizer == "adam":
            self.state += [[torch.zeros_like(p) for p in params], [p.new_zeros(()) for p in params]]

        def train(*inputs: torch.Tensor) -> torch.Tensor:
            for param in params:
                param.grad = None
            loss = forward(*inputs)
            loss.backward()
            update(self.params, [param.grad for param in params], self.state)
            return loss.detach()

        return train

    def _captured(self, step: Callable[[], Any]) -> Callable[[], Any]:
        side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            for _ in range(3):
                step()
        with torch.cuda.graph(graph, stream=side):
            results = step()
        if self.workload.optimizer:  # Undo the warm-up.
            starts = *self.workload.params, *self.workload.statistics
            for value, start in zip(self.trained(), starts, strict=True):
                value.copy_(torch.from_numpy(start))
            for value in chain(*self.state):
                value.zero_()

        def replay(keeps_alive: Any = step) -> Any:
            graph.replay()
            return results

        return replay

    def compile(self) -> None:
        # cuDNN's search for algorithms must wait for a quiet GPU. PyTorch keeps the deterministic
        # choices apart from the others, so those made here are not used later.
        torch.backends.cudnn.benchmark, torch.backends.cudnn.deterministic = False, True
        self.wait(self._step()(*map(self._send, self.workload.inputs)))
        torch.cuda.empty_cache()

    def start(self) -> Callable[[], Any]:
        torch.backends.cudnn.deterministic = False
        torch.backends.cudnn.benchmark = not self.workload.batches  # It searches for each shape.
        step = self._step()
        if self.workload.batches:
            pin = torch.Tensor.pin_memory if self.device == "cuda" else torch.clone
            batches = cycle([[pin(torch.as_tensor(x)) for x in b] for b in self.workload.batches])
            return lambda: step(*map(self._send, next(batches)))
        self.inputs = list(map(self._send, self.workload.inputs))
        resident = partial(step, *self.inputs)
        return self._captured(resident) if self.is_captured else resident

    def wait(self, results: Any) -> None:
        if self.device == "cuda":
            torch.cuda.synchronize()

    def trained(self) -> Sequence[Any]:
        return self.params + self.statistics

    def read(self, result: Any) -> np.ndarray:
        return sample(result.detach()).cpu().numpy().copy()

    def peak_bytes(self) -> int:
        return torch.cuda.max_memory_reserved()


class RecurrentRunner(TorchRunner):
    """PyTorch's own layer, cuDNN's on a GPU. It holds the weights transposed, and a second bias."""

    def _step(self) -> Callable[..., Any]:
        w, u, b = self.workload.params
        layer = getattr(torch.nn, self.workload.torch_layer or "")(len(w), len(u))
        values = map(torch.from_numpy, (w.T, u.T, b, np.zeros_like(b)))
        layer.load_state_dict(dict(zip(layer.state_dict(), values, strict=True)))
        layer.to(self.device).flatten_parameters()
        params = layer.weight_ih_l0, layer.weight_hh_l0, layer.bias_ih_l0

        def differentiate(xs: torch.Tensor) -> list[torch.Tensor]:
            y = layer(xs)[0].square().mean()
            return [y.detach(), *(gradient.t() for gradient in torch.autograd.grad(y, params))]

        return differentiate


class LargeRunner(TorchRunner):
    """Under autocast, with channels last in the images too. It compiles in its first step."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.is_mixed = self.workload.precision == "bfloat16"
        self.column = self.column if self.is_mixed else REFERENCE

    def _send(self, array: Any) -> torch.Tensor:
        x = torch.tensor(array, device=self.device)
        return x.to(memory_format=torch.channels_last) if x.ndim == 4 else x

    def _forward(self, params: list[torch.Tensor]) -> Callable[..., Any]:
        autocast = torch.autocast(self.device, torch.bfloat16, self.is_mixed, cache_enabled=False)
        return autocast(super()._forward(params))

    def compile(self) -> None:
        pass

    def around_late_compiling(self, before: Callable[[], None], after: Callable[[], None]) -> None:
        def unless_tuning(action: Callable[[], None], event: Any) -> None:
            if event.callback_trigger.name in ("DYNAMO", "LAZY_BACKWARD"):
                action()

        torch._dynamo.on_compile_start(partial(unless_tuning, before))
        torch._dynamo.on_compile_end(partial(unless_tuning, after))

    def feed(self, inputs: Sequence[np.ndarray]) -> None:
        for resident, array in zip(self.inputs, inputs, strict=True):
            resident.copy_(torch.from_numpy(array))

    def forget_peak(self) -> None:
        if self.device == "cuda":
            gc.collect()
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats()

    def later_peaks(self) -> dict[str, int]:
        return {"later steps": self.peak_bytes(), "in tensors": torch.cuda.max_memory_allocated()}


def runners(workload: Workload, device: str) -> Iterator[Runner]:
    """Eager and compiled, each also captured, and each of those also with NHWC filters."""
    if workload.lessons:
        yield LargeRunner(replace(workload, precision="tf32"), device, False, False, True)
        ways = [(False, False), (True, False), *[(True, True)] * (device == "cuda")]
        yield from (LargeRunner(workload, device, *way, True) for way in ways)
        return
    runner = RecurrentRunner if workload.torch_layer else TorchRunner
    may_compile = not workload.batches and not workload.torch_layer  # It skips recurrent layers.
    may_capture = not workload.batches and device == "cuda" and not workload.needs_new_result
    has_filters = bool(workload.optimizer) and any(param.ndim == 4 for param in workload.params)
    options = ([False, True] if may else [False] for may in (may_compile, may_capture, has_filters))
    for choices in product(*options):
        yield runner(workload, device, *choices)
