"""The workloads, each written once over `lib`, a small set of functions that every peer offers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import networks
import numpy as np


@dataclass(frozen=True)
class Workload:
    """One step computes `function(lib, *params, *statistics, *inputs)`, and its gradients.

    With an `optimizer` ("sgd" with momentum, or "adam") it updates the `params`. Otherwise it
    returns the gradients for any that there are, for `seed` if the result is no scalar.
    """

    function: Callable[..., Any]
    params: Sequence[np.ndarray] = ()
    inputs: Sequence[np.ndarray] = ()
    statistics: Sequence[np.ndarray] = ()  # Those of batch norms, which update them
    precision: str = "tf32"
    seed: np.ndarray | None = None
    optimizer: str | None = None
    rate: float = 1e-3
    # With Adam's usual 1e-8 its first steps are the gradients' signs, which hide a wrong scale and
    # flip with rounding. This costs the same, and lets the results be compared.
    epsilon: float = 1.0
    lessons: Sequence[Sequence[np.ndarray]] = ()  # Inputs to learn from. The first is `inputs`.
    batches: Sequence[Sequence[np.ndarray]] = ()  # Fed from the host in turn, in place of `inputs`.
    open_size: int | None = None  # symgraph compiles without knowing the axes of this size.
    needs_new_result: bool = False  # A captured step overwrites its last one.
    has_layers: bool = False  # It needs convolution, pooling or CTC.
    torch_layer: str | None = None  # PyTorch runs this recurrent layer of its own instead.
    tolerance: float = 1e-4  # For each result, as a share of its norm. A tenth for training losses.


# With TF32's three digits, a few pools and ReLUs pick other winners. Rounding PyTorch's operands so
# moves a parameter's change by up to 4%.
TRAINING_TOLERANCE = 0.1
MOMENTUM = 0.9
_rng = np.random.default_rng(0)
_training = partial(Workload, tolerance=TRAINING_TOLERANCE)


def _normal(*shape: int) -> np.ndarray:
    return _rng.standard_normal(shape, "float32")


def _dense(inputs: int, outputs: int) -> list[np.ndarray]:
    return [_normal(inputs, outputs) * inputs**-0.5, _normal(outputs) * 0.1]


def _filters(*shape: int) -> list[np.ndarray]:
    return [_normal(*shape) * float(np.prod(shape[1:])) ** -0.5, _normal(shape[0]) * 0.1]


def call(shrink: int, shape: Sequence[int] = (10,)) -> Workload:
    inputs = [_normal(*shape), _normal(shape[-1])]
    return Workload(lambda lib, x, y: x * y + 1, inputs=inputs, needs_new_result=True)


def chain(shrink: int) -> Workload:
    def function(lib: Any, a: Any, b: Any, c: Any) -> Any:
        return lib.tanh(a * b + c) * lib.sigmoid(a) + lib.exp(-b * b)

    return Workload(function, inputs=[_normal(2**26 // shrink) for _ in range(3)])


def gated(shrink: int) -> Workload:
    def function(lib: Any, x: Any, bias: Any, gate: Any) -> Any:
        h = x + bias
        return 0.5 * h * (1 + lib.tanh(0.79788456 * (h + 0.044715 * h * h * h))) * gate

    shape = 30011 // shrink, 1500
    return Workload(function, inputs=[_normal(*shape), _normal(shape[1]), _normal(*shape)])


def _centred(lib: Any, x: Any, scale: Any, bias: Any) -> Any:
    centred = x - x.mean(1)[:, None]
    return centred / lib.sqrt((centred**2).mean(1)[:, None] + 1e-5) * scale + bias


def _from_moments(lib: Any, x: Any, scale: Any, bias: Any) -> Any:
    mean, square = x.mean(1)[:, None], (x * x).mean(1)[:, None]
    return (x - mean) / lib.sqrt(square - mean * mean + 1e-5) * scale + bias


def _root_mean_square(lib: Any, x: Any, scale: Any, bias: Any) -> Any:
    return x * ((x * x).mean(1)[:, None] + 1e-5) ** -0.5 * scale + bias


def _library_norm(lib: Any, x: Any, scale: Any, bias: Any) -> Any:
    return lib.layer_norm(x, scale, bias)


def norm(shrink: int, function: Callable[..., Any], rows: int, width: int) -> Workload:
    shape = rows // shrink, width
    params = [_normal(*shape), _normal(width), _normal(width)]
    return Workload(function, params, seed=_normal(*shape))


def softmax(shrink: int) -> Workload:
    def function(lib: Any, scores: Any) -> Any:
        powers = lib.exp(scores - lib.stop_gradient(lib.amax(scores, 2))[:, :, None])
        return powers / powers.sum(2)[:, :, None]

    shape = 192 // shrink, 400, 400
    return Workload(function, [_normal(*shape)], seed=_normal(*shape))


def xent(shrink: int, rows: int = 8192, classes: int = 8192, by_hand: bool = False) -> Workload:
    def written_out(lib: Any, x: Any, labels: Any) -> Any:
        return (lib.log(lib.exp(x).sum(1)) - lib.pick(x, labels)).mean()

    function = written_out if by_hand else lambda lib, x, labels: lib.cross_entropy(x, labels)
    rows //= shrink
    return Workload(function, [_normal(rows, classes)], [_rng.integers(classes, size=rows)])


def pool(
    shrink: int, shape: Sequence[int] = (128, 64, 112, 112), window: int = 3, padding: int = 1
) -> Workload:
    planes, sides = (shape[0] // shrink, shape[1]), shape[2:]
    return Workload(
        lambda lib, x: lib.max_pool(x, (window, window), (2, 2), padding),
        [_normal(*planes, *sides)],
        seed=_normal(*planes, *((side + 2 * padding - window) // 2 + 1 for side in sides)),
        has_layers=True,
    )


def ctc(shrink: int, frames: int, batch: int, classes: int, length: int) -> Workload:
    return Workload(
        lambda lib, x, y: lib.ctc(x, y).sum(),
        [_normal(frames, batch, classes)],
        [_rng.integers(1, classes, (batch, length), "int32")],
        has_layers=True,
        tolerance=1e-2,  # Logarithms in the thousands leave float32 three digits for the gradient.
    )


def logp(shrink: int) -> Workload:
    def function(lib: Any, t: Any, x: Any, y: Any, group: Any) -> Any:
        eta = x @ t[:20] + (t[70] + lib.exp(t[71]) * t[20:70])[group]
        return (y * eta - lib.softplus(eta)).sum() - (t * t).sum() / 2

    inputs = [_rng.normal(size=(1000, 20)), _rng.random(1000).round(), _rng.integers(50, size=1000)]
    return Workload(function, [_rng.normal(0, 0.3, 72)], inputs, tolerance=1e-9)


def mlp(shrink: int, batch: int = 128, widths: Sequence[int] = (784, 512, 512, 10)) -> Workload:
    def function(lib: Any, *arrays: Any) -> Any:
        *params, h, labels = arrays
        for layer in range(0, len(params), 2):
            h = (lib.relu(h) if layer else h) @ params[layer] + params[layer + 1]
        return lib.cross_entropy(h, labels)

    params = [p for layer in range(len(widths) - 1) for p in _dense(*widths[layer : layer + 2])]
    inputs = [_normal(batch, widths[0]), _rng.integers(widths[-1], size=batch)]
    return _training(function, params, inputs, optimizer="sgd")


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
    return _training(function, params, inputs, optimizer="sgd", has_layers=True)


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
    params += _filters(37, 256, 1, 1)
    return _training(function, params, inputs, optimizer="adam", has_layers=True)


def ragged(shrink: int) -> Workload:
    workloads = [ocr(shrink, width=width) for width in range(192, 320, 4)]
    return replace(workloads[0], batches=[each.inputs for each in workloads], open_size=192)


def _lstm(lib: Any, w: Any, u: Any, b: Any, xs: Any) -> Any:
    def cell(state: Any, x: Any) -> Any:
        h, c = state
        i, f, g, o = lib.split(x @ w + h @ u + b, 4, 1)
        c = lib.sigmoid(f) * c + lib.sigmoid(i) * lib.tanh(g)
        h = lib.sigmoid(o) * lib.tanh(c)
        return (h, c), h

    zeros = lib.zeros((xs.shape[1], u.shape[0]), "float32")
    return (lib.scan(cell, (zeros, zeros), xs)[1] ** 2).mean()


def _gru(lib: Any, w: Any, u: Any, b: Any, xs: Any) -> Any:
    n = u.shape[0]

    def cell(h: Any, x: Any) -> Any:
        new, old = x @ w + b, h @ u
        reset = lib.sigmoid(new[:, :n] + old[:, :n])
        keep = lib.sigmoid(new[:, n : 2 * n] + old[:, n : 2 * n])
        h = keep * h + (1 - keep) * lib.tanh(new[:, 2 * n :] + reset * old[:, 2 * n :])
        return h, h

    return (lib.scan(cell, lib.zeros((xs.shape[1], n), "float32"), xs)[1] ** 2).mean()


def recurrent(
    shrink: int, layer: str, steps: int = 100, batch: int = 32, inputs: int = 128, units: int = 128
) -> Workload:
    function, gates = {"LSTM": (_lstm, 4), "GRU": (_gru, 3)}[layer]
    w, b = _dense(inputs, gates * units)
    params = [w, _normal(units, gates * units) * units**-0.5, b]
    xs = _normal(steps, batch, inputs)
    return Workload(function, params, [xs], torch_layer=layer, tolerance=1e-2)  # TF32 has 3 digits.


def resnet(
    shrink: int,
    batch: int = 64,
    side: int = 224,
    blocks: Sequence[int] = (3, 4, 6, 3),
    width: int = 64,
    classes: int = 1000,
) -> Workload:
    arrays = networks.Arrays()
    function = networks.resnet(arrays, blocks, width, classes)
    lessons = networks.textures(arrays.rng, 4, batch // shrink, side, classes)
    return _large(function, arrays, lessons, optimizer="sgd", rate=0.01, has_layers=True)


def gpt(
    shrink: int,
    batch: int = 64,
    length: int = 256,
    blocks: int = 6,
    width: int = 384,
    heads: int = 6,
    kinds: int = 128,
) -> Workload:
    arrays = networks.Arrays()
    function = networks.gpt(arrays, blocks, width, heads, length, kinds)
    lessons = networks.texts(arrays.rng, 20, batch // shrink, length, kinds)
    return _large(function, arrays, lessons, optimizer="adam", rate=3e-4, epsilon=1e-8)


def _large(function: Any, arrays: networks.Arrays, lessons: Any, **how: Any) -> Workload:
    values = arrays.params, lessons[0], arrays.statistics
    return Workload(function, *values, precision="bfloat16", lessons=lessons, **how)


def open_first_axis(shrink: int, family: Callable[..., Workload], **sizes: Any) -> Workload:
    workload = family(shrink, **sizes)
    return replace(workload, open_size=len((workload.inputs or workload.params)[0]))


# Each takes the factor by which the largest sizes shrink on a CPU. A name with a slash is the same
# work at other sizes or spelled another way, which shows whether a gain is general.
WORKLOADS: dict[str, Callable[[int], Workload]] = {
    "call": call,
    "call/broadcast": partial(call, shape=(6, 7)),
    "logp": logp,
    "chain": chain,
    "chain/gated": gated,
    "layernorm": partial(norm, function=_centred, rows=32768, width=1024),
    "layernorm/moments": partial(norm, function=_from_moments, rows=40000, width=776),
    "layernorm/library": partial(norm, function=_library_norm, rows=80000, width=384),
    "layernorm/rms-open": partial(
        open_first_axis, family=norm, function=_root_mean_square, rows=12000, width=2560
    ),
    "xent": xent,
    "xent/by-hand": partial(xent, rows=20000, classes=3001, by_hand=True),
    "xent/softmax": softmax,
    "pool": pool,
    "pool/2x2": partial(pool, shape=(96, 48, 90, 125), window=2, padding=0),
    "ctc-short": partial(ctc, frames=150, batch=64, classes=28, length=40),
    "ctc-wide": partial(ctc, frames=150, batch=64, classes=5000, length=20),
    "ctc-long": partial(ctc, frames=800, batch=32, classes=29, length=200),
    "ctc/medium-open": partial(
        open_first_axis, family=ctc, frames=333, batch=48, classes=97, length=70
    ),
    "mlp": mlp,
    "mlp/deep": partial(mlp, batch=200, widths=(300, 400, 400, 400, 400, 26)),
    "mlp/open": partial(open_first_axis, family=mlp, batch=96),
    "lenet": lenet,
    "lenet/wide": partial(lenet, batch=100, channels=(24, 64)),
    "ocr": ocr,
    "ocr/narrow": partial(ocr, batch=96, width=200),
    "ocr/open": partial(open_first_axis, family=ocr, batch=48, width=300),
    "ocr-ragged": ragged,
    "lstm": partial(recurrent, layer="LSTM"),
    "lstm/gru-open": partial(
        open_first_axis, family=recurrent, layer="GRU", steps=70, batch=48, inputs=96, units=200
    ),
    "resnet50": resnet,
    "gpt": gpt,
}
LARGE = "resnet50", "gpt"  # large.py measures these.


def make(name: str, device: str) -> Workload:
    """The workload, with the same numbers whichever were made before it."""
    global _rng
    _rng = np.random.default_rng(0)
    return WORKLOADS[name](8 if device == "cpu" else 1)
