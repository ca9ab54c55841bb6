"""Padding, PReLU, cross-entropy and the activations against PyTorch, from empty to large."""

import numpy as np
import pytest
import torch
from torch.nn import functional

import symgraph as sg
from tests.nn.comparison import Comparison, open_tensor

LARGE = [(65_536, 2, 1), (1, 65_536, 2)]
EMPTY = [(0, 2, 3), (2, 3, 0)]
PAD_MODES = {"constant": "constant", "reflect": "reflect", "edge": "replicate", "wrap": "circular"}
POINTWISE = ("relu", "leaky_relu", "elu", "gelu", "silu", "sigmoid", "softplus")


def shapes(rng):
    return [*rng.integers(1, 12, (8, 3)), *LARGE, *EMPTY]


def padded_in_torch(x, before, after, mode):
    """PyTorch refuses empty arrays and widths beyond the axis. NumPy then picks the positions."""
    size, widths = x.shape[-1], (int(before), int(after))
    if mode == "constant" or (x.numel() and max(widths) < size):
        return functional.pad(x, widths, PAD_MODES[mode])
    return x[..., np.pad(np.arange(size), widths, mode)]


def test_pad(how):
    comparison = Comparison(
        [open_tensor(3, "float32"), open_tensor(0, "int32"), open_tensor(0, "int32")],
        lambda x, *widths: [sg.pad(x, [(0, 0), (0, 0), widths], mode) for mode in PAD_MODES],
        lambda *operands: [padded_in_torch(*operands, mode) for mode in PAD_MODES],
    ).compile(**how)
    rng = np.random.default_rng(0)
    for shape in rng.integers(1, 12, (10, 3)):
        for limit in shape[2], 4 * shape[2]:
            comparison.check(rng, rng.standard_normal(shape), *rng.integers(0, limit, 2))
    for shape in *LARGE, (0, 2, 3), (2, 0, 3):
        comparison.check(rng, rng.standard_normal(shape), 2, 1)


def test_activations_and_extrema(how):
    def ours(x, slopes):
        results = [getattr(sg.nn, name)(x) for name in POINTWISE]
        results += [f(x, 1) for f in (sg.nn.softmax, sg.nn.log_softmax, sg.nn.logsumexp)]
        return [*results, sg.nn.prelu(x, slopes), x.argmax(1), x.argmin(1)]

    def theirs(x, slopes):
        results = [getattr(functional, name)(x) for name in POINTWISE]
        results += [f(x, 1) for f in (torch.softmax, torch.log_softmax, torch.logsumexp)]
        return [*results, functional.prelu(x, slopes), x.argmax(1), x.argmin(1)]

    inputs = [open_tensor(3, "float32"), open_tensor(1, "float32")]
    comparison, rng = Comparison(inputs, ours, theirs).compile(**how), np.random.default_rng(1)
    for shape in shapes(rng):
        x = np.round(rng.normal(0, 8, shape)) / 4  # With zeros and ties.
        comparison.check(rng, x, rng.standard_normal(shape[1]))


def test_weighted_spatial_cross_entropy(how):
    def ours(logits, labels, weights):
        cases = (None, "none"), (sg.stop_gradient(weights), "mean")
        return [sg.nn.cross_entropy(logits, labels, weights=w, reduction=r) for w, r in cases]

    def theirs(logits, labels, weights):
        cases = (None, "none"), (weights.detach(), "mean")
        return [functional.cross_entropy(logits, labels, w, reduction=r) for w, r in cases]

    inputs = [open_tensor(3, "float32"), open_tensor(2, "int32"), open_tensor(1, "float32")]
    comparison, rng = Comparison(inputs, ours, theirs).compile(**how), np.random.default_rng(2)
    for samples, classes, cells in shapes(rng):
        logits, weights = rng.normal(0, 3, (samples, classes, cells)), rng.uniform(0.5, 2, classes)
        comparison.check(rng, logits, rng.integers(0, classes, (samples, cells)), weights)


@pytest.mark.parametrize("order", [2, 3])
def test_higher_derivatives_through_a_chain_of_layers(order):
    indices, ids, labels = np.array([[2, 0, 2, 1]] * 3), np.array([1, 0, 1]), np.array([3, 0])
    weights = np.arange(9.0).reshape(3, 3)  # Under the norms, a plain sum of slopes is 0.

    def ours(table, v):
        h = sg.nn.upsample(sg.nn.embedding(indices, table), 2, "linear")
        h = sg.nn.batch_norm(h, v, v, v, v, training=True)[0] * sg.tile(v, 2)[:6]
        h = sg.segment_sum(sg.sort(h.cumsum(1), 2), ids, 2)
        cost = sg.nn.svm_loss(sg.nn.layer_norm(h[..., 2], v, v), labels, squared=True)
        for _ in range(order - 1):
            cost = sg.sin(sg.grad(cost, table) * weights).sum()
        return [cost]

    def theirs(table, v):
        h = functional.interpolate(table[indices], scale_factor=2, mode="linear")
        h = (h - h.mean((0, 2), True)) / (h.var((0, 2), correction=0, keepdim=True) + 1e-5).sqrt()
        h = (h * v[:, None] + v[:, None]) * v.tile(2)[:6]
        h = h.new_zeros(2, 4, 6).index_add(0, torch.tensor(ids), h.cumsum(1).sort(2)[0])[..., 2]
        h = (h - h.mean(1, True)) / (h.var(1, correction=0, keepdim=True) + 1e-5).sqrt() * v + v
        cost = torch.relu(1 - torch.tensor(2 * np.eye(4)[labels] - 1) * h).square().mean()
        for _ in range(order - 1):
            [slopes] = torch.autograd.grad(cost, table, create_graph=True)
            cost = (slopes * torch.tensor(weights)).sin().sum()
        return [cost]

    inputs = [sg.tensor("table", (3, 3), "float64"), sg.tensor("v", (4,), "float64")]
    comparison, rng = Comparison(inputs, ours, theirs), np.random.default_rng(order)
    comparison.compile(mode="reference").check(rng, rng.normal(size=(3, 3)), rng.normal(size=4))
