"""What only a GPU has: replays, late errors, and arrays shared with other libraries."""

import gc
import multiprocessing
import os

import numpy as np
import pytest

import symgraph as sg
from symgraph.runtime.gpu_arguments import conformed, gpu_view

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
pytestmark = pytest.mark.usefixtures("gpu")


def test_a_training_step_is_one_replay_at_each_width():
    images, labels = sg.tensor("images", (4, 1, 4, None)), sg.tensor("labels", (4, 2), "int32")
    rng = np.random.default_rng(0)
    start = rng.normal(size=(5, 1, 3, 3)).astype("float32")

    def trainer(device):
        w = sg.shared(start)
        features = sg.nn.max_pool(sg.nn.conv(images, w, padding=1), (4, 2))
        logits = features[:, :, 0].transpose(2, 0, 1)
        loss = sg.nn.ctc_loss(logits, labels, sg.full(4, logits.shape[0]), np.full(4, 2)).mean()
        return sg.compile(
            [images, labels], loss, updates=sg.optim.sgd(loss, [w], 0.01), device=device
        )

    on_gpu, on_cpu = trainer("cuda"), trainer("cpu")
    batches = [
        (rng.normal(size=(4, 1, 4, n)), rng.integers(1, 5, (4, 2))) for n in [30, 20, 10] * 5
    ]
    losses = [on_gpu(*batch) for batch in batches]
    np.testing.assert_allclose(losses, [on_cpu(*batch) for batch in batches], rtol=1e-4)
    counts = on_gpu.statistics
    assert (counts.calls, counts.replays, counts.launches) == (15, 15, 0)
    assert counts.plans == 3 and counts.captures <= 5  # The arena may move twice.


def test_a_fault_voids_the_calls_behind_it_and_no_others():
    table, i, steps = sg.constant([10, 20]), sg.scalar("i", "int32"), sg.shared(0)
    f = sg.compile([i], table[i], updates={steps: steps + 1}, device="cuda")
    other = sg.compile([], steps, updates={steps: steps + 100}, device="cuda")
    good, bad, behind = f(1), f(7), other()
    with pytest.raises(IndexError, match="index 7 is out of bounds for an axis of size 2"):
        sg.synchronize("cuda")
    assert (int(good), steps.get_value()) == (20, 1)
    for use in (lambda: int(bad), lambda: int(behind), lambda: f(bad), bad.__dlpack__):
        with pytest.raises(IndexError, match="index 7"):
            use()
    assert (int(f(0)), steps.get_value()) == (10, 2)


def test_queued_calls_keep_their_own_arguments():
    x = sg.matrix("x")
    f = sg.compile([x], (x @ x.T).sum(1) + x[:, 0], device="cuda")
    for shape in [(3, 5), (1100, 1100)]:  # The second takes several pinned buffers.
        buffer, results = np.zeros(shape, "float32"), []
        for k in range(12):
            buffer[:] = k % 3
            results.append(f(buffer))
        for k, result in enumerate(results):
            assert set(result.tolist()) == {(k % 3) ** 2 * buffer.size + k % 3}


def test_device_arrays_go_from_call_to_call():
    x = sg.vector("x")
    f = sg.compile([x], x * 2, device="cuda")
    value = f.device.send(np.ones(3, "float32"))
    for _ in range(10):
        value = f(value)
    assert (value.shape, value.dtype, value.tolist()) == ((3,), "float32", [1024] * 3)
    assert f.statistics.captures == 0  # One kernel is simply launched, at first.
    assert sg.compile([x], x + 1)(value).tolist() == [1025] * 3
    assert f"{sg.compile([x], x.sum(), device='cuda')(value):.1f}" == "3072.0"


