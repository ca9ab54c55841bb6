"""What test_ranks.py runs on each rank: on_ranks.py DEVICE CHECK ...

All ranks make all the data from one seed, so each knows what to expect.
"""

import multiprocessing
import os
import subprocess
import sys
from dataclasses import dataclass

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import symgraph as sg
from symgraph.distributed import all_reduce, broadcast, data_parallel
from symgraph.graph.dtypes import NAMES
from tests.distributed import network

DEVICE, *CHECKS = sys.argv[1:]
RANK, SIZE = sg.distributed.rank(), sg.distributed.size()
LAST = SIZE - 1
NATIVE, REFERENCE = {"device": DEVICE}, {"mode": "reference"}
CHECKED = {"device": DEVICE, "mode": "check"}


def called(function, *arguments):
    return [np.asarray(result) for result in function(*arguments)]


def samples(dtype):
    """A row for each rank, with the dtype's extremes and a NaN."""
    rows = np.random.default_rng(0).integers(0, 7, (SIZE, 6)).astype(dtype)
    if rows.dtype.kind in "iu":
        rows[0, 0], rows[LAST, 1] = np.iinfo(dtype).max, np.iinfo(dtype).min
    elif rows.dtype != bool:
        rows[0, 0], rows[LAST, 1], rows[0, 2] = np.nan, np.nan, -np.inf
    return rows


def values():
    few = ["bool", "uint32", "int64", "uint64", "float32", "float64"]
    for how, names in ((REFERENCE, [*NAMES, ml_dtypes.bfloat16]), (NATIVE, few)):
        inputs, outputs, expected = [], [], []
        for rows in map(samples, names):
            inputs.append(x := sg.tensor(None, (6,), rows.dtype))
            outputs += [all_reduce(x, op) for op in ("sum", "mean", "max", "min")]
            outputs.append(broadcast(x, LAST))
            with np.errstate(invalid="ignore"):
                expected += [rows.sum(0), rows.mean(0), rows.max(0), rows.min(0), rows[LAST]]
        f = sg.compile(inputs, outputs, **how)
        results = called(f, *(samples(name)[RANK] for name in names))
        for result, wanted in zip(results, expected, strict=True):
            assert result.dtype == wanted.dtype
            if wanted.dtype.kind in "iub":
                assert_array_equal(result, wanted)
            else:
                assert_allclose(result.astype(float), wanted.astype(float), rtol=1e-15)


def gradients_and_shapes():
    x, seed = sg.tensor("x", ("n", "m"), "float64"), sg.tensor("seed", ("n", "m"), "float64")
    ys = [all_reduce(x), all_reduce(x, "mean"), all_reduce(x, "max"), broadcast(x, LAST)]
    outputs = [*(sg.vjp(y, x, seed) for y in ys), all_reduce(x.shape[0]), all_reduce(x.T)]
    for how in (REFERENCE, NATIVE):
        f = sg.compile([x, seed], outputs, **how)
        if SIZE > 1:
            with pytest.raises(ValueError, match=r"the shape is .* on rank 0, but .*on_ranks.py:"):
                f(*np.ones((2, 2, 3) if RANK == LAST else (2, 3, 2)))
        for shape in ((3, 4), (0, 4), (100, 200)):
            xs, seeds = np.random.default_rng(0).integers(3, size=(2, SIZE, *shape)).astype(float)
            total, ties = seeds.sum(0), xs == xs.max(0)
            expected = [total, total / SIZE, total * ties[RANK] / ties.sum(0)]
            expected += [total * (RANK == LAST), SIZE * shape[0], xs.sum(0).T]
            for result, wanted in zip(called(f, xs[RANK], seeds[RANK]), expected, strict=True):
                assert_allclose(result, wanted, rtol=1e-15)


def derivatives():
    """With a statistic of the whole batch in the model, of the second order, and substituted."""
    rng, x = np.random.default_rng(0), sg.tensor("x", ("batch", 3), "float64")
    w, rows, direction = (
        sg.shared(rng.normal(size=3)),
        rng.normal(size=(2 * SIZE, 3)),
        np.arange(3.0),
    )
    other = sg.shared(rng.normal(size=3))

    def of(loss):
        gradient = sg.grad(loss, w)
        found = [gradient, sg.grad(gradient**2 @ w, w), sg.jvp(loss, w, direction)]
        for new in (w + sg.stop_gradient(gradient), w - gradient, w * other):
            found += sg.grad(sg.substitute(loss, {w: new}), [w, other])
        return found

    def loss_with(centre):
        return (sg.tanh(x * w - centre(sg.exp(x * w).mean(0))) ** 2).mean()

    whole = sg.compile([x], of(loss_with(lambda mean: mean)), **REFERENCE)
    loss = data_parallel(loss_with(lambda mean: all_reduce(mean, "mean")), [w])
    assert_allclose(
        np.hstack(sg.compile([x], of(loss), **REFERENCE)(rows[RANK::SIZE])),
        np.hstack(whole(rows)),
        rtol=1e-12,
    )


def trained_step(how):
    """Rank 0 alone has the right weights to begin with."""
    inputs, loss, params = network.build(seed=RANK)
    loss = data_parallel(loss, params, weight=inputs[0].shape[0])
    return sg.compile(inputs, [loss], updates=network.updates(loss, params), **how), params


