"""Arguments that are on a GPU already: ours, or those of PyTorch, CuPy, JAX or pygpu."""

from __future__ import annotations

import ctypes
import math
import sys
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from symgraph import ops
from symgraph.graph import dtypes
from symgraph.graph.leaves import tensor
from symgraph.graph.records import record
from symgraph.graph.variable import METHODS
from symgraph.ops.bounds import InRange
from symgraph.runtime import dlpack, driver, native, pygpu
from symgraph.runtime.device import Device
from symgraph.runtime.device_array import DeviceArray


@record
class GpuView:
    """Memory on a GPU that `owner` keeps alive. `strides` count elements; None means C order."""

    device: Device
    address: int
    shape: tuple[int, ...]
    dtype: np.dtype
    owner: Any
    strides: tuple[int, ...] | None = None

    @property
    def is_dense(self) -> bool:
        if self.strides is None or 0 in self.shape:
            return True
        dense = (math.prod(self.shape[axis + 1 :]) for axis in range(len(self.shape)))
        return all(
            n == 1 or a == b for n, a, b in zip(self.shape, self.strides, dense, strict=True)
        )


def gpu_view(value: Any) -> GpuView | None:
    """`value` if it is on a GPU, with that GPU's stream ordered after whatever computes it."""
    if isinstance(value, GpuView):
        return value
    if isinstance(value, DeviceArray):
        value._require_success()
        return GpuView(value.device, value._address, value.shape, value.dtype, value)
    if hasattr(value, "__dlpack_device__"):
        kind, ordinal = value.__dlpack_device__()
        return _from_dlpack(value, ordinal) if kind in (dlpack.CUDA, dlpack.CUDA_MANAGED) else None
    if hasattr(value, "__cuda_array_interface__"):
        return _from_interface(value)
    if pygpu.is_array(value):
        value.sync()
        return _at_address(value.gpudata, value.shape, value.strides, value.dtype, value)
    return None


def gpu_of(value: Any) -> Device | None:
    if isinstance(value, DeviceArray):
        return value.device
    return view.device if (view := gpu_view(value)) else None


def hold_foreign(arguments: Iterable[Any], device: Device) -> None:
    """Keep other libraries' arrays among these intact for the work that is queued by now."""
    views = [argument for argument in arguments if isinstance(argument, GpuView)]
    if foreign := [view for view in views if not isinstance(view.owner, DeviceArray)]:
        device._hold(foreign)
        if device.stream and any(pygpu.is_array(view.owner) for view in foreign):
            device.stream.synchronize()  # Its users have no way to order a later write.


def _from_dlpack(value: Any, ordinal: int) -> GpuView:
    device = Device(f"cuda:{ordinal}")
    assert device.stream
    if getattr(value, "requires_grad", False):
        value = value.detach()
    capsule = value.__dlpack__(stream=device.stream.handle)
    found = dlpack.tensor_in(capsule)
    shape = tuple(found.shape[: found.ndim]) if found.ndim else ()
    # CuPy divides a negative stride in bytes as an unsigned number. Multiplying back undoes that.
    width = found.dtype.itemsize
    given = found.strides[: found.ndim] if found.strides else []
    strides = tuple(ctypes.c_int64(stride * width).value // width for stride in given) or None
    return GpuView(
        device, (found.data or 0) + found.byte_offset, shape, found.dtype, capsule, strides
    )


def _from_interface(value: Any) -> GpuView:
    found = value.__cuda_array_interface__
    view = _at_address(
        found["data"][0], found["shape"], found.get("strides"), found["typestr"], value
    )
    if view.device.stream and found.get("stream"):
        view.device.stream.wait_for(found["stream"])
    return view


def _at_address(address: int, shape: Any, byte_strides: Any, dtype: Any, owner: Any) -> GpuView:
    dtype = dtypes.as_dtype(dtype)
    if any(offset % dtype.itemsize for offset in (address, *(byte_strides or ()))):
        raise ValueError("an array on a GPU must be aligned to its elements")
    strides = tuple(stride // dtype.itemsize for stride in byte_strides) if byte_strides else None
    device = Device(f"cuda:{driver.gpu_holding(address)}")
    return GpuView(device, address, tuple(shape), dtype, owner, strides)


def conformed(view: GpuView, dtype: np.dtype) -> GpuView:
    """The view, or else a dense copy of it in `dtype`, made on the GPU."""
    if view.is_dense and view.dtype == dtype:
        return view
    if dtypes.is_float(view.dtype) and not dtypes.is_float(dtype):
        raise TypeError(f"{view.dtype} values cannot be used as {dtype}; round and cast them first")
    strides = view.strides or [math.prod(view.shape[a + 1 :]) for a in range(len(view.shape))]
    reaches = [(size - 1) * stride for size, stride in zip(view.shape, strides, strict=True)]
    before, after = -sum(r for r in reaches if r < 0), sum(r for r in reaches if r > 0)
    span = 0 if 0 in view.shape else before + after + 1
    start = view.address - before * view.dtype.itemsize
    memory = replace(view, address=start, shape=(span,), strides=None)
    convert = _converter(view.device, len(view.shape), view.dtype, dtype)
    result = gpu_view(convert(memory, before, *view.shape, *strides))
    assert result
    return result


@cache
def _converter(device: Device, rank: int, source: np.dtype, dtype: np.dtype) -> Callable[..., Any]:
    """A function of flat memory, an offset, sizes and strides. It checks as `coerce` does."""
    memory = tensor("an argument", (None,), source)
    start, *layout = (tensor(None, (), dtypes.INT64) for _ in range(1 + 2 * rank))
    offsets = start
    for size, stride in zip(layout[:rank], layout[rank:], strict=True):
        offsets = offsets[..., None] + ops.arange(size) * stride
    values = memory[offsets]
    result = values.astype(dtype)
    if dtypes.is_integer(source):
        error = TypeError if dtypes.is_float(dtype) else OverflowError
        changed = (result.astype(source) != values) | ((result < 0) != (values < 0))
        check = InRange(error, f"a value of an {source} argument does not fit in {dtype}")
        result = ops.where(check(changed.astype(dtypes.INT64), 0, 1), result * False, result)
    return METHODS["compile"]([memory, start, *layout], result, device=device)


def to_host(view: GpuView) -> np.ndarray:
    dense = conformed(view, view.dtype)
    host = np.empty(dense.shape, dense.dtype)
    source = native.interface().cast("void*", dense.address)
    dense.device._invoke("sg_download", native.address_of(host), source, host.nbytes)
    if isinstance(view.owner, DeviceArray):
        view.owner._require_success()
    return host


def host_array(value: Any, dtype: np.dtype | None = None) -> np.ndarray:
    """Any library's array on the host. With `dtype`, it is also dense and cast as an argument."""
    if not isinstance(value, (np.ndarray, int, float)):
        if view := gpu_view(value):
            value = to_host(view)
        elif hasattr(value, "requires_grad"):
            value = _from_torch(value.detach())
    return np.asarray(value) if dtype is None else dtypes.coerce(value, dtype)


def _from_torch(tensor: Any) -> np.ndarray:
    if str(tensor.dtype) != "torch.bfloat16":
        return np.asarray(tensor)
    return np.asarray(tensor.view(sys.modules["torch"].int16)).view(dtypes.as_dtype("bfloat16"))


METHODS.update(gpu_of=gpu_of, host_array=host_array)
