import os
from collections.abc import Iterator
from functools import partial
from types import SimpleNamespace
from typing import Any

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

import jax
import jax.numpy as jnp
import optax
from workloads import MOMENTUM, RATE, Workload

from peers import Step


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


LIB = SimpleNamespace(
    **{name: getattr(jnp, name) for name in ("exp", "log", "sqrt", "tanh", "transpose")},
    conv=_conv,
    cross_entropy=lambda x, y: optax.softmax_cross_entropy_with_integer_labels(x, y).mean(),
    ctc=_ctc,
    max_pool=_max_pool,
    pick=lambda x, labels: jnp.take_along_axis(x, labels[:, None], 1)[:, 0],
    prelu=lambda x, slopes: jnp.where(x > 0, x, x * slopes[:, None, None]),
    reflect=lambda x: jnp.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)], "reflect"),
    relu=jax.nn.relu,
    sigmoid=jax.nn.sigmoid,
)


def steps(workload: Workload, device: str) -> Iterator[Step]:
    arrays = list(workload.params), list(workload.inputs), workload.seed
    params, inputs, seed = jax.device_put(arrays, jax.devices(device)[0])
    optimizer = optax.sgd(RATE, MOMENTUM) if workload.optimizer == "sgd" else optax.adam(RATE)

    @jax.jit
    def differentiate(params: Any, inputs: Any, seed: Any) -> list[Any]:
        y, back = jax.vjp(lambda *p: workload.function(LIB, *p, *inputs), *params)
        return [y, *back(jnp.ones_like(y) if seed is None else seed)]

    @partial(jax.jit, donate_argnums=0)
    def train(state: Any, inputs: Any) -> tuple[Any, Any]:
        loss, *gradients = differentiate(state[0], inputs, None)
        changes, moments = optimizer.update(gradients, state[1])
        return (optax.apply_updates(state[0], changes), moments), loss

    state = (params, optimizer.init(params)) if workload.optimizer else None

    def step() -> list[Any]:
        nonlocal state
        if state is None:
            return differentiate(params, inputs, seed)
        state, loss = train(state, inputs)
        return [loss]

    yield Step("jax", step, jax.block_until_ready)
