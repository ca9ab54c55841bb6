"""Attention in half precision on a GPU. Under the emulator our own kernels stand in for cuDNN."""

import numpy as np
import pytest

import symgraph as sg
from symgraph.compiler import passes
from symgraph.compiler.function_graph import prepare
from symgraph.compiler.options import Options, Target
from symgraph.graph.dtypes import as_dtype
from tests.nn.test_attention import RNG, expected_of, graph_of, operands, random_mask

H100 = Target("cuda", 90)
ROUNDING = {"float16": 2.0**-10, "bfloat16": 2.0**-7}


def heads_of(x, width=8):
    return x.reshape(x.shape[0], x.shape[1], x.shape[2] // width, width).transpose(0, 2, 1, 3)


def packed_layer(x, order=(0, 1, 2)):
    """The attention of the thirds of (N, T, 3 * heads * width), and a gradient by `x`."""
    thirds = [heads_of(third) for third in sg.split(x, 3, 2)]
    y = sg.nn.attention(*(thirds[n] for n in order), causal=True)
    y = y.transpose(0, 2, 1, 3).reshape(*x.shape[:2], -1)
    return [y, sg.vjp(y, x, y)]


def specialized(inputs, outputs, target=H100, **options):
    options = Options(**options)
    graph = passes.optimized(prepare(inputs, outputs, None, None), options)
    return passes.specialize_attention(graph, options, target).nodes


def labels_of(nodes):
    return [node.op.label for node in nodes if node.op.label not in ("reshape", "size_value")]


@pytest.mark.parametrize("shape", [(2, 5, 48), (None, None, 48), (1, 1, 24)])
def test_nothing_is_split_transposed_or_joined_around_a_packed_array(shape):
    x = sg.tensor("x", shape, "bfloat16")
    nodes = specialized([x], packed_layer(x))
    assert labels_of(nodes) == ["fused_attention", "fused_attention_gradient"]


def test_an_array_is_packed_however_its_thirds_are_taken_but_only_in_their_order():
    x = sg.tensor("x", (None, None, 48), "float16")
    thirds = x.reshape(*x.shape[:2], 3, 2, 8).transpose(2, 0, 3, 1, 4)
    indexed = sg.nn.attention(thirds[0], thirds[1], thirds[2])
    nodes = specialized([x], [indexed, packed_layer(x, (1, 0, 2))[0]])
    assert [n.op.packed for n in nodes if n.op.label == "fused_attention"] == [True, False]


@pytest.mark.parametrize(
    ("dtype", "width", "target", "options", "is_fused"),
    [
        ("float16", 256, H100, {}, True),
        ("bfloat16", 64, H100, {"kernels": "library", "deterministic": True}, True),
        ("float32", 64, H100, {"precision": "bfloat16"}, True),
        ("float32", 64, H100, {"precision": "tf32"}, False),
        ("float16", 256, Target("cuda", 80), {}, False),
        ("float16", 64, Target("cuda", 75), {}, False),
        ("float16", 64, Target("cuda", 100), {"deterministic": True}, False),
        ("float16", 64, Target("cpu"), {}, False),
        ("float16", 64, H100, {"kernels": "own"}, False),
        ("float16", 12, H100, {}, False),
        ("float16", None, H100, {}, False),
    ],
)
def test_where_it_is_fused(dtype, width, target, options, is_fused):
    x = sg.tensor("x", (None, None, None, width), dtype)
    labels = labels_of(specialized([x], [sg.nn.attention(x, x, x)], target, **options))
    assert ("fused_attention" in labels, "matmul" in labels) == (is_fused, not is_fused)


def test_a_mask_is_not_repeated_for_each_head():
    x, mask = sg.tensor("x", (2, 3, 5, 8), "float16"), sg.tensor("mask", (2, 1, 1, 5), "bool")
    nodes = specialized([x, mask], [sg.nn.attention(x, x, x, causal=True, mask=mask)])
    [fused] = [node for node in nodes if node.op.label == "fused_attention"]
    assert fused.inputs[3].type.shape == (2, 1, 5, 5)


def assert_within_rounding(actual, expected, dtype):
    """Weights and results are each rounded, so the error goes with the largest element."""
    for result, wanted in zip(actual, expected, strict=True):
        bound = 3 * ROUNDING[dtype] * max(1, abs(wanted).max(initial=0))
        np.testing.assert_allclose(np.asarray(result).astype(float), wanted, 0, bound)


def assert_agrees(function, sizes, dtype, causal, mask_shape=None):
    queries, keys, _, value_width, batch = sizes
    arrays = [x.astype(as_dtype(dtype)) for x in operands(*sizes)]
    if mask_shape:
        full = (*batch, queries, keys)
        arrays.append(random_mask([a or b for a, b in zip(mask_shape, full, strict=True)], True))
    seed = RNG.normal(size=(*batch, queries, value_width)).astype(as_dtype(dtype))
    assert_within_rounding(function(*arrays, seed), expected_of(arrays, seed, causal), dtype)


def compiled(device, width, value_width, dtype, causal, mask_shape=None, **options):
    q, k, v, seed = (
        sg.tensor(None, (None, None, None, size), dtype)
        for size in (width, width, value_width, value_width)
    )
    inputs = [q, k, v, sg.tensor(None, mask_shape, "bool")] if mask_shape else [q, k, v]
    return sg.compile([*inputs, seed], graph_of(inputs, seed, causal), device=device, **options)


def test_cuda_with_a_mask_and_sizes_of_all_kinds(gpu):
    mask_shape = (None, 1, None, None)
    function = compiled(gpu, 8, 40, "float16", True, mask_shape)
    for queries, keys, batch in (5, 7, (2, 3)), (7, 3, (1, 2)), (1, 1, (2, 1)), (3, 2, (0, 2)):
        assert_agrees(function, (queries, keys, 8, 40, batch), "float16", True, mask_shape)
    q, k, v = (x.astype("float16") for x in operands(3, 0, 8, 40))
    results = function(q, k, v, np.ones((2, 1, 3, 0), bool), np.ones((2, 3, 3, 40), "float16"))
    assert not any(np.asarray(result).any() for result in results)


def test_cuda_with_rows_that_a_large_number_hides(gpu):
    """As left padding does with `causal`. In float64 such a row keeps its softmax."""
    arrays = [x.astype("float32") for x in operands(6, 6, 8, 8)]
    arrays.append(np.float32([-1e9, -1e9, -1e9, 0, 1, 0]))
    inputs, seed = [sg.tensor(None, x.shape) for x in arrays], np.cos(arrays[0])
    y = sg.nn.attention(*inputs[:3], causal=True, mask=inputs[3])
    outputs = [y, *sg.vjp(y, inputs[:3], seed)]
    actual = sg.compile(inputs, outputs, device=gpu, precision="bfloat16")(*arrays)
    assert_within_rounding(actual, expected_of(arrays, seed, causal=True)[:4], "bfloat16")


def test_cuda_with_a_packed_array_under_check_mode(gpu):
    x = sg.tensor("x", (2, 9, 48), "bfloat16")
    array = RNG.normal(size=(2, 9, 48)).astype(x.dtype)
    y, gradient = map(np.asarray, sg.compile([x], packed_layer(x), device=gpu, mode="check")(array))
    expected = expected_of([*map(heads_of, np.split(array, 3, 2))], heads_of(y), causal=True)
    assert_within_rounding(map(heads_of, [y, *np.split(gradient, 3, 2)]), expected, "bfloat16")


@pytest.mark.real_gpu("the emulator has none of cuDNN's engines")
@pytest.mark.parametrize(
    ("width", "causal", "mask_shape", "options"),
    [
        (64, True, None, {}),
        (128, False, None, {"deterministic": True}),
        (32, False, (None, 1, 1, None), {}),
        (64, True, (1, None, None, None), {}),
        (64, False, None, {"workspace_limit": 0}),
    ],
)
def test_cuda_engines(gpu, width, causal, mask_shape, options):
    function = compiled(gpu, width, width, "bfloat16", causal, mask_shape, **options)
    for queries, keys in (128, 128), (77, 601):
        assert_agrees(
            function, (queries, keys, width, width, (2, 3)), "bfloat16", causal, mask_shape
        )


def test_nvrtc_accepts_the_kernels(build_for_cuda):
    x = sg.tensor("x", (None, None, 48), "bfloat16")
    assert build_for_cuda([x], packed_layer(x)).folder.is_dir()
