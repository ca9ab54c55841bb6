"""Mixed precision: what is rounded, what is not, and what reaches memory."""

import math
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from ml_dtypes import bfloat16
from numpy.testing import assert_allclose, assert_array_equal
from torch.nn import functional

import symgraph as sg
from symgraph.compiler.function_graph import prepare
from symgraph.compiler.options import Options, Target
from symgraph.compiler.passes import scheduled
from symgraph.compiler.precision import cast_early
from symgraph.compiler.program import Place
from symgraph.graph import nodes_in_order
from symgraph.ops.biased_matmul import BiasedMatMul
from symgraph.ops.matmul import MatMul

MIXED = {"precision": "bfloat16"}


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, "float32")


def rounded(x):
    return np.asarray(x, "float32").astype(bfloat16).astype("float64")


def error(found, wanted):
    return np.linalg.norm(np.asarray(found) - wanted) / np.linalg.norm(wanted)


def test_products_round_their_operands_and_result_and_nothing_else_does(device):
    a, b, weights = normal(5, 24), normal(24, 16), normal(24, 16, seed=1)
    x, y = sg.tensor("x", (None, 24)), sg.tensor("y", b.shape)
    w, double = sg.shared(weights), x.astype("float64") @ y.astype("float64")
    step = sg.compile(
        [x, y],
        [x @ y, x @ y + 1e-4, sg.exp(x).sum(1), double],
        updates=sg.optim.sgd((x @ w).sum(), [w], 1e-5),
        device=device,
        **MIXED,
    )
    product, shifted, total, exact = map(np.asarray, step(a, b))
    assert product.dtype == np.float32
    assert_array_equal(product, rounded(product))
    assert_allclose(product, rounded(a) @ rounded(b), rtol=2**-8)
    assert_array_equal(shifted, product + np.float32(1e-4))
    assert_allclose(total, np.exp(a).sum(1), rtol=1e-6)
    assert_allclose(exact, a.astype(float) @ b.astype(float), rtol=1e-12)
    # A step of this size would be lost in a weight of bfloat16.
    assert_allclose(w.get_value(), weights - 1e-5 * a.sum(0)[:, None], rtol=0, atol=6e-7)


def test_what_does_not_lie_between_products_keeps_its_digits(device):
    a, row = normal(600, 8), 100 * normal(8)
    counts = np.arange(a.size, dtype="int32").reshape(a.shape)
    x, r, k = sg.tensor("x", (None, 8)), sg.tensor("r", (8,)), sg.tensor("k", (None, 8), "int32")
    eye = np.eye(8, dtype="float32")
    h, exact = x @ eye, rounded(a)
    total, late = h + x @ (2 * eye) + x @ (eye / 128), (k % 3).astype("float32") + 1e6
    joined = [sg.concatenate([h, part]) for part in (r[None], sg.where(h > 0, k, 0).astype("f4"))]
    pairs = [
        (total * abs(total), (3 + 1 / 128) ** 2 * exact * abs(exact)),
        (sg.concatenate([h * r, h]), np.concatenate([exact * row, exact])),
        (joined[0], np.concatenate([exact, row[None]])),
        (joined[1], np.concatenate([exact, np.where(exact > 0, counts, 0)])),
        ((late - late.min(0)).sum(0), (counts % 3).sum(0)),
    ]
    outputs = [*(y for y, _ in pairs), *(y @ eye for y in joined)]
    found = sg.compile([x, r, k], outputs, device=device, **MIXED)(a, row, counts)
    for result, (_, wanted) in zip(found, pairs, strict=False):
        assert_allclose(np.asarray(result), wanted, rtol=1e-6)


@pytest.mark.parametrize("dtype", ["float16", bfloat16])
def test_products_of_half_precision_add_in_float32(device, dtype):
    a, b = np.ones((3, 4104), dtype), (normal(8, 4104) > -3).astype(dtype)
    x, y = (sg.tensor(None, array.shape, dtype) for array in (a, b))
    found = np.asarray(sg.compile([x, y], 0.5 * (x @ y.T), device=device)(a, b))
    assert_array_equal(found, (0.5 * a.astype(float) @ b.T.astype(float)).astype(dtype))


