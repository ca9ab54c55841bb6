import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal
from torch.nn import functional

import symgraph as sg
from tests.nn.comparison import Comparison, assert_close, open_tensor


def layer_norm(ndim, normalized, dtype, **options):
    return Comparison(
        [open_tensor(rank, dtype) for rank in (ndim, normalized, normalized)],
        lambda *operands: [sg.nn.layer_norm(*operands, **options)],
        lambda x, scale, bias: [functional.layer_norm(x, scale.shape, scale, bias, **options)],
    )


def batch_norm(ndim, dtype, **options):
    """Training and then inference. PyTorch has no gradient for or of the running statistics."""

    def ours(x, scale, bias, *running):
        running = [sg.stop_gradient(v) for v in running]
        y, *moved = sg.nn.batch_norm(x, scale, bias, *running, training=True, **options)
        inferred, *kept = sg.nn.batch_norm(x, scale, bias, *running, training=False, **options)
        assert all(new is old for new, old in zip(kept, running, strict=True))
        return [y, inferred, *map(sg.stop_gradient, moved)]

    def theirs(x, scale, bias, *running):
        if not x.shape[1]:  # PyTorch needs a channel.
            return [x, x, *running]
        moved, kept = ([v.detach().clone() for v in running] for _ in range(2))
        y = functional.batch_norm(x, *moved, scale, bias, training=True, **options)
        return [y, functional.batch_norm(x, *kept, scale, bias, **options), *moved]

    return Comparison([open_tensor(rank, dtype) for rank in (ndim, 1, 1, 1, 1)], ours, theirs)


@pytest.mark.parametrize(
    ("ndim", "normalized", "dtype", "options"),
    [(2, 1, "float32", {}), (4, 2, "float64", {"eps": 0.1})],
)
def test_layer_norm_agrees_with_torch(ndim, normalized, dtype, options, how):
    comparison = layer_norm(ndim, normalized, dtype, **options).compile(**how)
    rng, ones = np.random.default_rng(ndim), [1] * (ndim - 2)
    shapes = [rng.integers(1, [*[6] * (ndim - 1), 40]) + 2 for _ in range(8)]
    shapes += [(a, *ones, b) for a, b in [(0, 3), (3, 0), (65_536, 7), (2, 65_536)]]
    for shape in shapes:
        scale, bias = rng.standard_normal((2, *shape[-normalized:]))
        comparison.check(rng, rng.normal(1, 2, shape), scale, bias)


def test_layer_norm_of_single_values_is_the_bias():
    x = sg.matrix("x")
    y = sg.nn.layer_norm(x, np.float32([2]), np.float32([5]))
    assert_array_equal(y.eval({x: [[3], [-7]]}), [[5], [5]])
    assert_array_equal(sg.grad(y.sum(), x).eval({x: [[3], [-7]]}), [[0], [0]])


@pytest.mark.parametrize(
    ("ndim", "dtype", "options"),
    [(4, "float32", {}), (2, "float64", {"momentum": 0.3, "eps": 0.1})],
)
def test_batch_norm_agrees_with_torch(ndim, dtype, options, how):
    comparison = batch_norm(ndim, dtype, **options).compile(**how)
    rng, ones = np.random.default_rng(ndim), [1] * (ndim - 2)
    shapes = [(rng.integers(5, 9), *rng.integers(1, 8, ndim - 1)) for _ in range(8)]
    shapes += [(a, b, *ones) for a, b in [(0, 3), (3, 0), (65_536, 3), (7, 65_536)]]
    for shape in shapes:
        statistics = *rng.standard_normal((3, shape[1])), rng.uniform(0.5, 2, shape[1])
        comparison.check(rng, rng.normal(1, 2, shape), *statistics)


def test_half_precision_is_only_storage(how):
    """The sum of these values overflows float16, and their variance is lost beside the mean's."""
    values = np.random.default_rng(0).normal(100, 1, (3, 4096)).astype("float16")
    x, ones = open_tensor(2, "float16"), np.ones(4096, "float16")
    running = np.zeros(3, "float32"), np.ones(3, "float32")
    outputs = [
        sg.nn.layer_norm(x, ones, ones),
        *sg.nn.batch_norm(x.T, ones[:3], ones[:3], *running, training=True),
    ]
    assert [y.dtype for y in outputs] == ["float16", "float16", "float32", "float32"]
    wide, moved = torch.tensor(values).double(), [torch.tensor(v).double() for v in running]
    expected = [
        functional.layer_norm(wide, [4096]) + 1,
        functional.batch_norm(wide.T, *moved, training=True) + 1,
        *moved,
    ]
    for result, wanted in zip(sg.compile([x], outputs, **how)(values), expected, strict=True):
        assert_close(result, wanted)


def test_builds_for_cuda(build_for_cuda):
    both = layer_norm(2, 1, "float16"), batch_norm(2, "float32")
    build_for_cuda([x for c in both for x in c.inputs], [y for c in both for y in c.outputs])


def test_sizes_are_checked_in_the_call(how):
    x, v = sg.matrix("x"), sg.vector("v")
    function = sg.compile([x, v], sg.nn.batch_norm(x, v, v, v, v, training=True)[0], **how)
    with pytest.raises(ValueError, match=r"batch_norm: .*more than one value in each channel"):
        function(np.ones((1, 3)), np.ones(3))
    with pytest.raises(ValueError, match=r"batch_norm: .*one value for each channel"):
        function(np.ones((2, 3)), np.ones(1))


@pytest.mark.parametrize(
    ("scale", "bias"), [((), ()), ((2,), (2,)), ((1,), (1,)), ((3,), (1, 3)), ((1, 2, 3),) * 2]
)
def test_layer_norm_refuses_other_shapes(scale, bias):
    with pytest.raises(ValueError, match=r"layer_norm: .*last axes"):
        sg.nn.layer_norm(np.ones((2, 3)), np.ones(scale), np.ones(bias))


def test_batch_norm_refuses_a_vector_and_integers():
    with pytest.raises(ValueError, match=r"must be \(N, C, \.\.\.\)"):
        sg.nn.batch_norm(*np.ones((5, 3)), training=False)
    with pytest.raises(TypeError, match="needs floats"):
        sg.nn.batch_norm([[1, 2]], *np.ones((4, 2), int), training=False)
