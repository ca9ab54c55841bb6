"""CUDA streams, and the events that order them."""

from __future__ import annotations

import weakref
from typing import TYPE_CHECKING, Any

from symgraph.graph.variable import METHODS
from symgraph.runtime import native

if TYPE_CHECKING:
    from symgraph.runtime.device import Device


def outlive(owner: object, *used: object) -> None:
    """Keep `used` intact for `owner.__del__`. A garbage cycle is finalized in any order."""
    weakref.finalize(owner, len, used).atexit = False


class Stream:
    """A queue of work on a GPU: a new one, or else `existing`.

    That is a `cudaStream_t` as an int, or a stream of PyTorch or CuPy.
    """

    _is_owned = False

    def __init__(self, device: str | Device = "cuda", existing: Any = None) -> None:
        self.device: Device = METHODS["Device"](device)
        if not self.device.is_gpu:
            raise ValueError("only a GPU has streams")
        self._existing = existing  # It keeps the handle valid.
        if existing is None:
            made = self.device._make("sg_create_stream")
            self.handle = native.as_integer(made)
            self._is_owned = True
        else:
            self.handle = _handle_of(existing)
        self._pointer = native.interface().cast("void*", self.handle)

    def __del__(self) -> None:
        if self._is_owned:
            self.device._loaded.sg_destroy_stream(self.device._ordinal, self._pointer)

    def wait_for(self, other: Any) -> None:
        """Make work queued here from now on wait for what is queued on `other` by now."""
        Event(Stream(self.device, other)).precede(self)

    def synchronize(self) -> None:
        """Wait for the work queued here."""
        Event(self).synchronize()

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.handle

    def __repr__(self) -> str:
        return f"<Stream {self.handle:#x} on {self.device}>"


def _handle_of(stream: Any) -> int:
    if isinstance(stream, int):
        return stream
    for name in ("cuda_stream", "ptr"):  # PyTorch's and CuPy's.
        if hasattr(stream, name):
            return int(getattr(stream, name))
    if hasattr(stream, "__cuda_stream__"):
        return int(stream.__cuda_stream__()[1])
    raise TypeError(f"a {type(stream).__name__} is not a CUDA stream")


class Event:
    """The point that a stream's queue has reached by now."""

    _pointer = None

    def __init__(self, stream: Stream) -> None:
        self._device = stream.device
        self._pointer = self._device._make("sg_record_event", stream._pointer)

    def __del__(self) -> None:
        if self._pointer is not None:
            self._device._loaded.sg_destroy_event(self._device._ordinal, self._pointer)

    @property
    def is_reached(self) -> bool:
        answer = native.interface().new("int*")
        self._device._invoke("sg_query_event", self._pointer, answer)
        return bool(answer[0])

    def synchronize(self) -> None:
        self._device._invoke("sg_host_awaits_event", self._pointer)

    def precede(self, stream: Stream) -> None:
        """Make work queued on `stream` from now on wait for this point."""
        self._device._invoke("sg_stream_awaits_event", stream._pointer, self._pointer)
