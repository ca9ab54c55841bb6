import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

import symgraph as sg

RNG = np.random.default_rng(0)


def operands(queries=5, keys=7, width=4, value_width=3, batch=(2, 3)):
    sizes = (queries, width), (keys, width), (keys, value_width)
    return [RNG.normal(size=(*batch, *size)) for size in sizes]


def with_torch(q, k, v, mask=None, causal=False):
    if causal and mask is not None:  # PyTorch takes only one of the two.
        seen = torch.ones(q.shape[2], k.shape[2], dtype=bool).tril()
        mask = mask & seen if mask.dtype == torch.bool else mask.where(seen, -np.inf)
    with sdpa_kernel(SDPBackend.MATH):
        return scaled_dot_product_attention(q, k, v, mask, is_causal=causal and mask is None)


def tensors_and_floats(arrays):
    tensors = [torch.tensor(x if x.dtype == bool else x.astype(float)) for x in arrays]
    return tensors, [x.requires_grad_() for x in tensors if x.is_floating_point()]


def expected_of(arrays, seed, causal=False):
    """The result, and the gradient by each array of floats."""
    tensors, floats = tensors_and_floats(arrays)
    y = with_torch(*tensors, causal=causal)
    gradients = torch.autograd.grad(
        y, floats, torch.tensor(seed.astype(float)), materialize_grads=True
    )
    return [x.detach().numpy() for x in (y, *gradients)]


def open_like(array):
    return sg.tensor(None, [1 if size == 1 else None for size in array.shape], array.dtype)


def graph_of(inputs, seed, causal=False):
    y = sg.nn.attention(*inputs[:3], causal=causal, mask=[*inputs, None][3])
    return [y, *sg.vjp(y, [x for x in inputs if x.dtype != bool], seed)]


def assert_all_close(actual, expected, tolerance=1e-12):
    for result, wanted in zip(actual, expected, strict=True):
        assert result.shape == wanted.shape
        assert_allclose(np.asarray(result).astype(float), wanted, tolerance, tolerance)


def assert_agrees(arrays, causal=False):
    inputs = [open_like(x) for x in arrays]
    batch = np.broadcast_shapes(*(x.shape[:2] for x in arrays[:3]))
    seed = RNG.normal(size=(*batch, arrays[0].shape[2], arrays[2].shape[3]))
    function = sg.compile(inputs, graph_of(inputs, seed, causal), mode="reference")
    assert_all_close(function(*arrays), expected_of(arrays, seed, causal))


def random_mask(shape, is_boolean):
    seen = RNG.random(shape) < 0.6
    if len(shape) > 1 and shape[-2] > 1:
        seen[..., 1, :] = False
    return seen if is_boolean else np.where(seen, RNG.normal(size=shape), -np.inf)


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize(("queries", "keys"), [(5, 5), (3, 7), (7, 3), (1, 4), (1, 1)])
def test_values_and_gradients(queries, keys, causal):
    assert_agrees(operands(queries, keys), causal)


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("is_boolean", [False, True])
@pytest.mark.parametrize("shape", [(5, 7), (2, 1, 1, 7), (3, 5, 7), (2, 3, 5, 7), (5, 1)])
def test_masks_broadcast_and_may_hide_whole_rows(shape, is_boolean, causal):
    assert_agrees([*operands(), random_mask(shape, is_boolean)], causal)


def test_keys_and_values_may_be_shared_by_the_heads():
    q, k, v = operands()
    assert_agrees([q, k[:, :1], v[:1, :1]])


@pytest.mark.parametrize("causal", [False, True])
def test_derivatives_nest(causal):
    arrays = [*operands(), random_mask((5, 7), is_boolean=False)]

    def third_order(attend, grad, xs):
        cost = (attend(*xs) ** 3).sum()
        for _ in range(2):
            cost = sum((g**2).sum() for g in grad(cost, xs))
        return grad(cost, xs)

    inputs, (tensors, _) = [open_like(x) for x in arrays], tensors_and_floats(arrays)
    ours = third_order(
        lambda q, k, v, mask: sg.nn.attention(q, k, v, causal=causal, mask=mask), sg.grad, inputs
    )
    theirs = third_order(
        lambda *xs: with_torch(*xs, causal),
        lambda cost, xs: torch.autograd.grad(cost, xs, create_graph=True),
        tensors,
    )
    actual = sg.compile(inputs, ours, mode="reference")(*arrays)
    assert_all_close(actual, [x.detach().numpy() for x in theirs], 1e-8)


