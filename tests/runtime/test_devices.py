"""Choosing a device, and the errors when a part of the GPU's software is missing."""

import ctypes
import sys

import numpy as np
import pytest

import symgraph as sg
from symgraph.compiler import nvidia
from symgraph.runtime import device as device_module
from symgraph.runtime import driver


class FakeDriver:
    def __init__(self, status=0, version=13000):
        self.status, self.version = status, version

    def cuInit(self, flags):  # noqa: N802
        return self.status

    def cuDriverGetVersion(self, answer):  # noqa: N802
        answer._obj.value = self.version


def no_driver(name):
    raise OSError(name)


@pytest.mark.parametrize(
    ("load", "message"),
    [
        (no_driver, "no NVIDIA driver was found.*install one for CUDA 13, or use device='cpu'"),
        (lambda name: FakeDriver(status=100), "finds no GPU; check nvidia-smi"),
        (
            lambda name: FakeDriver(version=12040),
            "supports CUDA 12.4, but symgraph needs 13; update",
        ),
    ],
)
def test_an_unusable_driver_says_what_to_do(monkeypatch, load, message):
    monkeypatch.setattr(driver, "architectures", driver.architectures.__wrapped__)
    monkeypatch.setattr(device_module, "_devices", {})
    monkeypatch.setattr(ctypes, "CDLL", load)
    x = sg.vector("x")
    with pytest.raises(RuntimeError, match=message):
        sg.compile([x], x, device="cuda")
    assert sg.Device("auto") is sg.Device("cpu")


def test_missing_nvidia_wheels_say_what_to_do(monkeypatch):
    monkeypatch.setitem(sys.modules, "cuda", None)
    with pytest.raises(RuntimeError, match=r"NVIDIA's libraries were not found; .*\[cuda\]"):
        nvidia.nvidia_library.__wrapped__("cudart")


def test_a_missing_cudnn_says_what_to_do(monkeypatch, build_for_cuda):
    from cuda import pathfinder

    load = pathfinder.load_nvidia_dynamic_lib

    def without_cudnn(name):
        if name == "cudnn":
            raise pathfinder.DynamicLibNotFoundError(name)
        return load(name)

    monkeypatch.setattr(pathfinder, "load_nvidia_dynamic_lib", without_cudnn)
    monkeypatch.setattr(nvidia, "nvidia_library", nvidia.nvidia_library.__wrapped__)
    x = sg.tensor("x", (1, 8, 4, 4))
    with pytest.raises(
        RuntimeError, match=r"cuDNN was not found; install symgraph with its cuda extra"
    ):
        build_for_cuda([x], sg.nn.conv(x, x))


def test_the_default_device_comes_from_the_environment(monkeypatch, device):
    assert sg.Device() is sg.Device("cpu")
    monkeypatch.setenv("SYMGRAPH_DEVICE", device)
    x = sg.vector("x")
    f = sg.compile([x], x + 1)
    assert f.device is sg.Device(device)
    assert isinstance(
        f(f.device.send(np.ones(2, "float32"))), np.ndarray if device == "cpu" else sg.DeviceArray
    )
    sg.synchronize()
