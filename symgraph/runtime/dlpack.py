"""DLPack capsules, which carry device arrays between libraries."""

import ctypes
from types import SimpleNamespace
from typing import Any

import numpy as np

from symgraph.graph import dtypes

CUDA, CUDA_MANAGED = 2, 13
NO_STREAM = -1
_BFLOAT = 4
_KINDS = {0: "i", 1: "u", 2: "f", _BFLOAT: "V", 6: "b"}


class Tensor(ctypes.Structure):
    """`DLTensor`, which a capsule's struct starts with."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )

    @property
    def dtype(self) -> np.dtype:
        if self.code not in _KINDS or self.lanes != 1 or self.bits % 8:
            raise TypeError(
                f"its dtype (DLPack code {self.code}, {self.bits} bits) is not supported"
            )
        name = "bfloat16" if self.code == _BFLOAT else f"{_KINDS[self.code]}{self.bits // 8}"
        return dtypes.as_dtype(name)


_pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def tensor_in(capsule: Any) -> Tensor:
    """The capsule's tensor. It is not consumed, so it stays valid as long as the capsule lives."""
    return Tensor.from_address(_pointer_in(capsule, b"dltensor"))


def export(address: int, shape: tuple[int, ...], dtype: np.dtype, gpu: int, owner: Any) -> Any:
    """A capsule for memory on a GPU, which keeps `owner` alive.

    NumPy makes it, for an array that is never read, because its deleter is C code and therefore
    safe to call from any thread and while the interpreter shuts down.
    """
    described = {"data": (address, False), "shape": shape, "typestr": f"<u{dtype.itemsize}"}
    source = SimpleNamespace(__array_interface__={**described, "version": 3}, owner=owner)
    capsule = np.asarray(source).__dlpack__()
    tensor = tensor_in(capsule)
    tensor.device_type, tensor.device_id = CUDA, gpu
    tensor.code = next(code for code, kind in _KINDS.items() if kind == dtype.kind)
    return capsule
