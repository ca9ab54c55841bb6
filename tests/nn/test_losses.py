"""The losses and their gradients against PyTorch's, and the labels that they refuse."""

from itertools import product

import numpy as np
import pytest
from numpy import inf
from numpy.testing import assert_allclose, assert_array_equal

import symgraph as sg

REDUCTIONS = ("mean", "sum", "none")


def assert_matches(results, loss, logits):
    loss.sum().backward()
    for expected in loss.detach(), logits.grad:
        assert_allclose(next(results), expected, 1e-13, 1e-14)


def with_gradients(losses, logits):
    return [output for loss in losses for output in (loss, sg.grad(loss.sum(), logits))]


@pytest.mark.parametrize("trailing", [(), (2, 3)])
def test_cross_entropy_matches_pytorch(trailing, how):
    torch = pytest.importorskip("torch")
    logits = sg.tensor("logits", (None, 5, *trailing), "float64")
    labels = sg.tensor("labels", (None, *trailing), "uint8")
    cases = list(product([None, np.arange(1.0, 6)], REDUCTIONS[: 1 if trailing else 3]))
    losses = [sg.nn.cross_entropy(logits, labels, weights=w, reduction=r) for w, r in cases]
    function = sg.compile([logits, labels], with_gradients(losses, logits), **how)

    rng = np.random.default_rng(0)
    for count, scale in (7, 1), (3, 1000), (0, 1):
        scores = rng.normal(0, scale, (count, 5, *trailing))
        classes = rng.integers(0, 5, (count, *trailing))
        results = iter(function(scores, classes))
        for weights, reduction in cases:
            point = torch.tensor(scores, requires_grad=True)
            weight = None if weights is None else torch.tensor(weights)
            loss = torch.nn.functional.cross_entropy(
                point, torch.tensor(classes), weight, reduction=reduction
            )
            assert_matches(results, loss, point)


def test_binary_cross_entropy_matches_pytorch(how):
    torch = pytest.importorskip("torch")
    logits, targets = sg.matrix("logits", "float64"), sg.matrix("targets", "float64")
    losses = [
        sg.nn.binary_cross_entropy_with_logits(logits, targets, reduction=r) for r in REDUCTIONS
    ]
    scores, truth = np.meshgrid([-800, -3, 0, 0.5, 40, 800], [0, 0.3, 1])
    function = sg.compile([logits, targets], with_gradients(losses, logits), **how)
    results = iter(function(scores, truth))
    for reduction in REDUCTIONS:
        point = torch.tensor(scores, requires_grad=True)
        loss = torch.nn.functional.binary_cross_entropy_with_logits(
            point, torch.tensor(truth), reduction=reduction
        )
        assert_matches(results, loss, point)


def test_masked_classes_bad_labels_and_many_samples(how):
    logits, labels = sg.matrix("logits"), sg.vector("labels", "int64")
    loss = sg.nn.cross_entropy(logits, labels)
    function = sg.compile([logits, labels], [loss, sg.grad(loss, logits)], **how)
    for bad in 3, -1, 2**40:
        with pytest.raises(IndexError, match=f"cross_entropy: .*label {bad} .* 3 classes"):
            float(function(np.zeros((2, 3)), [0, bad])[0])
    with pytest.raises(ValueError, match=r"\(1,\) and \(2, 3\): .*one label for each sample"):
        function(np.zeros((2, 3)), [0])

    count = 65_536
    value, gradient = function(np.tile([0, -inf, 0], (count, 1)), np.full(count, 2))
    assert_allclose(value, np.log(2), rtol=2e-6)
    assert_array_equal(gradient, np.tile([0.5, 0, -0.5], (count, 1)) / count)


@pytest.mark.parametrize("label", [-1, 3])
def test_one_hot_refuses_other_labels(label):
    with pytest.raises(IndexError, match=f"one_hot: .*label {label} is out of range for 3"):
        sg.nn.one_hot([0, label], 3).eval()


def test_boolean_targets():
    loss = sg.nn.binary_cross_entropy_with_logits(np.float32([0, 900]), [True, False]).eval()
    assert loss.dtype == "float32"
    assert_allclose(loss, (np.log(2) + 900) / 2)


@pytest.mark.parametrize(
    ("labels", "options", "error", "message"),
    [
        ([0.0, 1.0], {}, TypeError, "labels must be integers"),
        ([[0], [1]], {}, ValueError, r"labels \(N, \.\.\.\)"),
        ([0], {}, ValueError, "one label for each sample"),
        ([0, 1], {"weights": [1, 2]}, ValueError, "one weight for each class"),
        ([0, 1], {"weights": 2}, ValueError, "one weight for each class"),
        ([0, 1], {"reduction": "max"}, ValueError, "reduction must be"),
    ],
)
def test_bad_arguments(labels, options, error, message):
    with pytest.raises(error, match=message):
        sg.nn.cross_entropy(sg.tensor("logits", (2, 3)), labels, **options)


@pytest.mark.parametrize("shape", [(3,), (3, 1), (1, 3)])
def test_binary_targets_do_not_broadcast(shape):
    with pytest.raises(ValueError, match="must have one shape"):
        sg.nn.binary_cross_entropy_with_logits(sg.tensor("logits", (3, 3)), np.ones(shape))
