"""The CPU's skeletons at the edges of their blocks, strips and parts."""

import numpy as np
import pytest

import symgraph as sg

rng = np.random.default_rng(0)


def whole_numbers(*shape, dtype="float32"):
    """Their sums are exact in any order."""
    return rng.integers(-8, 9, shape).astype(dtype)


def assert_all_equal(results, expected):
    for number, (result, wanted) in enumerate(zip(results, expected, strict=True)):
        np.testing.assert_array_equal(result, wanted, f"result {number}")


def moves(x):
    return [x[::-1, :, ::-1] + 1, x.transpose(2, 0, 1), x.transpose(0, 2, 1), x[:, 0, None] * x]


def folds(x):
    return [
        *(x.sum(axis) for axis in (None, 0, 1, 2, (0, 2), (0, 1))),
        *((x + 1).max(axis) for axis in (None, 0, 2)),
        x.min(2),
        x[:, ::-1].sum((1, 2)),
        (x > 7).any(2),
    ]


EDGES = [(1, 1, 1), (3, 5, 7), (2, 33, 40), (700, 3, 2), (2, 3, 511), (5, 2, 1025), (3, 256, 550)]


@pytest.mark.parametrize("build", [moves, folds])
@pytest.mark.parametrize("dtype", ["float32", "int64"])
def test_open_shapes_around_the_edges_of_blocks(build, dtype):
    x = sg.tensor("x", (None,) * 3, dtype)
    f = sg.compile([x], build(x))
    for shape in [*EDGES, (1, 2, 70_001), (70_001, 2, 1)]:
        values = whole_numbers(*shape, dtype=dtype)
        assert_all_equal(f(values), build(values))


@pytest.mark.parametrize("shape", [(3, 256, 550), (130, 9, 512), (2, 1500, 3), (3, 2, 4)], ids=str)
def test_known_shapes_around_the_edges_of_blocks(shape):
    x, values = sg.tensor("x", shape), whole_numbers(*shape)
    assert_all_equal(sg.compile([x], moves(x) + folds(x))(values), moves(values) + folds(values))


def test_a_nan_wins_an_extremum_from_any_place_in_a_row():
    x = sg.matrix("x")
    f = sg.compile([x], [x.max(1), (-x).min(1)])
    values = np.where(np.eye(555), np.nan, whole_numbers(555, 555))
    assert np.isnan(f(values)).all()


def marked(np_, x, labels):
    mask = np_.arange(x.shape[1]) == labels[:, None]
    picked, top = np_.where(mask, x, 0).sum(1), np_.where(mask, 9, x).max(1)
    others = np_.where(mask, 0, x).sum(1)
    return [picked, top, others, np_.where(mask, top[:, None], x - picked[:, None])]


@pytest.mark.parametrize("length", [None, 1030])
def test_a_marked_position_may_be_anywhere_or_outside_the_row(length):
    x, labels = sg.tensor("x", (None, length)), sg.vector("labels", "int64")
    f = sg.compile([x, labels], marked(sg, x, labels))
    positions = np.array([-(2**40), -1, 0, 1, 511, 512, 1023, 1024, 1029, 1030, 2**32 + 5])
    values = whole_numbers(len(positions), 1030)
    assert_all_equal(f(values, positions), marked(np, values, positions))


def test_positions_that_wrap_in_a_narrow_type_are_all_marked():
    x, labels = sg.tensor("x", (2, 600)), sg.vector("labels", "int8")
    mask = sg.arange(600).astype("int8") == labels[:, None]
    values = whole_numbers(2, 600)
    found = sg.compile([x, labels], sg.where(mask, x, 0).sum(1))(values, [3, 100])
    np.testing.assert_array_equal(found, [values[0, 3::256].sum(), values[1, 100::256].sum()])


def across_and_along(x):
    centred = x - x.max(-1, keepdims=True)
    leading = tuple(range(x.ndim - 1))
    return [centred, centred.sum(leading), (centred * x).min(leading)]


@pytest.mark.parametrize("rows", [(0,), (1,), (1000,), (3, 333)], ids=str)
def test_rows_tally_their_columns(rows):
    x = sg.tensor("x", (*[None] * len(rows), 700))
    count = 3 if all(rows) else 2  # No rows have no minimum.
    values = whole_numbers(*rows, 700)
    f = sg.compile([x], across_and_along(x)[:count])
    assert "tally0" in f.source
    expected = across_and_along(values) if all(rows) else [values, np.zeros(700)]
    assert_all_equal(f(values), expected)


def test_a_costly_value_is_both_tallied_and_used_in_a_later_sweep():
    def build(np_, x):
        h, powers = np_.tanh(x), np_.exp(x)
        shares = powers / powers.sum(1, keepdims=True)
        return [h - h.mean(1, keepdims=True), h.sum(0), shares.mean(0), shares.argmax(1)]

    x, values = sg.tensor("x", (None, 512), "float64"), rng.standard_normal((300, 512))
    f = sg.compile([x], build(sg, x))
    assert "tally0" in f.source
    for result, expected in zip(f(values), build(np, values), strict=True):
        np.testing.assert_allclose(result, expected, 1e-12, 1e-13)


@pytest.mark.parametrize("shape", [(1, 5000), (3, 40_000), (20_000, 7), (300, 300)], ids=str)
def test_threads_keep_their_own_row_between_sweeps(shape):
    x, values = sg.matrix("x"), rng.standard_normal(shape, "float32")
    powers = np.exp(values.astype("float64"))
    found = sg.compile([x], sg.nn.softmax(x))(values)
    np.testing.assert_allclose(found, powers / powers.sum(1, keepdims=True), rtol=2e-6)


@pytest.mark.parametrize("length", [2, 3, 4])
def test_short_rows_take_a_lane_each(length):
    x, labels = sg.tensor("x", (None, length), "float64"), sg.vector("labels", "int64")
    losses = sg.nn.cross_entropy(x, labels, reduction="none")
    f = sg.compile([x, labels], [losses, sg.grad(losses.sum(), x)])
    assert "fold_strip" not in f.source
    values, classes = rng.standard_normal((3001, length)), rng.integers(length, size=3001)
    shares = np.exp(values) / np.exp(values).sum(1, keepdims=True)
    found, gradient = f(values, classes)
    np.testing.assert_allclose(found, -np.log(shares[range(3001), classes]), 1e-12)
    np.testing.assert_allclose(gradient, shares - np.eye(length)[classes], 0, 1e-14)
    with pytest.raises(IndexError):
        f(values, classes + 1)


def test_a_bad_index_late_in_a_long_loop_is_reported():
    x, index = sg.vector("x"), sg.vector("index", "int64")
    positions = np.zeros(300_000, "int64")
    positions[-3] = 77
    for output in (sg.exp(x[index]), sg.exp(x[index]).sum()):
        with pytest.raises(IndexError, match="77"):
            sg.compile([x, index], output)(np.ones(5), positions)
