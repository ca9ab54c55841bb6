"""Indexing beyond the table: bounds known only in a call, random keys, duplicates, bad indices."""

from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import symgraph as sg
from tests.ops.oracle import NUMPY

BOUNDS = (-(2**63), -9, -5, -2, -1, 0, 1, 3, 5, 9, 2**63 - 1)
STEPS = (1, 2, -1, -3)


def test_slices_with_integer_inputs(how):
    x, start, stop = sg.vector("x"), sg.scalar("start", "int64"), sg.scalar("stop", "int64")
    windows = [slice(start, stop, step) for step in STEPS]
    outputs = [y for w in windows for y in (x[w], x.at[w].set(-1), sg.grad((x[w] ** 2).sum(), x))]
    function = sg.compile([x, start, stop], outputs, **how)
    for size, first, last in product((0, 5), BOUNDS, BOUNDS):
        values = np.arange(1, size + 1, dtype="float32")
        results = iter(function(values, first, last))
        for step in STEPS:
            inside = np.isin(values, values[first:last:step])
            expected = values[first:last:step], np.where(inside, -1, values), 2 * values * inside
            for array in expected:
                assert_array_equal(next(results), array, f"{size}: [{first}:{last}:{step}]")


def test_bounds_computed_from_data(how):
    x, narrow = sg.vector("x"), sg.scalar("narrow", "uint8")
    tail = x[x.argmax() :]
    positives = (x > 0).sum()
    outputs = [
        tail,
        tail[: tail.argmin()],
        sg.grad(tail.sum(), x),
        sg.arange(positives),
        x[:positives].sum(),
        x[narrow - np.uint8(3) :],
    ]
    function = sg.compile([x, narrow], outputs, **how)
    for listed, offset in ([1, 9, 4, -2, 3], 1), ([-1, -3], 4), ([2, 1, 0, 5], 3):
        values = np.array(listed, "float32")
        rest, count = values[values.argmax() :], (values > 0).sum()
        expected = [
            rest,
            rest[: rest.argmin()],
            np.arange(len(values)) >= values.argmax(),
            np.arange(count),
            values[:count].sum(),
            values[(offset - 3) % 256 :],
        ]
        for result, array in zip(function(values, offset), expected, strict=True):
            assert_array_equal(result, array)


def test_bounds_from_a_shared_integer(how):
    rows = np.arange(14, dtype="float32").reshape(7, 2)
    data, step = sg.shared(rows), sg.shared(np.int32(0))
    batch = sg.compile([], data[step * 3 : (step + 1) * 3] * 2, updates={step: step + 1}, **how)
    for number in range(4):
        assert_array_equal(batch(), rows[number * 3 : number * 3 + 3] * 2)


def random_key(rng, shape):
    def bound(size):
        return None if rng.random() < 0.3 else int(rng.integers(-size - 2, size + 3))

    def entry(size):
        match rng.integers(4):
            case 0:
                return int(rng.integers(-size, size))
            case 1:
                return rng.integers(-size, size, [(2,), (1,), (3, 1), (3, 2), ()][rng.integers(5)])
        return slice(bound(size), bound(size), [None, 1, 2, -1, -2][rng.integers(5)])

    key = [entry(size) for size in shape]
    first, last = sorted(rng.integers(0, len(shape) + 1, 2))
    if rng.random() < 0.5:
        key[first:last] = [...]
    for _ in range(rng.integers(3)):
        key.insert(rng.integers(len(key) + 1), None)
    return tuple(key)