def residual_network(nn, x, params):
    def layer(h):
        w, scale, bias = (params.pop(0) for _ in range(3))
        return nn.norm(nn.conv(h, w), scale, bias)

    h = nn.pool(nn.relu(layer(x)))
    for _ in range(2):
        h = nn.relu(h + layer(nn.relu(layer(h))))
    return (h**2).mean()


OURS = SimpleNamespace(
    relu=sg.nn.relu,
    conv=partial(sg.nn.conv, padding=1),
    pool=lambda x: sg.nn.max_pool(x, 3, 2, 1),
    norm=lambda x, scale, bias: sg.nn.batch_norm(x, scale, bias, bias, scale, training=True)[0],
)
TORCHS = SimpleNamespace(
    relu=torch.relu,
    conv=partial(functional.conv2d, padding=1),
    pool=lambda x: functional.max_pool2d(x, 3, 2, 1),
    norm=lambda x, scale, bias: functional.batch_norm(x, None, None, scale, bias, training=True),
)


def residual_gradients(images_shape, width):
    arrays = [
        array
        for n in range(5)
        for array in (
            normal(width, width if n else images_shape[1], 3, 3, seed=n) / 8,
            1 + normal(width, seed=n) / 4,
            normal(width, seed=n + 5) / 4,
        )
    ]
    x, params = sg.tensor("x", images_shape), [sg.shared(array) for array in arrays]
    return arrays, x, sg.grad(residual_network(OURS, x, list(params)), params)


def test_a_residual_network_is_as_accurate_as_under_pytorchs_autocast(device):
    images = normal(6, 8, 12, 12)
    arrays, x, gradients = residual_gradients((None, *images.shape[1:]), 16)

    def by_torch(dtype):
        params = [torch.tensor(array, dtype=dtype, requires_grad=True) for array in arrays]
        with torch.autocast("cpu", torch.bfloat16, enabled=dtype == torch.float32):
            loss = residual_network(TORCHS, torch.tensor(images, dtype=dtype), list(params))
        return np.concatenate([g.numpy().ravel() for g in torch.autograd.grad(loss, params)])

    step = sg.compile([x], gradients, device=device, **MIXED)
    found, exact = np.concatenate([np.asarray(g).ravel() for g in step(images)]), by_torch(float)
    assert 1e-4 < error(found, exact) < 1.5 * error(by_torch(torch.float32), exact)
    for gradient in step(images[:0]):
        assert_array_equal(np.asarray(gradient), 0)


def test_a_batch_norm_sees_the_variance_of_the_rounded_values(device):
    means = np.array([0, 3, -30, 300, 7, 0, 0, 0], "float32")
    values = normal(3000, 8) * np.array([1, 1, 1, 8, 0, 1e-12, 1e12, 0], "float32") + means
    x, zeros = sg.tensor("x", (None, 8)), np.zeros(8, "float32")
    h = x @ np.eye(8, dtype="float32")
    _, *statistics = sg.nn.batch_norm(h + 1000, *[zeros] * 4, training=True, momentum=1)
    function = sg.compile([x], [*statistics, (h + 2 * means).var(0)], device=device, **MIXED)
    (mean, variance, from_moments), exact = map(np.asarray, function(values)), rounded(values)
    assert_allclose(mean, exact.mean(0) + 1000, rtol=1e-5)
    assert_allclose(variance, exact.var(0, ddof=1), rtol=2**-9, atol=1e-6)
    assert (abs(from_moments - exact.var(0)) <= 1e-6 * (exact**2).mean(0)).all()


def test_loops_and_check_mode_take_it(device):
    xs, u = normal(4, 3, 8), sg.shared(normal(8, 8) / 3)
    x = sg.tensor("x", (4, None, 8))
    last, _ = sg.scan(lambda h, item: (sg.tanh(h @ u + item), h), x[0], x)
    found = sg.compile([x], sg.grad(last.sum(), u), device=device, mode="check", **MIXED)(xs)
    h, weights = torch.tensor(xs[0]), torch.tensor(u.get_value(), requires_grad=True)
    for item in torch.tensor(xs):
        h = torch.tanh(h @ weights + item)
    assert 1e-4 < error(found, torch.autograd.grad(h.sum(), weights)[0].numpy()) < 2**-6


def program_for_gpu(x, outputs):
    return scheduled(prepare([x], outputs, None, None), Options(**MIXED), Target("cuda", 90))


