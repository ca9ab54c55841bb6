"""`concat_examples` and the converters that share its rules."""

import gc
import time

import ml_dtypes
import numpy as np
import pytest

import symgraph as sg
from symgraph.data import ConcatWithAsyncTransfer, Conveyor, concat_examples, prefetch, to_device


@pytest.fixture(params=["plain", "async", "prefetch"])
def concat(request, device):
    convert = {
        "plain": concat_examples,
        "async": ConcatWithAsyncTransfer(),
        "prefetch": lambda batch, device, padding: next(prefetch([batch], device, padding)),
    }[request.param]
    return lambda batch, padding=None: convert(batch, device, padding)


def same(result, expected, dtype):
    np.testing.assert_array_equal(np.asarray(result), np.array(expected, dtype), strict=True)


def test_arrays_tuples_and_dicts_keep_their_form(concat, device):
    images = np.arange(12, dtype="float32").reshape(3, 2, 2)
    stacked = concat(list(images[:, ::-1]))
    assert isinstance(stacked, np.ndarray if device == "cpu" else sg.DeviceArray)
    same(stacked, images[:, ::-1], "float32")

    pair = concat(list(zip(images, [7, 8, 9], strict=True)))
    assert isinstance(pair, tuple)
    same(pair[0], images, "float32")
    same(pair[1], [7, 8, 9], "int64")

    named = concat([{"x": [1.5], "y": True}, {"y": False, "x": [2]}])
    assert list(named) == ["x", "y"]
    same(named["x"], [[1.5], [2]], "float64")
    same(named["y"], [True, False], "bool")


def test_padding_grows_every_axis(concat):
    rng = np.random.default_rng(0)
    for rank in (1, 2, 3):
        arrays = [rng.integers(1, 9, rng.integers(0, 5, rank), "int16") for _ in range(6)]
        largest = np.max([array.shape for array in arrays], axis=0)
        padded = [
            np.pad(a, [(0, n) for n in largest - a.shape], constant_values=-1) for a in arrays
        ]
        same(concat(arrays, -1), padded, "int16")


def test_each_field_may_have_its_own_padding(concat):
    first, second = concat([([1], [1.0, 2.0]), ([2, 3], [3.0])], (0, np.nan))
    same(first, [[1, 0], [2, 3]], "int64")
    same(second, [[1, 2], [3, np.nan]], "float64")
    named = concat([{"a": [1], "b": 1}, {"a": [2, 3], "b": 2}], {"a": 9, "b": None})
    same(named["a"], [[1, 9], [2, 3]], "int64")


def test_the_dtype_is_promoted_over_all_examples(concat):
    same(concat([[1, 2], [0.5]], 0), [[1, 2], [0.5, 0]], "float64")
    same(concat([np.array([1], "uint8"), np.array([-1], "int8")]), [[1], [-1]], "int16")
    same(concat([np.array([1], ">f4")] * 2), [[1], [1]], "float32")
    brain = np.ones(2, ml_dtypes.bfloat16)
    same(concat([brain, brain[:1]], 0.5), [[1, 1], [1, 0.5]], ml_dtypes.bfloat16)
    same(concat([brain, np.ones(2, "float16")]), np.ones((2, 2)), "float32")


def test_ragged_and_empty_lists(concat):
    same(concat([[], [4, 5]], -1), [[-1, -1], [4, 5]], "int64")
    same(concat([[[1], [2, 3]], []], 0), [[[1, 0], [2, 3]], [[0, 0], [0, 0]]], "int64")
    assert concat([[], []]).shape == (2, 0)
    assert concat([[[], []], [[], []]]).shape == (2, 2, 0)
    same(concat([[[], [], []], [[1]]], -1), [[[-1]] * 3, [[1], [-1], [-1]]], "int64")
    mixed = concat([[[1.5], [1.5, 2]], [[1], [1, 2]]], 0.5)
    same(mixed, [[[1.5, 0.5], [1.5, 2]], [[1, 0.5], [1, 2]]], "float64")


