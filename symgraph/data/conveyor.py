"""Uploads that run beside the steps, on a stream of their own."""

import numbers
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np

from symgraph.data.stacking import Stack
from symgraph.graph import dtypes
from symgraph.runtime import native
from symgraph.runtime.device import Device
from symgraph.runtime.device_array import DeviceArray
from symgraph.runtime.gpu_arguments import gpu_of, host_array
from symgraph.runtime.streams import Event, Stream, outlive


def device_from(device: Any) -> Device | None:
    """None stays None. A negative number is the CPU, and any other that GPU."""
    if isinstance(device, numbers.Integral) and not isinstance(device, bool):
        return Device("cpu" if int(device) < 0 else f"cuda:{device}")
    return None if device is None else Device(device)


class _PinnedBuffer:
    """Bytes on the host that the GPU can read by itself. It has no dtype, so it never casts."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._memory: Any = None
        self._capacity = 0
        self._last_upload: deque[Event] = deque(maxlen=1)
        outlive(self, self._last_upload)

    def upload(
        self, shape: tuple[int, ...], dtype: np.dtype, write: Callable[[Any], Any], stream: Stream
    ) -> "Upload":
        size = int(np.prod(shape)) * dtype.itemsize
        for event in self._last_upload:
            event.synchronize()
        if self._memory is None or size > self._capacity:
            self.__del__()
            self._capacity = 1 << max(size - 1, 1).bit_length()
            self._memory = self._device._make("sg_allocate_pinned", self._capacity)
        write(np.ndarray(shape, dtype, native.interface().buffer(self._memory, size)))
        memory = self._device._make("sg_start_upload", stream._pointer, self._memory, size)
        self._last_upload.append(done := Event(stream))
        return Upload(DeviceArray(self._device, memory, shape, dtype), done)

    def __del__(self) -> None:
        runtime, ordinal = self._device._loaded, self._device._ordinal
        for event in self._last_upload:
            runtime.sg_host_awaits_event(ordinal, event._pointer)
        if self._memory is not None:
            runtime.sg_release_pinned(ordinal, self._memory, self._capacity)
            self._memory = None


class Upload:
    """An array on its way. Only `arrived` may hand it out."""

    def __init__(self, array: DeviceArray, done: Event) -> None:
        self._array = array
        self._done: Event | None = done
        outlive(self, array, done)

    def arrived(self, sync: bool, consumer: Stream | None = None) -> DeviceArray:
        """The array, with the compute stream and `consumer` ordered after the copy."""
        if done := self._done:
            for stream in (self._array.device.stream, consumer):
                if stream:
                    done.precede(stream)
            self._done = None
            if consumer:
                self._array._lend(consumer)
            if sync:
                done.synchronize()
        return self._array

    def __del__(self) -> None:
        if self._done:  # Its memory must not be reused before the copy ends.
            device = self._array.device
            device._loaded.sg_host_awaits_event(device._ordinal, self._done._pointer)


class Conveyor:
    """A queue of arrays on their way to `device`, through two pinned buffers and `stream`.

    Without a stream it makes its own. On the CPU, or with no device, it is a plain queue.
    """

    def __init__(self, device: Any = None, stream: Any = None) -> None:
        self.device = device_from(device)
        self.stream: Stream | None = None
        self._queue: deque[Any] = deque()
        if self.device and self.device.is_gpu:
            self.stream = Stream(self.device, stream)
            self._buffers = deque(_PinnedBuffer(self.device) for _ in range(2))

    def put(self, array: Any) -> None:
        """Start sending a copy of `array`. One that may stay on its GPU is queued as it is."""
        gpu = gpu_of(array)
        if gpu and self.device in (None, gpu):
            self._queue.append(array)
            return
        host = host_array(array)
        if self.stream:
            self._queue.append(
                self._upload(host.shape, host.dtype, lambda out: np.copyto(out, host))
            )
        else:
            self._queue.append(host.copy())

    def get(self, sync: bool = True) -> Any:
        """The oldest array. Functions always wait for its copy; with `sync`, so does the host."""
        if not self._queue:
            raise IndexError("the conveyor is empty; put an array first")
        oldest = self._queue.popleft()
        return oldest.arrived(sync) if isinstance(oldest, Upload) else oldest

    def _send_stack(self, stack: Stack) -> Upload:
        """Stack a field straight into pinned memory, and start its upload."""
        return self._upload(stack.shape, stack.dtype, stack.write)

    def _upload(
        self, shape: tuple[int, ...], dtype: np.dtype, write: Callable[[Any], Any]
    ) -> Upload:
        assert self.stream
        self._buffers.rotate()
        return self._buffers[0].upload(shape, dtypes.as_dtype(dtype), write, self.stream)
