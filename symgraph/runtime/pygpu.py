"""Arrays of pygpu, which predates DLPack. It is imported only when one is asked for."""

import ctypes
import sys
from functools import cache
from typing import Any


def is_array(value: Any) -> bool:
    module = sys.modules.get("pygpu.gpuarray")
    return module is not None and isinstance(value, module.GpuArray)


@cache
def _own_context(device: str) -> Any:
    return sys.modules["pygpu"].init(device.replace(":", ""))


def wrap(address: int, array: Any, context: Any) -> Any:
    """A `GpuArray` for the memory of `array`, which it keeps alive."""
    try:
        from pygpu import gpuarray
    except ImportError:
        raise ImportError(
            "to_pygpu needs pygpu, which is not on PyPI; Debian has it as python3-pygpu"
        ) from None
    context = context or gpuarray.get_default_context() or _own_context(array.device.name)
    if context.kind != b"cuda":
        raise ValueError("to_pygpu needs a CUDA context")

    # Only its C library can adopt an address.
    library = ctypes.CDLL(gpuarray.__file__)
    library.gpuarray_get_extension.restype = pointer = ctypes.c_void_p
    signature = ctypes.CFUNCTYPE(pointer, pointer, pointer, ctypes.c_size_t)
    adopt = signature(library.gpuarray_get_extension(b"cuda_make_buf"))
    if not (buffer := adopt(context.ptr, address, max(array.nbytes, 1))):
        raise RuntimeError("pygpu could not adopt the array's memory")
    try:
        return gpuarray.from_gpudata(buffer, 0, array.dtype, array.shape, context, base=array)
    finally:
        library.gpudata_release(pointer(buffer))