@pytest.mark.parametrize(
    ("batch", "padding", "message"),
    [
        ([], None, "the batch is empty"),
        (
            [(0, [1]), (0, [1, 2])],
            None,
            r"field 1 differ: \(1,\) in example 0 and \(2,\) in example 1; pass a padding",
        ),
        ([[[1], [2, 3]]], None, "the rows within the examples differ.*pass a padding value"),
        ([[[], []], [[], [], []]], None, "pass a padding value"),
        ([[1], [[1]]], 0, "padding cannot add axes"),
        ([(1, 2), (1,)], None, "example 1 does not have the same fields"),
        ([{"a": 1}, {"b": 1}], None, "example 1 does not have the same fields"),
        ([(1, 2)], (0,), "the padding must be one value, or have one for each field"),
        ([np.ones(1, "uint8")], -1, "the padding -1 cannot be held by uint8"),
        ([[1]], 0.5, "cannot be held by int64"),
        ([[1]], np.nan, "cannot be held by int64"),
        ([[True]], 2, "cannot be held by bool"),
        ([np.ones(1, "float16")], 1e9, "cannot be held by float16"),
        ([[1]], [0, 0], "cannot be held"),
    ],
)
def test_bad_batches_raise(concat, batch, padding, message):
    with pytest.raises(ValueError, match=message):
        concat(batch, padding)


def test_devices_go_by_name_or_number(device):
    x = np.arange(3)
    assert to_device(None, x) is x
    moved = to_device(-1 if device == "cpu" else 0, x)
    assert to_device(device, moved) is moved
    same(to_device("cpu", moved), x, "int64")
    assert type(concat_examples([moved, moved])) is type(moved)

    @sg.data.converter()
    def where(batch, device):
        return device

    assert (where([], None), where([], -1), where([], device=device)) == (
        None,
        sg.Device("cpu"),
        sg.Device(device),
    )


def test_a_conveyor_keeps_order_dtypes_and_earlier_arrays(device):
    conveyor = Conveyor(device)
    sent = [np.full(4, 1.5, "float32"), np.full(4, 7, "int32"), np.arange(90_000), np.ones((0, 2))]
    received = []
    for array in sent * 3:
        source = array.copy()
        conveyor.put(source)
        source[...] = 0
        received.append(conveyor.get(sync=len(received) % 2 == 0))
    for array in sent:
        conveyor.put(array)
    received += [conveyor.get() for _ in sent]
    for result, array in zip(received, sent * 4, strict=True):
        same(result, array, array.dtype)
    with pytest.raises(IndexError, match="the conveyor is empty"):
        conveyor.get()


def test_prefetch_yields_all_batches_before_an_error(device):
    def batches():
        buffer = np.zeros(2)
        for k in range(5):
            buffer[:] = k
            yield [buffer]
        raise OSError("the disk is gone")

    seen = []
    with pytest.raises(OSError, match="the disk is gone"):
        seen.extend(prefetch(batches(), device))
    assert [batch.tolist() for batch in seen] == [[[k, k]] for k in range(5)]
    assert list(prefetch([], device)) == []


def test_the_source_can_be_used_again_after_an_early_stop(device):
    def slowly():
        for k in range(20):
            time.sleep(0.01)
            yield [k]

    source = slowly()
    first = prefetch(source, device)
    assert next(first).tolist() == [0]
    first.close()
    rest = [batch.tolist()[0] for batch in prefetch(source, device)]
    assert rest[0] <= 4 and rest == list(range(rest[0], 20))


def test_uploads_in_a_garbage_cycle_are_finalized_safely(device):
    consumer = sg.Stream(device) if device == "cuda" else None
    cycle = [Conveyor(device), ConcatWithAsyncTransfer(None, consumer)([[1, 2]], device)]
    cycle[0].put(np.ones(1000))
    cycle.append(cycle)
    del cycle, consumer
    gc.collect()
    same(concat_examples([[3]], device), [[3]], "int64")
    sg.synchronize(device)
