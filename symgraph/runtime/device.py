"""The CPU and the GPUs."""

from __future__ import annotations

import ctypes
import os
import re
import threading
import warnings
from collections import deque
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from symgraph.compiler import launcher
from symgraph.compiler.build import build_runtime
from symgraph.compiler.nvidia import nvidia_library
from symgraph.compiler.options import Target
from symgraph.graph import dtypes
from symgraph.graph.variable import METHODS
from symgraph.runtime import driver, native
from symgraph.runtime.device_array import DeviceArray
from symgraph.runtime.streams import Event, Stream

_devices: dict[str, Device] = {}
_gpu_process: int | None = None  # The process that first used a GPU.


class Device:
    """`Device("cpu")`, `"cuda"`, `"cuda:N"` or `"auto"`. None reads `SYMGRAPH_DEVICE`.

    "cuda" is the first GPU, and under `mpirun` the rank's own.
    There is one object for each device, and all functions on a GPU share its `stream`.
    """

    name: str
    _ordinal: int
    _target: Target

    def __new__(cls, name: str | Device | None = None) -> Device:
        if isinstance(name, Device):
            return name
        name = _resolved(os.environ.get("SYMGRAPH_DEVICE") or "cpu" if name is None else name)
        if name not in _devices:
            device = super().__new__(cls)
            device._describe(name)
            _devices.setdefault(name, device)
        return _devices[name]

    def _describe(self, name: str) -> None:
        self.name = name
        self._ordinal = int(name.partition(":")[2] or 0)
        self._target = Target("cpu", None, launcher.is_launched())
        self._held: deque[tuple[Event, Any]] = deque()
        self._lock = threading.RLock()
        self._loaded: Any = None
        if name != "cpu":
            gpus = _gpus()
            if self._ordinal >= len(gpus):
                raise ValueError(f"there is no {name}: this machine has {len(gpus)} GPUs")
            self._target = Target("cuda", gpus[self._ordinal], launcher.is_launched())

    @property
    def is_gpu(self) -> bool:
        return self._target.is_gpu

    @cached_property
    def stream(self) -> Stream | None:
        """The stream that functions run on; None on the CPU."""
        if not self.is_gpu:
            return None
        return Stream(self, native.as_integer(self._make("sg_compute_stream")))

    def send(self, array: Any) -> Any:
        """The array on this device: a NumPy array on the CPU, else a `DeviceArray`.

        One that is on this GPU already, also of another library, is returned as it is.
        """
        if not isinstance(array, np.ndarray):
            if METHODS["gpu_of"](array) is self:
                return array
            array = METHODS["host_array"](array)
        if not self.is_gpu:
            return array
        host = dtypes.coerce(array, dtypes.as_dtype(array.dtype))
        result = DeviceArray(self, self._make("sg_allocate", host.nbytes), host.shape, host.dtype)
        result._assign(host)
        return result

    def synchronize(self) -> None:
        """Wait for all queued calls, and raise the first error that one of them found."""
        if self.is_gpu and self._loaded is not None:
            self._invoke("sg_synchronize")
            self._release_finished()

    def _wake(self) -> None:
        """Do the slow parts of a first use that need no runtime, while that is being built."""
        if self.is_gpu and self._loaded is None:
            cudart = ctypes.CDLL(str(nvidia_library("cudart").path))
            cudart.cudaSetDevice(self._ordinal)  # It starts the context.
        native.interface()

    def _runtime(self, path: Path | None = None) -> Any:
        """The native runtime. A process keeps the first, since that owns the device's state."""
        if self.is_gpu:
            _gpus()
        if self._loaded is None:
            self._loaded = native.load_runtime(path or build_runtime(self._target.device))
        return self._loaded

    def _invoke(self, function: str, *arguments: Any) -> None:
        if getattr(self._runtime(), function)(self._ordinal, *arguments):
            raise self._last_error()

    def _make(self, function: str, *arguments: Any) -> Any:
        """Invoke a function whose last parameter receives a pointer, and return that."""
        pointer = native.interface().new("void**")
        self._invoke(function, *arguments, pointer)
        return pointer[0]

    def _owning(self, memory: Any) -> Any:
        """The same pointer, as an object that releases the memory when it is dropped."""
        return native.interface().gc(memory, partial(self._loaded.sg_release, self._ordinal))

    def _last_error(self) -> Exception:
        return native.last_error(self._loaded)

    def _hold(self, objects: Any) -> None:
        """Keep other libraries' arrays alive until the work queued so far is done."""
        assert self.stream
        self._held.append((Event(self.stream), objects))
        self._release_finished()

    def _release_finished(self) -> None:
        with self._lock:
            while self._held and self._held[0][0].is_reached:
                self._held.popleft()

    def __reduce__(self) -> tuple[Any, ...]:
        return Device, (self.name,)

    def __repr__(self) -> str:
        return f"Device({self.name!r})"

    def __str__(self) -> str:
        return self.name


def synchronize(device: str | Device | None = None) -> None:
    """Wait for a device's queued calls, and raise the first error that one of them found."""
    Device(device).synchronize()


METHODS["Device"] = Device


def _gpus() -> list[int]:
    global _gpu_process
    if _gpu_process not in (None, os.getpid()):
        raise RuntimeError(
            "CUDA cannot be used in a process forked after its parent used it; "
            "start workers with multiprocessing's 'spawn' method"
        )
    gpus = driver.architectures()
    _gpu_process = _gpu_process or os.getpid()
    return gpus


def _resolved(name: Any) -> str:
    if name == "auto":
        name = "cuda" if _has_usable_gpu() else "cpu"
    if name == "cuda" and (position := launcher.local_rank()):
        name = f"cuda:{position % len(_gpus())}"  # A scheduler may show each rank just its own.
    if not isinstance(name, str) or not re.fullmatch(r"cpu|cuda(:\d+)?", name):
        raise ValueError(f"a device is 'cpu', 'cuda', 'cuda:N' or 'auto', not {name!r}")
    return name if name == "cpu" else f"cuda:{int(name.partition(':')[2] or 0)}"


def _has_usable_gpu() -> bool:
    try:
        _gpus()
    except RuntimeError:
        return False
    try:
        nvidia_library("cudart")
    except RuntimeError as error:
        warnings.warn(f"using the CPU although there is a GPU: {error}", stacklevel=4)
        return False
    return True
