"""The optimizers, against PyTorch's."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import symgraph as sg

# Our optimizer, PyTorch's, and the arguments of both.
OPTIMIZERS = [
    (sg.optim.sgd, "SGD", {"lr": 0.05}),
    (sg.optim.sgd, "SGD", {"lr": 0.05, "momentum": 0.9}),
    (sg.optim.adam, "Adam", {}),
    (sg.optim.adam, "Adam", {"lr": 0.1, "betas": (0.5, 0.9), "eps": 0.1}),
    (sg.optim.adamw, "AdamW", {"lr": 0.1}),
    (sg.optim.adamw, "AdamW", {"lr": 0.1, "weight_decay": 0.5}),
    (sg.optim.rmsprop, "RMSprop", {}),
    (sg.optim.rmsprop, "RMSprop", {"lr": 0.05, "alpha": 0.5, "eps": 0.1}),
]


def loss_of(x, w, b):
    return ((x * w + b) ** 2).mean()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_steps_match_pytorch(dtype, how):
    torch = pytest.importorskip("torch")
    rng = np.random.default_rng(0)
    batches = rng.normal(size=(10, 4, 3)).astype(dtype)
    start = [rng.normal(size=shape).astype(dtype) for shape in (3, ())]

    x, updates = sg.matrix("x", dtype), {}
    models = [[sg.shared(value) for value in start] for _ in OPTIMIZERS]
    for params, (optimizer, _, arguments) in zip(models, OPTIMIZERS, strict=True):
        updates |= optimizer(loss_of(x, *params), params, **arguments)
    step = sg.compile([x], [], updates=updates, **how)
    for batch in batches:
        step(batch)

    for params, (_, name, arguments) in zip(models, OPTIMIZERS, strict=True):
        theirs = [torch.tensor(value, requires_grad=True) for value in start]
        optimizer = getattr(torch.optim, name)(theirs, **arguments)
        for batch in batches:
            optimizer.zero_grad()
            loss_of(torch.tensor(batch), *theirs).backward()
            optimizer.step()
        for ours, expected in zip(params, theirs, strict=True):
            tolerance = 32 * np.finfo(dtype).eps
            assert_allclose(ours.get_value(), expected.detach(), 0, tolerance, err_msg=name)


def test_gradients_in_place_of_a_loss_and_rates_as_inputs():
    w = sg.shared(np.array([1, 2], "float32"))
    rate, momentum = sg.scalar("rate", "float64"), sg.scalar("momentum", "float64")
    updates = sg.optim.sgd([np.array([4.0, 8.0])], [w], rate, momentum)
    step = sg.compile([rate, momentum], [], updates=updates, mode="reference")
    step(0.25, 0.5)
    step(0.5, 0.5)
    assert_array_equal(w.get_value(), [-3, -6])


def test_half_precision_parameters_keep_their_state_in_single_precision():
    w = sg.shared(np.ones(2, "float16"))
    updates = sg.optim.adam([np.array([1e-4, -1e-4])], [w], 0.25)
    sg.compile([], [], updates=updates, mode="reference")()
    assert_array_equal(w.get_value(), np.array([0.75, 1.25], "float16"), strict=True)


def test_parameters_of_open_shape():
    w = sg.shared(np.ones(2), shape=(None,))
    sg.compile([], [], updates=sg.optim.adam(w.sum(), w, 0.5), mode="reference")()
    assert_allclose(w.get_value(), [0.5, 0.5])


def test_clip_by_global_norm(how):
    a, b, limit = sg.vector("a"), sg.scalar("b", "float64"), sg.scalar("limit")
    function = sg.compile([a, b, limit], sg.optim.clip_by_global_norm([a, b], limit), **how)
    for scale, bound, expected in (1, 6.5, 0.5), (1, 13, 1), (1, 100, 1), (0, 1, 0), (0, 0, 0):
        first, second = map(np.asarray, function([3 * scale, 4 * scale], 12 * scale, bound))
        assert (first.dtype, second.dtype) == ("float32", "float64")
        assert [*first, second] == [3 * expected, 4 * expected, 12 * expected]


def test_bad_parameters():
    w, x = sg.shared(np.ones(2)), sg.vector("x")
    with pytest.raises(TypeError, match="must be shared variables, but <x"):
        sg.optim.sgd(x.sum(), [x], 0.1)
    with pytest.raises(ValueError, match="listed twice"):
        sg.optim.adam(w.sum(), [w, w])
    with pytest.raises(ValueError, match="as many gradients"):
        sg.optim.rmsprop([w, w], [w])
    with pytest.raises(TypeError, match="the cost must be a scalar"):
        sg.optim.sgd(w * 2, [w], 0.1)


@pytest.mark.parametrize("shape", [(), (1,), (3,), (2, 2)])
def test_a_gradient_must_have_its_parameters_shape(shape):
    with pytest.raises(ValueError, match=r"^sgd: .*shape of its parameter"):
        sg.optim.sgd([np.ones(shape)], [sg.shared(np.ones(2))], 0.1)
