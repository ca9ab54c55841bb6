"""Real pygpu arrays, in and out. Debian's python3-pygpu needs its Python 3.11 and NumPy 1.24."""

import gc

import numpy as np
import pytest

import symgraph as sg


@pytest.fixture(scope="module")
def pygpu(gpu):
    return pytest.importorskip("pygpu")


@pytest.fixture(scope="module")
def context(pygpu):
    return pygpu.init("cuda0")


def test_its_arrays_are_arguments(pygpu, context):
    host = np.arange(24, dtype="float32").reshape(4, 6)
    x = sg.matrix("x")
    for f in (sg.compile([x], x * 2, device="cuda"), sg.compile([x], x * 2)):
        for view in (lambda a: a, lambda a: a[1:], lambda a: a.T, lambda a: a[::-1, 1::2]):
            given = pygpu.array(host, context=context, cls=pygpu._array.ndgpuarray)
            np.testing.assert_array_equal(f(view(given + 1)), 2 * view(host + 1))


def test_its_arrays_are_shared_values(pygpu, context):
    given = pygpu.array(np.ones(3, "float32"), context=context, cls=pygpu._array.ndgpuarray)
    w = sg.shared(given)
    double = sg.compile([], [], updates={w: w * 2}, device="cuda")
    double()
    assert (w.get_value().tolist(), np.asarray(given).tolist()) == ([2] * 3, [1] * 3)
    w.set_value(given * 5)
    double()
    assert w.get_value().tolist() == [10] * 3


def test_a_result_becomes_one_without_a_copy(pygpu, context):
    x = sg.matrix("x", "int32")
    f = sg.compile([x], x + 1, device="cuda")
    result = f([[1, 2], [3, 4]])
    converted = result.to_pygpu(context)
    assert isinstance(converted, pygpu.gpuarray.GpuArray)
    assert converted.gpudata == result.__cuda_array_interface__["data"][0]
    del result
    gc.collect()
    f([[0, 0], [0, 0]])
    assert np.asarray(converted.view(pygpu._array.ndgpuarray) * 2).tolist() == [[4, 6], [8, 10]]
    assert np.asarray(f(converted).to_pygpu()).tolist() == [[3, 4], [5, 6]]
