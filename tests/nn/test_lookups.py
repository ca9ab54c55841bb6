"""Embeddings, segment sums and the SVM loss: the layers that integer data steers."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal
from torch.nn import functional

import symgraph as sg
from tests.nn.comparison import Comparison, open_tensor


def embedding():
    def theirs(indices, table):
        return [functional.embedding(indices + 1, functional.pad(table, (0, 0, 1, 0)), 0)]

    inputs = [open_tensor(2, "int32"), open_tensor(2)]
    return Comparison(inputs, lambda *operands: [sg.nn.embedding(*operands)], theirs)


def segment_sum():
    def theirs(values, ids, count):
        return [values.new_zeros((count, *values.shape[1:])).index_add(0, ids, values)]

    inputs = [open_tensor(3), open_tensor(1, "int64"), open_tensor(0, "int32")]
    return Comparison(inputs, lambda *operands: [sg.segment_sum(*operands)], theirs)


def svm_loss():
    def theirs(scores, labels):
        signs = 2 * functional.one_hot(labels, scores.shape[1]) - 1
        shortfalls = torch.relu(1 - signs * scores)
        return [shortfalls.mean(), shortfalls.square().mean()]

    return Comparison(
        [open_tensor(2, "float32"), open_tensor(1, "int32")],
        lambda *operands: [sg.nn.svm_loss(*operands, squared=s) for s in (False, True)],
        theirs,
    )


def test_embedding_agrees_with_torch(how):
    comparison, rng = embedding().compile(**how), np.random.default_rng(0)
    edges = [(0, 2, 3, 4), (2, 0, 0, 4), (2, 2, 3, 0), (65_536, 1, 5, 3), (2, 1, 3, 65_536)]
    for *shape, rows, width in [*rng.integers(1, 12, (8, 4)), *edges, (9, 9, 65_536, 2)]:
        comparison.check(rng, rng.integers(-1, rows, shape), rng.standard_normal((rows, width)))


def test_embedding_gives_zeros_at_minus_one_and_refuses_the_rest(how):
    indices, table, seed = sg.vector("indices", "int64"), sg.matrix("table"), sg.matrix("seed")
    rows = sg.nn.embedding(indices, table)
    function = sg.compile([indices, table, seed], [rows, sg.vjp(rows, table, seed)], **how)
    values, seeds = [[0, 1], [2, 3], [4, 5]], [[1, 2], [np.nan, np.inf], [3, 4]]
    for bad in 3, -2, 2**40:
        with pytest.raises(IndexError, match=f"embedding: .*index {bad} .* 3 rows"):
            np.asarray(function([2, bad, 2], values, seeds)[0])
    found, gradient = function([2, -1, 2], values, seeds)
    assert_array_equal(found, [[4, 5], [0, 0], [4, 5]])
    assert_array_equal(gradient, [[0, 0], [0, 0], [4, 6]])
    assert_array_equal(function([-1], [[np.nan, np.inf]], [[1, 1]])[0], [[0, 0]])


def test_segment_sum_agrees_with_torch(how):
    comparison, rng = segment_sum().compile(**how), np.random.default_rng(1)
    edges = [(0, 2, 3, 4), (0, 2, 3, 0), (2, 0, 3, 4), (65_536, 1, 2, 3), (5, 1, 65_536, 2)]
    for *shape, count in [*rng.integers(1, 12, (8, 4)), *edges, (70_000, 1, 1, 65_536)]:
        comparison.check(rng, rng.standard_normal(shape), rng.integers(0, count, shape[0]), count)


def test_segment_sum_widens_halves_and_refuses_bad_ids(how):
    values, ids = sg.vector("values", "float16"), sg.vector("ids", "int32")
    count = sg.scalar("count", "int32")
    function = sg.compile([values, ids, count], sg.nn.segment_sum(values, ids, count), **how)
    for bad in 3, -1:
        with pytest.raises(IndexError, match=f"segment_sum: .*id {bad} .* 3 segments"):
            np.asarray(function([1, 2], [0, bad], 3))
    with pytest.raises(IndexError, match="segment_sum"):
        np.asarray(function([1], [0], 0))
    with pytest.raises(ValueError, match="a size is negative"):
        function([], [], -1)
    with pytest.raises(ValueError, match="one id for each row"):
        function([1, 2], [0], 3)
    sums = function(np.ones(4096), np.ones(4096, int), 2)
    assert_array_equal(np.asarray(sums), np.float16([0, 4096]), strict=True)


def test_segment_sum_over_two_axes_of_ids():
    assert_array_equal(sg.segment_sum([[1, 2], [4, 8]], [[2, 0], [2, 2]], 3).eval(), [2, 0, 13])


def test_svm_loss_agrees_with_torch(how):
    comparison, rng = svm_loss().compile(**how), np.random.default_rng(2)
    for shape in [*rng.integers(1, 40, (8, 2)), (0, 3), (65_536, 3), (2, 65_536)]:
        scores = np.round(rng.normal(0, 8, shape)) / 4  # Some lie on the hinge.
        comparison.check(rng, scores, rng.integers(0, shape[1], shape[0]))


def test_builds_for_cuda(build_for_cuda):
    layers = embedding(), segment_sum(), svm_loss()
    build_for_cuda([x for c in layers for x in c.inputs], [y for c in layers for y in c.outputs])


@pytest.mark.parametrize(
    ("layer", "arguments", "error", "message"),
    [
        ("embedding", ([0.0], np.ones((2, 2))), TypeError, "must be integers"),
        ("embedding", ([0], np.ones(2)), ValueError, r"must be \(rows, width\)"),
        ("embedding", (np.uint64([2**64 - 1]), np.ones((2, 2))), IndexError, "out of bounds"),
        ("embedding", ([0], np.ones((0, 2))), IndexError, "a table of 0 rows"),
        ("segment_sum", ([1.0], [0.0], 1), TypeError, "must be integers"),
        ("segment_sum", ([1.0], [[0]], 1), ValueError, "one id for each row"),
        ("segment_sum", ([1.0], [0], 1.5), TypeError, "integer"),
        ("svm_loss", (np.ones((2, 3)), [0, 3]), IndexError, "label 3 is out of range"),
        ("svm_loss", (np.ones((2, 3)), [0]), ValueError, "one label for each sample"),
        ("svm_loss", (np.ones((1, 3)), [0.0]), TypeError, "must be integers"),
    ],
)
def test_bad_arguments(layer, arguments, error, message):
    with pytest.raises(error, match=f"{layer}: .*{message}"):
        getattr(sg.nn, layer)(*arguments).eval()


def test_an_empty_table_gives_zeros_for_padding(how):
    indices, table = sg.vector("indices", "int32"), sg.matrix("table")
    f = sg.compile([indices, table], sg.nn.embedding(indices, table), **how)
    assert f([-1, -1], np.zeros((0, 2))).tolist() == [[0, 0], [0, 0]]