@pytest.mark.parametrize("is_open", [False, True])
def test_random_keys(is_open, how):
    rng = np.random.default_rng(is_open)
    array = np.arange(120, dtype="int32").reshape(3, 4, 5, 2)
    x = sg.tensor("x", [None] * 4 if is_open else array.shape, "int32")
    cases = []
    for _ in range(50 if how.get("mode") == "reference" else 6):
        key = random_key(rng, array.shape)
        new = rng.integers(-99, 0, array[key].shape, "int32")
        cases += [
            (f"x[{key}]", x[key], array[key]),
            (f"set {key}", x.at[key].set(new), NUMPY["at"](array)[key].set(new)),
            (f"add {key}", x.at[key].add(new), NUMPY["at"](array)[key].add(new)),
        ]
    results = sg.compile([x], [output for _, output, _ in cases], **how)(array)
    for (name, _, expected), result in zip(cases, results, strict=True):
        assert_array_equal(np.asarray(result), expected, name, strict=True)


def scatters():
    ids, values = sg.vector("ids", "int32"), sg.tensor("values", (None, 3))
    table = sg.zeros((7, 3), "float32")
    outputs = [table.at[ids].add(values), table.at[ids].set(values)]
    outputs += [table[:, 0].at[ids].add(values[:, 0]), sg.zeros(7, "int64").at[ids].add(1)]
    return [ids, values], outputs


@pytest.mark.parametrize("deterministic", [False, True])
def test_scatter_with_many_duplicates(deterministic, how):
    rng = np.random.default_rng(0)
    ids = rng.integers(-6, 0, 50_000, "int32")
    values = rng.integers(-8, 9, (len(ids), 3)).astype("float32")
    sums, last = np.zeros((2, 7, 3))
    np.add.at(sums, ids, values)
    last[ids] = values
    results = sg.compile(*scatters(), deterministic=deterministic, **how)(ids, values)
    expected = [sums, last, sums[:, 0], np.bincount(ids + 7)]
    for result, array in zip(results, expected, strict=True):
        assert_array_equal(result, array)


def test_deterministic_scatter_rounds_alike_in_every_call(device):
    rng = np.random.default_rng(0)
    ids, values = rng.integers(0, 7, 50_000), rng.normal(size=(50_000, 3))
    function = sg.compile(*scatters(), deterministic=True, device=device)
    assert len({np.asarray(function(ids, values)[0]).tobytes() for _ in range(5)}) == 1


def test_deterministic_scatter_builds_without_float_atomics(build_for_cuda):
    assert "Sum<float>::merge_atomically" in build_for_cuda(*scatters()).source
    source = build_for_cuda(*scatters(), deterministic=True).source
    assert "Sum<float>::merge_atomically" not in source


def test_bad_indices_raise(how):
    x, position = sg.vector("x"), sg.scalar("position", "int64")
    read, written = sg.vector("read", "int64"), sg.vector("written", "int64")
    outputs = [x[read][:1], x.at[written].add(1.0), x[position]]
    function = sg.compile([x, read, written, position], outputs, **how)
    values = [1, 2, 3]
    for bad in (3, -4, 2**63 - 1, -(2**63)):
        for arguments in ([0, bad], [0], 0), ([0], [bad, 0], 0), ([0], [0], bad):
            with pytest.raises(IndexError, match=r"out of bounds.*test_indexing\.py"):
                np.asarray(function(values, *arguments)[0])
    with pytest.raises(IndexError):
        np.asarray(function([], [0], [], 0)[0])
    assert_array_equal(function(values, [-1], [0], -3)[1], [2, 2, 3])


@pytest.mark.parametrize(
    ("key", "error", "message"),
    [
        (2, IndexError, "index 2 is out of bounds for axis 0"),
        ((0, -4), IndexError, "index -4 is out of bounds for axis 1"),
        ((0, 0, 0), IndexError, "too many"),
        ((..., ...), IndexError, "one ellipsis"),
        (1.5, IndexError, "must hold integers"),
        ([True, False], IndexError, "boolean mask"),
        (slice(None, None, 0), ValueError, "step"),
        (slice(1.5, None), TypeError, "integer"),
    ],
)
def test_keys_that_are_refused_at_once(key, error, message):
    with pytest.raises(error, match=message):
        sg.tensor("x", (2, 3))[key]
