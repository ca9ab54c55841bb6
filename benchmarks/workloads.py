"""The workloads, each written once over `lib`, a small set of functions that every peer offers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Workload:
    """One step computes `function(lib, *params, *inputs)`, and its gradient for any `params`.

    With an `optimizer` ("sgd" with momentum, or "adam") it updates them. Otherwise it returns the
    gradients, for `seed` if the result is no scalar.
    """

    function: Callable[..., Any]
    params: Sequence[np.ndarray] = ()
    inputs: Sequence[np.ndarray] = ()
    seed: np.ndarray | None = None
    optimizer: str | None = None


RATE, MOMENTUM = 1e-3, 0.9
_rng = np.random.default_rng(0)


def _normal(*shape: int) -> np.ndarray:
    return _rng.standard_normal(shape, "float32")


def _dense(inputs: int, outputs: int) -> list[np.ndarray]:
    return [_normal(inputs, outputs) * inputs**-0.5, _normal(outputs) * 0.1]


def _filters(*shape: int) -> list[np.ndarray]:
    return [_normal(*shape) * float(np.prod(shape[1:])) ** -0.5, _normal(shape[0]) * 0.1]


def call(shrink: int) -> Workload:
    return Workload(lambda lib, x, y: x * y + 1, inputs=[_normal(10), _normal(10)])


def chain(shrink: int) -> Workload:
    def function(lib: Any, a: Any, b: Any, c: Any) -> Any:
        return lib.tanh(a * b + c) * lib.sigmoid(a) + lib.exp(-b * b)

    return Workload(function, inputs=[_normal(2**26 // shrink) for _ in range(3)])


def layernorm(shrink: int, rows: int = 32768, width: int = 1024, moments: bool = False) -> Workload:
    def function(lib: Any, x: Any, scale: Any, bias: Any) -> Any:
        mean = x.mean(1)[:, None]
        squares = (
            (x * x).mean(1)[:, None] - mean * mean
            if moments
            else ((x - mean) ** 2).mean(1)[:, None]
        )
        return (x - mean) / lib.sqrt(squares + 1e-5) * scale + bias

    shape = rows // shrink, width
    return Workload(
        function, [_normal(*shape), _normal(width), _normal(width)], seed=_normal(*shape)
    )


def xent(shrink: int, rows: int = 8192, classes: int = 8192, by_hand: bool = False) -> Workload:
    def written_out(lib: Any, x: Any, labels: Any) -> Any:
        return (lib.log(lib.exp(x).sum(1)) - lib.pick(x, labels)).mean()

    function = written_out if by_hand else lambda lib, x, labels: lib.cross_entropy(x, labels)
    rows //= shrink
    return Workload(function, [_normal(rows, classes)], [_rng.integers(classes, size=rows)])


def pool(shrink: int) -> Workload:
    batch = 128 // shrink
    return Workload(
        lambda lib, x: lib.max_pool(x, (3, 3), (2, 2), 1),
        [_normal(batch, 64, 112, 112)],
        seed=_normal(batch, 64, 56, 56),
    )


def ctc(shrink: int, frames: int, batch: int, classes: int, length: int) -> Workload:
    labels = _rng.integers(1, classes, (batch, length), "int32")
    return Workload(
        lambda lib, x, y: lib.ctc(x, y).sum(), [_normal(frames, batch, classes)], [labels]
    )


def mlp(shrink: int, batch: int = 128, widths: Sequence[int] = (784, 512, 512, 10)) -> Workload:
    def function(lib: Any, *arrays: Any) -> Any:
        *params, h, labels = arrays
        for layer in range(0, len(params), 2):
            h = (lib.relu(h) if layer else h) @ params[layer] + params[layer + 1]
        return lib.cross_entropy(h, labels)

    params = [p for layer in range(len(widths) - 1) for p in _dense(*widths[layer : layer + 2])]
    inputs = [_normal(batch, widths[0]), _rng.integers(widths[-1], size=batch)]
    return Workload(function, params, inputs, optimizer="sgd")


def lenet(shrink: int, batch: int = 64, channels: tuple[int, int] = (20, 50)) -> Workload:
    def function(lib: Any, *arrays: Any) -> Any:
        w1, b1, w2, b2, w3, b3, w4, b4, h, labels = arrays
        for w, b in ((w1, b1), (w2, b2)):
            h = lib.tanh(lib.max_pool(lib.conv(h, w, b), (2, 2), (2, 2), 0))
        return lib.cross_entropy(lib.tanh(h.reshape(batch, -1) @ w3 + b3) @ w4 + b4, labels)

    first, second = channels
    params = [*_filters(first, 1, 5, 5), *_filters(second, first, 5, 5)]
    params += [*_dense(16 * second, 500), *_dense(500, 10)]
    inputs = [_normal(batch, 1, 28, 28), _rng.integers(10, size=batch)]
    return Workload(function, params, inputs, optimizer="sgd")


def ocr(shrink: int, batch: int = 64, width: int = 256) -> Workload:
    # For each hidden layer: its filters, padding, groups and pooling.
    layers = [
        ((32, 1, 3, 3), (0, 0), 1, (2, 2)),
        ((64, 32, 3, 3), (1, 1), 1, (2, 2)),
        ((128, 32, 3, 3), (1, 1), 2, (2, 1)),
        ((256, 128, 4, 3), (0, 1), 1, None),
    ]

    def function(lib: Any, *arrays: Any) -> Any:
        *params, last_w, last_b, images, labels = arrays
        h = lib.reflect(images)
        for layer, (_, padding, groups, window) in enumerate(layers):
            w, b, slopes = params[3 * layer : 3 * layer + 3]
            h = lib.prelu(lib.conv(h, w, b, padding, groups), slopes)
            h = lib.max_pool(h, window, window, 0) if window else h
        return lib.ctc(
            lib.transpose(lib.conv(h, last_w, last_b)[:, :, 0], (2, 0, 1)), labels
        ).mean()

    params = [p for shape, *_ in layers for p in (*_filters(*shape), np.full(shape[0], 0.25, "f"))]
    batch //= shrink
    inputs = [_normal(batch, 1, 32, width), _rng.integers(1, 37, (batch, 16), "int32")]
    return Workload(function, [*params, *_filters(37, 256, 1, 1)], inputs, optimizer="adam")


# Each takes the factor by which the largest sizes shrink on a CPU. A name with a slash is the same
# work at other sizes or spelled another way, which shows whether a gain is general.
WORKLOADS: dict[str, Callable[[int], Workload]] = {
    "call": call,
    "chain": chain,
    "layernorm": layernorm,
    "layernorm/moments": partial(layernorm, rows=40000, width=776, moments=True),
    "xent": xent,
    "xent/by-hand": partial(xent, rows=20000, classes=3001, by_hand=True),
    "pool": pool,
    "ctc-short": partial(ctc, frames=150, batch=64, classes=28, length=40),
    "ctc-wide": partial(ctc, frames=150, batch=64, classes=5000, length=20),
    "ctc-long": partial(ctc, frames=800, batch=32, classes=29, length=200),
    "mlp": mlp,
    "mlp/deep": partial(mlp, batch=200, widths=(300, 400, 400, 400, 400, 26)),
    "lenet": lenet,
    "lenet/wide": partial(lenet, batch=100, channels=(24, 64)),
    "ocr": ocr,
    "ocr/narrow": partial(ocr, batch=96, width=200),
}
