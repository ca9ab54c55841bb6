"""ResNet-50 and a GPT, written over `lib` as the other workloads are, and data for them.

Each network takes its arrays in the order in which `Arrays` drew them. Its sizes are parameters, so
that small ones can be tested.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np


class Arrays:
    """Draws the first values of a network's parameters and running statistics."""

    def __init__(self) -> None:
        self.rng = np.random.default_rng(0)
        self.params: list[np.ndarray] = []
        self.statistics: list[np.ndarray] = []

    def normal(self, deviation: float, *shape: int) -> None:
        self.params.append(self.rng.standard_normal(shape, "float32") * deviation)

    def dense(self, inputs: int, outputs: int) -> None:
        self.normal(0.02, inputs, outputs)
        self.normal(0.02, outputs)

    def norm(self, width: int, scale: float = 1) -> None:
        self.params += [np.full(width, scale, "float32"), np.zeros(width, "float32")]

    def normed_conv(self, inputs: int, outputs: int, window: int, scale: float = 1) -> None:
        self.normal((2 / outputs) ** 0.5 / window, outputs, inputs, window, window)
        self.norm(outputs, scale)
        self.statistics += [np.zeros(outputs, "float32"), np.ones(outputs, "float32")]


def _bottlenecks(blocks: Sequence[int], width: int) -> Iterator[tuple[int, int, bool]]:
    """Each block's inner width, its stride, and whether its shortcut is a convolution."""
    for stage, count in enumerate(blocks):
        for block in range(count):
            yield width * 2**stage, 2 if stage and not block else 1, not block


def resnet(arrays: Arrays, blocks: Sequence[int], width: int, classes: int) -> Callable[..., Any]:
    """The loss of a ResNet of bottleneck blocks, with the strides in the 3 x 3 convolutions."""
    layout, channels = list(_bottlenecks(blocks, width)), width
    arrays.normed_conv(3, width, 7)
    for inner, _, projects in layout:
        arrays.normed_conv(channels, inner, 1)
        arrays.normed_conv(inner, inner, 3)
        # With branches at full scale, rounding would decide the first gradients.
        arrays.normed_conv(inner, 4 * inner, 1, scale=0.1)
        if projects:
            arrays.normed_conv(channels, 4 * inner, 1)
        channels = 4 * inner
    arrays.dense(channels, classes)
    count = len(arrays.params)

    def function(lib: Any, *values: Any) -> Any:
        params, statistics = list(values[:count]), list(values[count:-2])
        images, labels = values[-2:]

        def normed_conv(x: Any, stride: int = 1) -> Any:
            w, scale, bias = params.pop(0), params.pop(0), params.pop(0)
            y = lib.conv(x, w, None, padding=w.shape[2] // 2, stride=stride)
            return lib.batch_norm(y, scale, bias, statistics.pop(0), statistics.pop(0))

        h = lib.max_pool(lib.relu(normed_conv(images, 2)), (3, 3), (2, 2), 1)
        for _, stride, projects in layout:
            branch = normed_conv(lib.relu(normed_conv(lib.relu(normed_conv(h)), stride)))
            h = lib.relu(branch + (normed_conv(h, stride) if projects else h))
        return lib.cross_entropy(lib.dense(h.mean((2, 3)), *params), labels)

    return function


def gpt(
    arrays: Arrays, blocks: int, width: int, heads: int, length: int, kinds: int
) -> Callable[..., Any]:
    """The loss of a transformer that predicts each next token, with its norms before the layers."""
    arrays.normal(0.02, kinds, width)
    arrays.normal(0.02, length, width)
    for _ in range(blocks):
        for inner, outer in (3 * width, width), (4 * width, 4 * width):
            arrays.norm(width)
            arrays.dense(width, inner)
            arrays.dense(outer, width)
    arrays.norm(width)
    arrays.dense(width, kinds)

    def function(lib: Any, *values: Any) -> Any:
        (table, positions), params, (tokens, labels) = values[:2], list(values[2:-2]), values[-2:]

        def layer(kind: Callable[..., Any], x: Any) -> Any:
            return kind(x, params.pop(0), params.pop(0))

        def attend(qkv: Any) -> Any:
            parts = (x.reshape(-1, length, heads, width // heads) for x in lib.split(qkv, 3, 2))
            q, k, v = (lib.transpose(x, (0, 2, 1, 3)) for x in parts)
            return lib.transpose(lib.causal_attention(q, k, v), (0, 2, 1, 3)).reshape(
                -1, length, width
            )

        h = lib.embedding(tokens, table) + positions
        for _ in range(blocks):
            for mix in attend, lib.gelu:
                h = h + layer(lib.dense, mix(layer(lib.dense, layer(lib.layer_norm, h))))
        logits = layer(lib.dense, layer(lib.layer_norm, h))
        return lib.cross_entropy(logits.reshape(-1, kinds), labels.reshape(-1))

    return function


def textures(
    rng: np.random.Generator, count: int, batch: int, side: int, classes: int, contrast: float = 0.5
) -> list[list[np.ndarray]]:
    """Batches of noisy images and their labels. Each class that occurs has a tile of its own."""
    occurring = rng.permutation(classes)[:50]
    tiles = rng.standard_normal((len(occurring), 3, 8, 8), "float32") * contrast
    batches = []
    for picks in rng.integers(len(occurring), size=(count, batch)):
        noise = rng.standard_normal((batch, 3, side, side), "float32")
        batches.append([np.tile(tiles[picks], (side // 8, side // 8)) + noise, occurring[picks]])
    return batches


def texts(
    rng: np.random.Generator, count: int, batch: int, length: int, kinds: int
) -> list[list[np.ndarray]]:
    """Batches of tokens and their successors. Most follow from one of the two tokens before."""
    tokens, successors = (
        rng.integers(kinds, size=(length + 1, count, batch)),
        rng.permutation(kinds),
    )
    for at in range(2, length + 1):
        choices = tokens[at], successors[tokens[at - 1]], tokens[at - 2]
        tokens[at] = np.choose(rng.choice(3, (count, batch), p=(0.1, 0.5, 0.4)), choices)
    return [[text[:, :-1].copy(), text[:, 1:].copy()] for text in tokens.transpose(1, 2, 0)]
