"""Indexing beyond the table: bounds known only in a call, random keys, duplicates, bad indices."""

from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import symgraph as sg
from symgraph.compiler.bind_sizes import bind_sizes
from symgraph.compiler.function_graph import prepare
from symgraph.compiler.options import Options, Target
from symgraph.compiler.passes import scheduled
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


def random_key(rng, shape, slip=0.0):
    """A key for this shape. `slip` is the chance that an entry is made for a wrong size."""

    def bound(size):
        return None if rng.random() < 0.3 else int(rng.integers(-size - 2, size + 3))

    def entry(sizes):
        size = sizes[0] + 2 * (rng.random() < slip)
        match rng.integers(6):
            case 0:
                return int(rng.integers(-size, size))
            case 1:
                return rng.integers(-size, size, [(2,), (1,), (3, 1), (3, 2), ()][rng.integers(5)])
            case 2:  # Two are set, so that the mask broadcasts with the arrays.
                covered = (size, *sizes[1 : rng.integers(1, 4)])
                return rng.permutation(np.prod(covered)).reshape(covered) < 2
        return slice(bound(size), bound(size), [None, 1, 2, -1, -2][rng.integers(5)])

    key, axis = [], 0
    while axis < len(shape):
        key.append(entry(shape[axis:]))
        axis += key[-1].ndim if is_mask(key[-1]) else 1
    first, last = sorted(rng.integers(0, len(key) + 1, 2))
    if rng.random() < 0.5:
        key[first:last] = [...]
    for _ in range(rng.integers(3)):
        key.insert(rng.integers(len(key) + 1), True if rng.random() < 0.2 else None)
    if rng.random() < slip:
        key.insert(rng.integers(len(key) + 1), [..., 0, [0, 1, 0], [0.5]][rng.integers(4)])
    return tuple(key)


def is_mask(item):
    return isinstance(item, np.ndarray) and item.dtype == bool


def with_inputs(key, arguments):
    """The key with an input for each array and step. Their values are added to `arguments`."""

    def given(value):
        arguments[variable := sg.tensor(None, np.shape(value), np.asarray(value).dtype)] = value
        return variable

    def entry(item):
        if isinstance(item, slice) and item.step:
            return slice(item.start, item.stop, given(item.step))
        return given(item) if isinstance(item, np.ndarray) else item

    return tuple(map(entry, key))


@pytest.mark.parametrize("is_open", [False, True])
def test_random_keys(is_open, how):
    rng = np.random.default_rng(is_open)
    array = np.arange(120, dtype="int32").reshape(3, 4, 5, 2)
    x = sg.tensor("x", [None] * 4 if is_open else array.shape, "int32")
    cases, arguments = [], {x: array}
    for number in range(60 if how.get("mode") == "reference" else 6):
        key = random_key(rng, array.shape)
        ours = with_inputs(key, arguments) if number % 2 else key
        shape = [size if rng.random() < 0.7 else 1 for size in array[key].shape]
        new = rng.integers(-99, 0, shape[rng.integers(len(shape) + 1) :], "int32")
        cases += [
            (f"x[{key}]", x[ours], array[key]),
            (f"set {key}", x.at[ours].set(new), NUMPY["at"](array)[key].set(new)),
            (f"add {key}", x.at[ours].add(new), NUMPY["at"](array)[key].add(new)),
        ]
    function = sg.compile([*arguments], [output for _, output, _ in cases], **how)
    for (name, _, expected), result in zip(cases, function(*arguments.values()), strict=True):
        assert_array_equal(np.asarray(result), expected, name, strict=True)


def test_random_keys_fail_where_numpy_does():
    rng, array = np.random.default_rng(2), np.zeros((3, 4, 5, 2), "float32")
    failures = 0
    for number in range(150):
        key = random_key(rng, array.shape, slip=0.3)
        x = sg.tensor("x", [None] * 4 if number % 2 else array.shape)
        try:
            expected = array[key]
        except IndexError:
            failures += 1
            with pytest.raises(IndexError, match=r"index: .*test_indexing\.py"):
                arguments = {x: array}
                x[with_inputs(key, arguments) if number % 3 else key].eval(arguments)
        else:
            assert x[key].eval({x: array}).shape == expected.shape, key
    assert failures > 40