def test_a_kernel_that_recurs_is_replayed_with_each_call_s_arguments():
    table, start, rows = sg.vector("table"), sg.scalar("start", "int64"), sg.vector("rows", "int32")
    f = sg.compile([table, start, rows], table[start : start + 3][rows], device="cuda")
    tables = [np.arange(8, dtype="float32") * k for k in range(50)]
    picks = np.array([2, 0], "int32")
    results = [f(f.device.send(values), k % 5, picks) for k, values in enumerate(tables)]
    assert [r.tolist() for r in results] == [[k * (k % 5 + 2), k * (k % 5)] for k in range(50)]
    assert f.statistics.captures == 1 and 0 < f.statistics.replays < 50
    good, _ = f(tables[1], 0, picks), f(tables[1], 0, picks + 1)
    with pytest.raises(IndexError, match="index 3 is out of bounds"):
        sg.synchronize("cuda")
    assert good.tolist() == [2, 0]


@pytest.mark.real_gpu("other libraries use it")
def test_arrays_of_other_libraries_pass_without_a_copy():
    torch, cupy, jax = map(pytest.importorskip, ["torch", "cupy", "jax"])
    x = sg.matrix("x")
    f = sg.compile([x], x * 2, device="cuda")
    host = np.arange(6, dtype="float32").reshape(2, 3)
    for given in (
        torch.tensor(host, device="cuda", requires_grad=True),
        cupy.asarray(host),
        jax.numpy.asarray(host),
    ):
        result = f(given)
        address = result.__cuda_array_interface__["data"][0]
        tensor = torch.from_dlpack(result)
        assert tensor.data_ptr() == cupy.asarray(result).data.ptr == address
        np.testing.assert_array_equal(jax.numpy.from_dlpack(result), host * 2)
        del result
        gc.collect()
        f(host * 0)
        np.testing.assert_array_equal(tensor.cpu(), host * 2)


@pytest.mark.real_gpu("other libraries use it")
def test_strided_or_mistyped_gpu_arguments_are_converted():
    cupy = pytest.importorskip("cupy")
    x = sg.matrix("x", "int32")
    f = sg.compile([x], x + 1, device="cuda")
    host = np.arange(24).reshape(4, 6)
    for view in (lambda a: a, lambda a: a.T, lambda a: a[::-1, 1::2], lambda a: a[:0]):
        np.testing.assert_array_equal(f(view(cupy.asarray(host))), view(host) + 1)
    with pytest.raises(OverflowError, match="does not fit in int32"):
        np.asarray(f(cupy.asarray(host + 2**31)))
    with pytest.raises(TypeError, match="float64 values cannot be used as int32"):
        f(cupy.ones((2, 2)))


@pytest.mark.real_gpu("other libraries use it")
def test_work_on_another_stream_is_waited_for():
    torch = pytest.importorskip("torch")
    x = sg.vector("x")
    f = sg.compile([x], x + 1, device="cuda")
    f(np.ones(1000))
    with torch.cuda.stream(torch.cuda.Stream()):
        given = torch.zeros(1000, device="cuda")
        torch.cuda._sleep(200_000_000)
        given += 5
        total = torch.from_dlpack(f(given)).sum()
        del given
        assert float(total) == 6000


def test_too_large_a_result_raises_and_the_next_call_works():
    n = sg.scalar("n", "int64")
    f = sg.compile([n], sg.ones(n, "float32"), device="cuda")
    with pytest.raises(MemoryError, match=r"cannot allocate .* bytes on the GPU"):
        f(1 << 40)
    assert f(2).tolist() == [1, 1]


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_gets_a_clear_error():
    x = sg.vector("x")
    f = sg.compile([x], x + 1, device="cuda")
    f([1])

    def child():
        with pytest.raises(RuntimeError, match=r"forked after its parent used it.*'spawn'"):
            f([1])

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join()
    assert process.exitcode == 0


@pytest.mark.real_gpu("other libraries use it")
def test_a_foreign_argument_is_read_where_it_lies():
    torch = pytest.importorskip("torch")
    x = sg.vector("x")
    f = sg.compile([x], x.sum(), device="cuda")
    given = torch.ones(1000, device="cuda")
    for _ in range(2):
        assert float(f(given)) == 1000
    assert conformed(gpu_view(given), x.dtype).address == given.data_ptr()