def training():
    for how in (NATIVE, REFERENCE, CHECKED):
        step, params = trained_step(how)
        losses = []
        for number, (x, y) in enumerate(network.batches()):
            if number == 3:  # A checkpoint of the step goes on where it was.
                sg.save(f"{RANK}.safetensors", [step, params])
                step, params = sg.load(f"{RANK}.safetensors")
            # The parts differ in size, and some are empty.
            losses += called(step, *(np.array_split(a, SIZE)[RANK] for a in (x, y)))
        weights = [param.get_value() for param in params]
        np.savez(f"{how.get('mode', 'fast')}{RANK}.npz", losses, *weights)
        if DEVICE == "cuda" and how is NATIVE:
            assert step.statistics.replays == step.statistics.calls > 0
            assert step.statistics.launches == 0


class OwnError(Exception):
    pass


@dataclass(frozen=True)
class Fussy(sg.Op):
    def infer(self, x):
        return sg.TensorType(x.shape, x.dtype)

    def reference(self, x):
        if x < 0:
            raise OwnError("it is negative")
        return x


def fails(function, good, bad, kind, message):
    """The last rank gets `bad` arguments."""
    with pytest.raises(kind, match=message if RANK == LAST else f"rank {LAST}"):
        called(function, *(bad if RANK == LAST else good))


def failures():
    x, y = next(network.batches())
    for how in (NATIVE, REFERENCE, CHECKED):
        step, params = trained_step(how)
        before = [param.get_value() for param in params]
        fails(step, (x, y), (x,), TypeError, "missing")
        fails(step, (x, y), (x, y + 0.5), TypeError, "argument 'y'")
        fails(step, (x, y), (x, y[1:]), ValueError, "batch = ")
        fails(step, (x, y), (x, y + 100), IndexError, "cross_entropy")
        if how is CHECKED:
            fails(step, (x, y), (x * np.inf, y), FloatingPointError, "turns NaN")
        for param, old in zip(params, before, strict=True):
            assert_array_equal(param.get_value(), old)
        called(step, x, y)
        assert not np.array_equal(params[0].get_value(), before[0])


def late_failures():
    """They come after the last exchange, or after an op in Python or a size from data."""
    x, i, total = sg.vector("x"), sg.scalar("i", "int64"), sg.shared(np.float32(0))
    first = all_reduce(x[x > 0].sum())
    second = all_reduce(Fussy()(first * x[0]))
    picked = (second * x)[i]
    for how in (NATIVE, REFERENCE):
        total.set_value(0)
        f = sg.compile([x, i], [picked], updates={total: total + second}, **how)
        good = np.ones(2 + RANK, "float32"), 0
        fails(f, good, ([-1, 1], 0), OwnError, "negative")
        fails(f, good, ([1, 1], 5), IndexError, "5")
        assert total.get_value() == 0
        called(f, *good)
        assert total.get_value() == SIZE * sum(range(2, 2 + SIZE))


def unread_faults():
    """On a GPU, rank 0 alone reads a result. The next call tells the others."""
    (x, y), (step, params) = next(network.batches()), trained_step(NATIVE)
    before = params[0].get_value()
    step(x, y + 100 * (RANK == LAST))
    [queued] = step(x, y)
    if RANK == 0:
        with pytest.raises(IndexError, match=f"rank {LAST}"):
            float(queued)
    with pytest.raises(IndexError):
        step(x, y)
    assert_array_equal(params[0].get_value(), before)
    called(step, x, y)
    assert not np.array_equal(params[0].get_value(), before)


def mismatches():
    x = sg.scalar("x")
    f = sg.compile([x], [all_reduce(sg.tanh(x) if RANK == LAST else sg.exp(x))], **REFERENCE)
    with pytest.raises(RuntimeError, match=rf"different graphs.*`exp`.*rank {LAST} has `tanh`"):
        f(1)
    g = sg.compile([x], [all_reduce(x * (2.0 + RANK))], **REFERENCE)
    with pytest.raises(RuntimeError, match=r"different graphs.* 2\.0 .*rank 1 has .* 3\.0"):
        g(1)
    with pytest.raises(RuntimeError, match="different graphs"):
        data_parallel(x, [sg.shared(np.zeros(2 + RANK))])

    step, _ = trained_step(NATIVE)
    h = sg.compile([x], [all_reduce(x)], **REFERENCE)
    with pytest.raises(RuntimeError, match="calling different functions"):
        h(1) if RANK == LAST else step(*next(network.batches()))
    assert h(1) == [SIZE]
    with pytest.raises(ValueError, match="without mpirun"):
        step.profile(*next(network.batches()))
    with pytest.raises(ValueError, match="needs Python"):
        step.export("exported")


def workers():
    """A process that a rank starts knows the rank, and cannot disturb the job."""
    x = sg.scalar("x")
    f = sg.compile([x], all_reduce(x), **REFERENCE)

    def forked():
        assert (sg.distributed.rank(), sg.distributed.size()) == (RANK, SIZE)
        with pytest.raises(RuntimeError, match=f"started by rank {RANK}"):
            f(1)

    if RANK == LAST:
        (worker := multiprocessing.get_context("fork").Process(target=forked)).start()
        worker.join()
        assert worker.exitcode == 0
        program = "from symgraph.distributed import rank, size; print(rank(), size())"
        printed = subprocess.check_output([sys.executable, "-c", program], text=True)
        assert printed == f"{RANK} {SIZE}\n"
    assert f(1) == SIZE


def threads():
    assert int(os.environ["OMP_NUM_THREADS"]) == max(1, len(os.sched_getaffinity(0)) // SIZE)


for name in CHECKS:
    globals()[name]()
    os.write(1, f"rank {RANK} passed {name}\n".encode())