def test_steps_known_only_in_a_call(how):
    x, (start, stop, step) = sg.vector("x"), (sg.scalar(None, "int64") for _ in range(3))
    outputs = [x[start:stop:step], x[start::step], x[:stop:step], x.at[::step].set(0)]
    function = sg.compile([x, start, stop, step], outputs, **how)
    for size, a, b, c in product((0, 5), BOUNDS[::2], BOUNDS[::2], (*STEPS, *BOUNDS[::10])):
        values = np.arange(1, size + 1, dtype="float32")
        expected = values[a:b:c], values[a::c], values[:b:c], NUMPY["at"](values)[::c].set(0)
        for result, array in zip(function(values, a, b, c), expected, strict=True):
            assert_array_equal(result, array, f"{size}: [{a}:{b}:{c}]")
    with pytest.raises(ValueError, match="step of a slice is 0"):
        function([1], 0, 1, 0)


def test_forms_that_need_no_size_from_data():
    x, mask = sg.tensor("x", ("n", 3)), sg.tensor("mask", ("n",), "bool")
    assert x[:, [True, False, True]].type.shape == (x.type.shape[0], 2)
    assert x.repeat([2, 0, 3], 1).type.shape == (x.type.shape[0], 5)
    outputs = [x.at[x > 0].set(0), x.at[mask].add([1, 2, 3]), x.at[mask, 0].set(x.sum())]
    outputs.append(sg.roll(x, mask.sum(), 0))
    assert [y.type.shape for y in outputs] == [x.type.shape] * 4
    assert not bind_sizes(prepare([x, mask], outputs, None, None)).measured
    assert bind_sizes(prepare([x, mask], [x[mask]], None, None)).measured


def test_long_masks_and_counts(how):
    x, counts = sg.matrix("x"), sg.vector("counts", "int64")
    outputs = [sg.argwhere(x > 1), sg.grad(x[x > 1].sum(), x), x.repeat(counts, 0)]
    function = sg.compile([x, counts], outputs, **how)
    rng = np.random.default_rng(0)
    for shift in (0, -9, 9):
        values, each = rng.normal(shift, 1, (3001, 23)).astype("float32"), rng.integers(0, 3, 3001)
        expected = np.argwhere(values > 1), values > 1, values.repeat(each, 0)
        for result, array in zip(function(values, each), expected, strict=True):
            assert_array_equal(result, array)
    for bad, message in ([1, -1, 1], "-1 is negative"), ([1, 1], "one for each"):
        with pytest.raises(ValueError, match=f"repeat: .*{message}"):
            np.asarray(function(values[:3], bad)[2])


@pytest.mark.parametrize("shape", [("n", "c"), (4, 9, 50)])
def test_take_along_axis_fuses_with_its_gradient(shape):
    x, labels = sg.tensor("x", shape), sg.tensor("labels", shape[:-1], "int32")
    losses = sg.take_along_axis(sg.log(sg.nn.softmax(x)), labels[..., None], -1)
    graph = prepare([x, labels], [losses, sg.grad(losses.sum(), x)], None, None)
    assert len(scheduled(graph, Options(), Target("cpu")).steps) == 1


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
        ([True, False, True], IndexError, "a mask must have the shape"),
        (([0, 1], [0, 1, 2]), IndexError, "do not broadcast"),
        ("a", IndexError, "no index"),
        (slice(None, None, 0), ValueError, "step"),
        (slice(1.5, None), TypeError, "integer"),
    ],
)
def test_keys_that_are_refused_at_once(key, error, message):
    with pytest.raises(error, match=message):
        sg.tensor("x", (2, 3))[key]