def test_jvp():
    arrays, tangents = operands(), operands()
    inputs = [open_like(x) for x in arrays]
    ours = sg.jvp(sg.nn.attention(*inputs, causal=True), inputs, tangents)
    _, theirs = torch.autograd.functional.jvp(
        lambda *xs: with_torch(*xs, causal=True),
        *(tuple(map(torch.tensor, xs)) for xs in (arrays, tangents)),
    )
    assert_all_close([sg.compile(inputs, ours, mode="reference")(*arrays)], [theirs.numpy()])


def scanned(q, k, v):
    """Three layers that share their keys, and the gradients of the last."""
    y, _ = sg.scan(lambda y, _: (sg.nn.attention(y, k, v, causal=True), None), q, sg.arange(3))
    return [y, *sg.grad((y**2).sum(), [q, k, v])]


def scanned_with_torch(arrays):
    (y, k, v), floats = tensors_and_floats(arrays)
    for _ in range(3):
        y = with_torch(y, k, v, causal=True)
    return [x.detach().numpy() for x in (y, *torch.autograd.grad((y**2).sum(), floats))]


def test_the_composed_form_with_open_sizes_and_in_a_loop(device):
    inputs = [sg.tensor(None, [None] * 4) for _ in range(4)]
    mask = sg.matrix()
    outputs = graph_of([*inputs[:3], mask], inputs[3], causal=True)
    function = sg.compile(
        [*inputs[:3], mask, inputs[3]], [*outputs, *scanned(*inputs[:3])], device=device
    )
    for queries, keys, width, batch in (5, 7, 4, (2, 3)), (1, 1, 1, (1, 1)), (3, 2, 4, (0, 2)):
        arrays = operands(queries, keys, width, width, batch)
        masked, seed = [*arrays, random_mask((queries, keys), False)], np.cos(arrays[0])
        expected = [*expected_of(masked, seed, causal=True), *scanned_with_torch(arrays)]
        assert_all_close(function(*masked, seed), expected, 2e-5)
    q, k, v = operands(3, 0, 4, 4)
    for result in function(q, k, v, np.ones((3, 0)), q):
        assert not np.asarray(result).any()


def test_no_keys_give_zeros_and_no_width_gives_means():
    assert_array_equal(sg.nn.attention(*operands(keys=0)).eval(), np.zeros((2, 3, 5, 3)))
    q, k, v = operands(queries=1, width=0)
    assert_allclose(sg.nn.attention(q, k, v).eval(), v.mean(2, keepdims=True))


def test_the_dtype_is_that_of_the_operands_and_not_the_masks():
    q, k, v = (x.astype("float16") for x in operands())
    assert sg.nn.attention(q, k, v, mask=np.zeros(7)).dtype == "float16"
    assert sg.nn.attention(q, k, v.astype("float32")).dtype == "float32"


def test_it_is_saved_and_loaded(tmp_path):
    arrays, seed = [*operands(), random_mask((5, 7), is_boolean=True)], np.ones((2, 3, 5, 3))
    inputs = [open_like(x) for x in arrays]
    sg.save(tmp_path / "f", sg.compile(inputs, graph_of(inputs, seed, True), mode="reference"))
    assert_all_close(sg.load(tmp_path / "f")(*arrays), expected_of(arrays, seed, True))


Q, K, V = operands()


@pytest.mark.parametrize(
    ("arguments", "options", "error", "message"),
    [
        ((Q[0], K[0], V[0]), {}, ValueError, r"must be \(N, heads, T, width\)"),
        ([x.astype(int) for x in (Q, K, V)], {}, TypeError, "needs floats, not int64"),
        ((Q, K[..., :2], V), {}, ValueError, "the same width"),
        ((Q, K, V[:, :, :2]), {}, ValueError, "the same length"),
        ((Q, K[:, :2], V), {}, ValueError, "as many heads"),
        ((Q, K, np.tile(V, (2, 1, 1, 1))), {}, ValueError, "as many samples"),
        ((Q, K, V), {"mask": np.ones((7, 5))}, ValueError, "the mask must broadcast"),
        ((Q, K, V), {"mask": np.ones((1,) * 5)}, ValueError, "the mask must broadcast"),
        ((Q, K, V), {"mask": np.ones(7, int)}, TypeError, "booleans or floats, not int64"),
        ((Q, K, V), {"causal": np.ones(7, bool)}, TypeError, "causal must be True or False"),
    ],
)
def test_bad_arguments(arguments, options, error, message):
    with pytest.raises(error, match=message):
        sg.nn.attention(*arguments, **options)


def test_a_mask_of_open_size_is_checked_in_the_call():
    mask = sg.matrix("mask", "bool")
    function = sg.compile([mask], sg.nn.attention(Q, K, V, mask=mask), mode="reference")
    with pytest.raises(ValueError, match="the mask must broadcast"):
        function(np.ones((1, 7), bool))
