"""That cuDNN really does the work on a GPU, and that a step goes on without a workspace."""

import re
from dataclasses import dataclass

import numpy as np
import pytest
import torch

import symgraph as sg

TRAINING_STEP = """
import sys, numpy as np, symgraph as sg
rng = np.random.default_rng(0)
x, w = sg.tensor("x", (8, 2, 8, 40)), sg.tensor("w", (6, 2, 3, 3))
h = sg.nn.avg_pool(sg.nn.max_pool(sg.nn.conv(x, w, padding=1), 2), (4, 1))
loss = sg.nn.ctc_loss(h[:, :, 0].transpose(2, 0, 1), rng.integers(1, 6, (8, 4)), [20] * 8, [4] * 8)
f = sg.compile([x, w], sg.grad(loss.sum(), [x, w]), device="cuda", kernels=sys.argv[1])
np.asarray(f(rng.normal(size=x.shape), rng.normal(size=w.shape) / 4)[0])
"""
CALLS = {
    "cudnnConvolutionForward",
    "cudnnConvolutionBackwardData",
    "cudnnConvolutionBackwardFilter",
    "cudnnPoolingForward",
    "cudnnPoolingBackward",
    "cudnnCTCLossInternal",  # Its name for cudnnCTCLoss_v8.
}


@pytest.mark.parametrize("kernels", ["auto", "library", "own"])
@pytest.mark.real_gpu("it is about the real cuDNN")
def test_cudnn_s_own_log_shows_the_calls(gpu, run_python, kernels):
    log = run_python("-c", TRAINING_STEP, kernels, CUDNN_LOGLEVEL_DBG=3, CUDNN_LOGDEST_DBG="stdout")
    called = set(re.findall(r"I! CuDNN .* function (cudnn[^\W_]+)\w*\(\) called", log))
    failed = set(re.findall(r"E! CuDNN .* function (cudnn[^\W_]+)\w*\(\) called", log))
    # Of these, only the image's gradient has too many terms for generated loops.
    expected = {"auto": {"cudnnConvolutionBackwardData"}, "library": CALLS, "own": set()}
    assert called & CALLS == expected[kernels], sorted(called)
    assert not failed & CALLS


@pytest.mark.real_gpu("it is about the real cuDNN")
def test_ctc_keeps_cudnn_s_answers_and_mends_only_the_others(gpu):
    rng = np.random.default_rng(0)
    x = sg.tensor("x", (50, 16, 12))
    lengths = np.array([0] + [10] * 15)  # cuDNN is wrong for the sample with no labels.
    loss = sg.nn.ctc_loss(x, rng.integers(1, 12, (16, 10)), rng.integers(30, 51, 16), lengths)
    logits = rng.normal(size=x.shape)
    library, own = (
        np.asarray(sg.compile([x], sg.grad(loss.sum(), x), device="cuda", kernels=side)(logits))
        for side in ("library", "own")
    )
    np.testing.assert_allclose(library, own, atol=1e-4)
    assert (library != own).any(axis=(0, 2)).tolist() == [False] + [True] * 15


def test_convolutions_go_on_when_the_workspace_cannot_be_allocated(device, tmp_path):
    (tmp_path / "greedy.c").write_text("""
#section init_code_plan
sg::request_workspace(sg::options().workspace_limit ? size_t(1) << 60 : 0);
#section code
""")

    @dataclass(frozen=True)
    class Greedy(sg.COp):
        """Asks for more than any device has, which fails the arena for all ops."""

        files = dict.fromkeys(["cpu", "cuda"], tmp_path / "greedy.c")

        def infer(self, x):
            return sg.TensorType((0,), x.dtype)

    # cuDNN's TF32 algorithms need a workspace, and small integers are exact in TF32.
    rng = np.random.default_rng(0)
    shapes = [(16, 32, 20, 20), (32, 32, 3, 3), (16, 32, 20, 20)]
    values = [rng.integers(-2, 3, shape).astype("float32") for shape in shapes]
    *tensors, seed = [torch.tensor(v, dtype=torch.float64, requires_grad=True) for v in values]
    y = torch.nn.functional.conv2d(*tensors, padding=1)
    expected = [y.detach(), *torch.autograd.grad(y, tensors, seed)]

    x, w, seed = inputs = [sg.tensor(None, shape) for shape in shapes]
    y = sg.nn.conv(x, w, padding=1)
    outputs = [y, *sg.vjp(y, [x, w], seed)]

    def arena_bytes(extra, **options):
        f = sg.compile(inputs, outputs + extra, device=device, precision="tf32", **options)
        for result, wanted in zip(f(*values), expected, strict=False):
            np.testing.assert_array_equal(result, wanted)
        return f.statistics.arena_bytes

    forced = arena_bytes([Greedy()(y)])
    assert forced == arena_bytes([Greedy()(y)], workspace_limit=0)
    if device == "cuda":
        assert forced < arena_bytes([])  # With memory, cuDNN does take some.
    with pytest.raises(MemoryError, match=r"cannot allocate \d+ bytes"):
        arena_bytes([Greedy()(y)], deterministic=True)
