import os
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from types import SimpleNamespace
from typing import Any

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

import jax
import jax.numpy as jnp
import numpy as np
import optax
from workloads import MOMENTUM, Workload

from peers import Runner


def _conv(x: Any, w: Any, b: Any, padding: Any = (0, 0), groups: int = 1) -> Any:
    sides = [(width, width) for width in padding]
    y = jax.lax.conv_general_dilated(x, w, (1, 1), sides, feature_group_count=groups)
    return y + b[:, None, None]


def _max_pool(x: Any, window: Any, stride: Any, padding: int) -> Any:
    sides = [(0, 0)] * 2 + [(padding, padding)] * 2
    return jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, (1, 1, *window), (1, 1, *stride), sides)


def _ctc(logits: Any, labels: Any) -> Any:
    logits = logits.swapaxes(0, 1)
    return optax.ctc_loss(logits, jnp.zeros(logits.shape[:2]), labels, jnp.zeros(labels.shape))


_CORE = "amax", "exp", "log", "split", "sqrt", "tanh", "transpose", "zeros"
LIB = SimpleNamespace(
    **{name: getattr(jnp, name) for name in _CORE},
    conv=_conv,
    cross_entropy=lambda x, y: optax.softmax_cross_entropy_with_integer_labels(x, y).mean(),
    ctc=_ctc,
    layer_norm=lambda x, scale, bias: jax.nn.standardize(x, epsilon=1e-5) * scale + bias,
    max_pool=_max_pool,
    pick=lambda x, labels: jnp.take_along_axis(x, labels[:, None], 1)[:, 0],
    prelu=lambda x, slopes: jnp.where(x > 0, x, x * slopes[:, None, None]),
    reflect=lambda x: jnp.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)], "reflect"),
    relu=jax.nn.relu,
    scan=jax.lax.scan,
    sigmoid=jax.nn.sigmoid,
    softplus=jax.nn.softplus,
    stop_gradient=jax.lax.stop_gradient,
)


class JaxRunner(Runner):
    column = "jax"

    def __init__(self, workload: Workload) -> None:
        self.workload = workload
        self.optimizer = (
            optax.sgd(workload.rate, MOMENTUM)
            if workload.optimizer == "sgd"
            else optax.adam(workload.rate, eps=workload.epsilon)
        )

    def _evaluate(self, params: Any, inputs: Any, seed: Any) -> Any:
        y, back = jax.vjp(lambda *p: self.workload.function(LIB, *p, *inputs), *params)
        return [y, *back(jnp.ones_like(y) if seed is None else seed)] if params else y

    def _train(self, state: Any, inputs: Any) -> tuple[Any, Any]:
        params, moments = state
        loss, *gradients = self._evaluate(params, inputs, None)
        changes, moments = self.optimizer.update(gradients, moments)
        return (optax.apply_updates(params, changes), moments), loss

    def _arguments(self) -> tuple[Any, ...]:
        params, inputs = list(self.workload.params), list(self.workload.inputs)
        jax.config.update("jax_enable_x64", any(param.dtype == "float64" for param in params))
        if not self.workload.optimizer:
            return params, inputs, self.workload.seed
        moments = jax.eval_shape(self.optimizer.init, params)  # `init` would compile for each.
        return (params, jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), moments)), inputs

    def compile(self) -> None:
        trains = self.workload.optimizer
        jitted = jax.jit(self._train, donate_argnums=0) if trains else jax.jit(self._evaluate)
        self.function = jitted.lower(*self._arguments()).compile()

    def start(self) -> Callable[[], Any]:
        arguments = jax.device_put(self._arguments())
        if not self.workload.optimizer:
            return partial(self.function, *arguments)
        self.state, inputs = arguments

        def step() -> Any:
            self.state, loss = self.function(self.state, inputs)
            return loss

        return step

    def wait(self, results: Any) -> None:
        jax.block_until_ready(results)

    def trained(self) -> Sequence[Any]:
        return self.state[0]


def runners(workload: Workload, device: str) -> Iterator[Runner]:
    jax.config.update("jax_platforms", device)
    if not workload.batches:  # It would compile for each shape.
        yield JaxRunner(workload)
