"""Networks whose convolutions and pools fuse, and keep their channels last, against PyTorch."""

import numpy as np
import pytest
import torch
from torch.nn import functional

import symgraph as sg

OURS = {
    "conv": sg.nn.conv,
    "max": sg.nn.max_pool,
    "average": sg.nn.avg_pool,
    "prelu": sg.nn.prelu,
    "tanh": sg.tanh,
    "join": sg.concatenate,
    "softmax": sg.nn.softmax,
}
THEIRS = {
    "conv": lambda x, *rest, **named: getattr(functional, f"conv{x.ndim - 2}d")(x, *rest, **named),
    "max": functional.max_pool2d,
    "average": functional.avg_pool2d,
    "prelu": functional.prelu,
    "tanh": torch.tanh,
    "join": torch.cat,
    "softmax": torch.softmax,
}


def reader(f, x, w1, b1, slopes, w2, b2):
    h = f["max"](f["prelu"](f["conv"](x, w1, b1, padding=1), slopes), 2)
    return f["average"](f["tanh"](f["conv"](h, w2, b2, padding=(0, 1))), (2, 1))


def branching(f, x, w1, w2, w3):
    h = f["conv"](x, w1, padding=1)
    h = h - h.mean((0, 2, 3))[:, None, None]
    deep = f["conv"](h, w2, padding=2, dilation=2, groups=12) + h
    both = f["join"]([deep, f["softmax"](h, 1)[:, 2:7]], 1)
    y = f["conv"](f["average"](both, 3, 2, 1), w3, stride=2)
    return y + y.sum(3)[..., None] + y.sum(1)[:, None]


def strided(f, x, w1, w2):
    return f["conv"](f["conv"](x, w1, stride=2, padding=1, groups=2), w2, groups=2)


NETWORKS = {
    "reader": (reader, [(3, 1, 12, 22), (12, 1, 3, 3), (12,), (12,), (10, 12, 3, 3), (10,)]),
    "branching": (branching, [(2, 5, 14, 16), (12, 5, 3, 3), (12, 1, 3, 3), (6, 17, 2, 2)]),
    "strided": (strided, [(4, 4, 31, 20), (6, 2, 3, 2), (32, 3, 4, 3)]),
    "1-d": (strided, [(5, 4, 301), (16, 2, 5), (8, 8, 7)]),
    "3-d": (strided, [(2, 2, 7, 8, 9), (8, 1, 2, 3, 2), (6, 4, 3, 2, 2)]),
}


def eighths(shapes):
    """With these a first layer is exact, and picks the same winners in any precision."""
    rng = np.random.default_rng(0)
    return [(rng.integers(-4, 5, shape) / 8).astype("float32") for shape in shapes]


def compare(network, arrays, open_axes=(), tolerance=1e-5, **options):
    tensors = [torch.tensor(x, dtype=torch.float64, requires_grad=True) for x in arrays]
    expected = network(THEIRS, *tensors)
    seed = np.random.default_rng(1).integers(-4, 5, expected.shape).astype("float32")
    gradients = torch.autograd.grad(expected, tensors, torch.tensor(seed))

    image = [None if axis in open_axes else size for axis, size in enumerate(arrays[0].shape)]
    inputs = [sg.tensor(None, shape) for shape in (image, *(x.shape for x in arrays[1:]))]
    y = network(OURS, *inputs)
    found = sg.compile(inputs, [y, *sg.vjp(y, inputs, seed)], **options)(*arrays)
    for number, (result, wanted) in enumerate(zip(found, [expected, *gradients], strict=True)):
        wanted = wanted.detach().numpy()
        error = tolerance * np.abs(wanted[np.isfinite(wanted)]).max()
        np.testing.assert_allclose(np.asarray(result), wanted, 0, error, err_msg=f"result {number}")


@pytest.mark.parametrize("open_axes", [(), (0, 2)], ids=["fixed", "open"])
@pytest.mark.parametrize("precision", ["full", "tf32"])
@pytest.mark.parametrize("name", NETWORKS)
def test_networks_agree_with_torch(gpu, name, precision, open_axes):
    network, shapes = NETWORKS[name]
    tolerance = 1e-5 if precision == "full" else 4e-3  # TF32 has 10 bits.
    compare(network, eighths(shapes), open_axes, tolerance, device=gpu, precision=precision)


@pytest.mark.parametrize("kernels", ["library", "own"])
def test_either_kind_of_kernels_takes_channels_last(gpu, kernels):
    network, shapes = NETWORKS["branching"]
    compare(network, eighths(shapes), (), 4e-3, device=gpu, precision="tf32", kernels=kernels)


@pytest.mark.parametrize(
    ("shape", "open_axes"), [((2, 3, 32, 40), ()), ((2, 5, 27, 25), ()), ((1, 2, 9, 10), (2, 3))]
)
def test_pools_with_ties_and_infinities_agree_with_torch(gpu, shape, open_axes):
    def pools(f, x):
        found = [f["max"](x, 3, 2, 1), f["max"](x, 2), f["max"](x, (2, 3), (3, 1), (1, 0))]
        found.append(f["max"](x, 3, 2, 0, ceil_mode=True))
        bounded = f["tanh"](x)
        found.append(f["average"](bounded, 3, 2, 1, ceil_mode=True))
        found.append(f["average"](bounded, (4, 2), 3, 1, count_include_pad=False))
        return f["join"]([y.reshape(-1) for y in found], 0)

    x = np.random.default_rng(0).integers(-2, 3, shape).astype("float32")
    x[0, 0, :5] = x[0, 1, :, :4] = -np.inf
    compare(pools, [x], open_axes, device=gpu)