def large_buffers(program, least):
    placed = (buffer for buffer, at in program.placements.items() if at.place is Place.ARENA)
    return [buffer for buffer in placed if math.prod(buffer.shape) >= least]


def test_a_batch_norm_takes_two_passes_each_way_and_stores_no_float32():
    _, x, gradients = residual_gradients((64, 64, 56, 56), 64)
    program = program_for_gpu(x, gradients)
    activations = large_buffers(program, 64 * 64 * 28 * 28)
    assert {buffer.dtype.name for buffer in activations} == {"bfloat16", "uint8"}
    calls = [step for step in program.steps if hasattr(step, "node")]
    passes = [s for s in program.steps if s not in calls and set(s.reads) & set(activations)]
    assert len(passes) <= 4 * 5 + 1  # And one for the loss.


def test_a_transformer_stores_only_its_residual_stream_in_float32():
    x, params = sg.tensor("x", (8192, 384)), []

    def param(*shape):
        params.append(sg.shared(np.zeros(shape, "float32")))
        return params[-1]

    h = x
    for _ in range(3):
        inner = sg.nn.layer_norm(h, param(384), param(384)) @ param(384, 1536) + param(1536)
        h = h + (sg.nn.gelu(inner) @ param(1536, 384) + param(384))
    program = program_for_gpu(x, sg.grad(sg.tanh(h).sum(), params))
    assert {buffer.dtype.name for buffer in large_buffers(program, 8192 * 1536)} == {"bfloat16"}
    wide = [b for b in large_buffers(program, 8192 * 384) if b.dtype == np.float32]
    assert 1 <= len(wide) <= 2 + 3  # Between the blocks, and the gradients after each.


def test_it_builds_for_gpus(build_for_cuda):
    _, x, gradients = residual_gradients((None, 8, 12, 12), 16)
    build_for_cuda([x], [gradients[-1], x.reshape(-1, 24).T @ x.reshape(-1, 24)], **MIXED)


def test_a_bias_between_products_needs_no_kernel(device):
    a, b, bias = normal(2, 5, 24), normal(24, 16), normal(16)
    x = sg.tensor("x", (2, None, 24))
    chained = (x @ b + bias) @ np.eye(16, dtype="float32")
    calls = [step.node.op for step in program_for_gpu(x, [chained]).steps if hasattr(step, "node")]
    assert [type(op) for op in calls] == [BiasedMatMul, MatMul]
    function = sg.compile([x], chained, device=device, **MIXED)
    product = rounded(a) @ rounded(b)
    gap = abs(np.asarray(function(a)) - product - bias)
    assert (gap <= 2**-7 * (abs(product) + abs(bias))).all()
    assert np.asarray(function(a[:, :0])).shape == (2, 0, 16)


@pytest.mark.parametrize(("added", "stored"), [("int32", bfloat16), ("float32", "float16")])
def test_a_bias_is_folded_only_from_float32_to_bfloat16(added, stored):
    x, bias = sg.tensor("x", (8, 8), stored), np.arange(8, dtype=added)
    steps = program_for_gpu(x, [((x @ x).astype(added) + bias).astype(stored)]).steps
    assert [type(step.node.op) for step in steps if hasattr(step, "node")] == [MatMul]


def test_a_cast_moves_before_any_number_of_views():
    view = x = sg.tensor("x", (6, 4))
    for _ in range(600):
        view = view.T.reshape(6, 4)
    first, *_, last = nodes_in_order([cast_early(view, np.dtype(bfloat16))])
    assert (first.inputs, first.op.dtype, last.outputs[0].dtype) == ((x,), bfloat16, bfloat16)


def test_functions_of_every_bfloat16_are_within_their_bound(device):
    values = np.arange(2**16, dtype="uint16").view(bfloat16)
    x = sg.tensor("x", values.shape, bfloat16)
    results = [function(x.astype("float32")) for function in (sg.exp, sg.erfc, sg.nn.sigmoid)]
    found = sg.compile([x], results, device=device, **MIXED)(values)
    exact = torch.tensor(values.astype("float32")).double()
    for result, wanted in zip(found, (exact.exp(), exact.erfc(), exact.sigmoid()), strict=True):
        assert_allclose(np.asarray(result), wanted.float(), rtol=2e-5, atol=2e-38)
