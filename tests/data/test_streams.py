"""Batch k holds k. Whichever stream is delayed, step k must see only k."""

import numpy as np
import pytest
import torch

import symgraph as sg

pytestmark = pytest.mark.usefixtures("gpu")
STEPS = 40


def delay(stream, milliseconds=3):
    with torch.cuda.stream(torch.cuda.ExternalStream(stream.handle)):
        torch.cuda._sleep(int(milliseconds * 2e6))


def batch(k):
    return [np.full(50_000 + 1000 * ((k + n) % 7), k, "float32") for n in range(4)]


@pytest.fixture
def extremes():
    x = sg.matrix("x")
    real = sg.where(x == -1, x[0, 0], x)
    return sg.compile([x], sg.stack([real.min(), real.max()]), device="cuda")


@pytest.mark.parametrize("delayed", ["copy", "compute"])
def test_async_transfer_orders_both_streams(extremes, delayed):
    copy = sg.Stream("cuda")
    convert = sg.data.ConcatWithAsyncTransfer(copy)
    results = []
    for k in range(STEPS):
        delay(copy if delayed == "copy" else extremes.device.stream)
        results.append(extremes(convert(batch(k), "cuda", -1)))
    assert [result.tolist() for result in results] == [[k, k] for k in range(STEPS)]


def test_prefetch_waits_for_slow_steps(extremes):
    results = []
    for x in sg.data.prefetch(map(batch, range(STEPS)), "cuda", -1):
        delay(extremes.device.stream)
        results.append(extremes(x))
    assert [result.tolist() for result in results] == [[k, k] for k in range(STEPS)]


@pytest.mark.parametrize("delayed", ["copy", "compute"])
def test_another_library_s_compute_stream_is_ordered_too(delayed):
    copy, compute = sg.Stream("cuda"), sg.Stream("cuda", torch.cuda.Stream())
    convert = sg.data.ConcatWithAsyncTransfer(copy, compute)
    results = []
    with torch.cuda.stream(torch.cuda.ExternalStream(compute.handle)):
        for k in range(STEPS):
            delay(copy if delayed == "copy" else compute)
            results.append(torch.from_dlpack(convert(batch(k), 0, k)).aminmax())
        assert [[float(end) for end in result] for result in results] == [
            [k, k] for k in range(STEPS)
        ]


def test_a_new_size_does_not_wait_for_the_compute_stream():
    conveyor, compute = sg.data.Conveyor("cuda"), sg.Device("cuda").stream
    gate = torch.cuda.Event()
    delay(compute, 3000)
    gate.record(torch.cuda.ExternalStream(compute.handle))
    for size in (10, 100_000, 5, 300_000):
        conveyor.put(np.ones(size))
        conveyor.get(sync=True)
    assert not gate.query()
