"""What is left in the loops of recurrent layers, and that those still agree with PyTorch."""

import numpy as np
import pytest
import torch

import symgraph as sg
from symgraph.compiler.function_graph import prepare
from symgraph.compiler.options import Options, Target
from symgraph.compiler.passes import scheduled
from symgraph.compiler.program import OpCall, Place, Repeat
from symgraph.loops.kernel import Kernel


def lstm(x, start, w, u, b):
    def cell(state, x):
        i, f, g, o = sg.split(x @ w.T + state[0] @ u.T + b, 4, 1)
        c = sg.nn.sigmoid(f) * state[1] + sg.nn.sigmoid(i) * sg.tanh(g)
        h = sg.nn.sigmoid(o) * sg.tanh(c)
        return (h, c), h

    return sg.scan(cell, (start, start), x)[1]


def gru(x, start, w, u, b):
    def cell(h, x):
        given, kept = sg.split(x @ w.T + b, 3, 1), sg.split(h @ u.T, 3, 1)
        r, z = (sg.nn.sigmoid(a + b) for a, b in zip(given[:2], kept[:2], strict=True))
        h = (1 - z) * sg.tanh(given[2] + r * kept[2]) + z * h
        return h, h

    return sg.scan(cell, start, x)[1]


def gradients(layer, gates, length, batch, width=20):
    shapes = [(length, batch, 6), (batch, width), (gates * width, 6), (gates * width, width)]
    inputs = [sg.tensor(None, shape) for shape in (*shapes, (gates * width,))]
    ys = layer(*inputs)
    return inputs, [ys, *sg.grad((ys * ys).sum(), inputs)]


def from_torch(module, x, start, w, u, b):
    tensors = [
        torch.tensor(a, dtype=torch.float64, requires_grad=True) for a in (x, start, w, u, b)
    ]
    x, start, w, u, b = tensors
    weights = {"weight_ih_l0": w, "weight_hh_l0": u, "bias_ih_l0": b, "bias_hh_l0": 0 * b.detach()}
    state = (start[None],) * 2 if module is torch.nn.LSTM else start[None]
    layer = module(6, start.shape[1], dtype=torch.float64)
    ys, _ = torch.func.functional_call(layer, weights, (x, state))
    return [t.detach().numpy() for t in (ys, *torch.autograd.grad((ys * ys).sum(), tensors))]


@pytest.mark.parametrize(
    ("layer", "gates", "module", "batch"),
    [(lstm, 4, torch.nn.LSTM, 5), (gru, 3, torch.nn.GRU, "batch")],
    ids=["lstm", "gru"],
)
def test_layers_agree_with_torch(device, layer, gates, module, batch):
    inputs, outputs = gradients(layer, gates, None, batch)
    f = sg.compile(inputs, outputs, device=device, precision="tf32")
    rng, tolerance = np.random.default_rng(0), 4e-3 if device == "cuda" else 1e-5
    for length in (7, 1, 4, 7):
        shapes = [(length, 5, 6), (5, 20), *(x.shape for x in inputs[2:])]
        arrays = [rng.normal(0, 0.4, shape).astype("float32") for shape in shapes]
        for found, wanted in zip(f(*arrays), from_torch(module, *arrays), strict=True):
            np.testing.assert_allclose(found, wanted, 0, tolerance * np.abs(wanted).max())
    if device == "cuda":
        assert (f.statistics.captures, f.statistics.replays, f.statistics.launches) == (3, 4, 0)


def program(inputs, outputs, target):
    return scheduled(prepare(inputs, outputs, None, None), Options(precision="tf32"), target)


def bodies(found):
    return [step.body for step in found.steps if isinstance(step, Repeat)]


def test_only_the_recurrent_product_stays_in_each_loop():
    forward, backward = bodies(program(*gradients(lstm, 4, 100, 32), Target("cpu")))
    assert [sum(isinstance(step, OpCall) for step in body) for body in (forward, backward)] == [
        1,
        1,
    ]


def test_a_cell_and_its_products_are_one_kernel_on_a_gpu():
    [forward], [backward] = bodies(program(*gradients(lstm, 4, 100, 32), Target("cuda", 90)))
    assert isinstance(forward, Kernel) and (len(forward.products), len(backward.products)) == (4, 1)


def test_cells_build_for_cuda(build_for_cuda):
    assert "ProductTile" in build_for_cuda(*gradients(gru, 3, None, 8), precision="tf32").source


def test_the_module_does_not_grow_with_the_length():
    def lines(length):
        found = program(*gradients(lstm, 4, length, 8), Target("cpu"))
        return sum(
            len(s.statements) for body in bodies(found) for s in body if isinstance(s, Kernel)
        )

    assert lines(10) == lines(1000) > 0


def test_what_nothing_needs_is_not_computed_or_stored():
    x, w = sg.tensor("x", (50, 8)), sg.tensor("w", (8, 8))

    def step(carry, row):
        used, unused = carry
        return (2 * used + row, sg.tanh(unused @ w)), sg.exp(used)

    (last, _), _ = sg.scan(step, (x[0], x[1]), x)
    found = program([x, w], [last, sg.grad(last.sum(), x)], Target("cpu"))
    assert all(isinstance(step, Kernel) for body in bodies(found) for step in body)
    forward = next(step for step in found.steps if isinstance(step, Repeat) and not step.reverse)
    assert len(forward.carries) == 1 and not forward.stacks


def test_checkpoints_save_memory():
    start, w = sg.tensor("start", (16, 64)), sg.tensor("w", (64, 64))

    def stored(checkpoint):
        last, _ = sg.scan(
            lambda h, _: (sg.tanh(h @ w), None), start, length=400, checkpoint=checkpoint
        )
        found = program([start, w], sg.grad(last.sum(), [start, w]), Target("cpu"))
        return sum(
            np.prod(b.shape) for b, at in found.placements.items() if at.place is Place.ARENA
        )

    assert stored(True) < stored(None) / 8


def test_an_embedding_in_the_body_is_looked_up_and_differentiated_outside(how):
    table, ids = sg.tensor("table", (5, 3)), sg.tensor("ids", (None, 2), "int32")
    last, _ = sg.scan(lambda h, row: (h / 2 + table[row], None), sg.zeros((2, 3), "float32"), ids)
    outputs = [last, sg.grad(last.sum(), table)]
    steps = [s for body in bodies(program([table, ids], outputs, Target("cpu"))) for s in body]
    assert not any(step.colliding or step.can_fault for step in steps)
    values, chosen = np.arange(15, dtype="float32").reshape(5, 3), [[0, 4], [4, -1], [1, 0]]
    found, gradient = sg.compile([table, ids], outputs, **how)(values, chosen)
    np.testing.assert_array_equal(found, np.tensordot([0.25, 0.5, 1], values[np.array(chosen)], 1))
    np.testing.assert_array_equal(np.asarray(gradient)[:, 0], [1.25, 1, 0, 0, 1.25])
