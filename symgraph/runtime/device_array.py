"""Arrays in a GPU's memory."""

from __future__ import annotations

import math
import weakref
from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from symgraph.runtime import dlpack, native, pygpu
from symgraph.runtime.streams import Stream

if TYPE_CHECKING:
    from symgraph.runtime.device import Device

_LEGACY_STREAM = 1  # The compute stream already takes turns with this one.


class DeviceArray:
    """A dense array on a GPU: a result of a function, or of `Device.send`.

    It may still be being computed. Reading it, with `np.asarray` or `float`, waits for that.
    Other libraries take it without a copy through DLPack or `__cuda_array_interface__`.
    """

    # shortcut.cpp makes results by filling the named slots, without `__init__`.
    __slots__ = (
        "__dict__",
        "__weakref__",
        "_address",
        "_call",
        "_owner",
        "device",
        "dtype",
        "shape",
    )

    def __init__(
        self, device: Device, memory: Any, shape: tuple[int, ...], dtype: np.dtype, call: int = 0
    ) -> None:
        self.device = device
        self.shape = shape
        self.dtype = dtype
        self._address = native.as_integer(memory)
        self._owner = device._owning(memory)
        self._call = call  # The number of the call that computes it.

    @property
    def _memory(self) -> Any:
        return native.interface().cast("void*", self._address)

    @cached_property
    def _borrowers(self) -> list[Stream | None]:
        """Other streams that use it. None stands for one that may be gone by its release."""
        streams: list[Stream | None] = []
        weakref.finalize(self, _release_after, streams, self.device, self._owner).atexit = False
        return streams

    def _lend(self, stream: Stream | None) -> None:
        if stream not in self._borrowers:
            self._borrowers.append(stream)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def _require_success(self) -> None:
        """Raise again for each use of a result of a call that is known to have failed."""
        self.device._invoke("sg_check_call", self._call)

    def _assign(self, host: np.ndarray) -> None:
        self.device._invoke("sg_upload", self._memory, native.address_of(host), self.nbytes)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if copy is False:
            raise ValueError("an array on a GPU cannot be read on the host without a copy")
        host = np.empty(self.shape, self.dtype)
        self.device._invoke("sg_download", native.address_of(host), self._memory, self.nbytes)
        self._require_success()
        self.device._release_finished()
        return host if dtype is None else host.astype(dtype, copy=False)

    def item(self) -> Any:
        return np.asarray(self).item()

    def tolist(self) -> Any:
        return np.asarray(self).tolist()

    def __float__(self) -> float:
        return float(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __bool__(self) -> bool:
        return bool(np.asarray(self))

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a scalar has no length")
        return self.shape[0]

    def __getitem__(self, key: Any) -> Any:
        """Reads the whole array, and indexes it on the host."""
        return np.asarray(self)[key]

    def __iter__(self) -> Iterator[Any]:
        return iter(np.asarray(self))

    def __format__(self, specification: str) -> str:
        return format(np.asarray(self), specification)

    def __repr__(self) -> str:
        return f"DeviceArray({np.array2string(np.asarray(self))}, {self.dtype}, {self.device})"

    def __reduce__(self) -> tuple[Any, ...]:
        return np.asarray, (np.asarray(self),)  # So that it loads where there is no GPU.

    def _address_for_others(self) -> int:
        self.device._invoke("sg_check_faults")
        self._require_success()
        return self._address

    def _address_when_ready(self) -> int:
        self.device.synchronize()
        self._lend(None)
        return self._address_for_others()

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        if self.dtype.kind == "V":
            raise AttributeError(f"the interface cannot describe {self.dtype}; use DLPack")
        address = self._address_when_ready()  # PyTorch ignores the interface's "stream".
        data = address if self.size else 0, False
        return {"shape": self.shape, "typestr": self.dtype.str, "data": data, "version": 3}

    def to_pygpu(self, context: Any = None) -> Any:
        """A `pygpu.GpuArray` on the same memory, in `context` or else pygpu's default one."""
        return pygpu.wrap(self._address_when_ready(), self, context)

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack.CUDA, self.device._ordinal

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: Any = None,
        dl_device: Any = None,
        copy: bool | None = None,
    ) -> Any:
        if copy or (dl_device is not None and tuple(dl_device) != self.__dlpack_device__()):
            raise BufferError("a DeviceArray is exported in place; use np.asarray for a copy")
        address, own = self._address_for_others(), self.device.stream
        assert own
        if stream not in (None, 0, _LEGACY_STREAM, own.handle):
            self._lend(next((s for s in self._borrowers if s and s.handle == stream), None))
            if stream != dlpack.NO_STREAM:
                Stream(self.device, stream).wait_for(own)
        return dlpack.export(address, self.shape, self.dtype, self.device._ordinal, owner=self)


def _release_after(borrowers: list[Stream | None], device: Device, owner: Any) -> None:
    """Order the reuse of a dropped array's memory, which `owner` holds until this returns."""
    for stream in borrowers:
        if stream and device.stream:
            device.stream.wait_for(stream)
        else:
            device._loaded.sg_wait_for_all_streams(device._ordinal)
