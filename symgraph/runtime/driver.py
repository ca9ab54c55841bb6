"""What NVIDIA's driver says about this machine's GPUs."""

import ctypes
from functools import cache

_OLDEST_DRIVER = 13000  # The CUDA version that it must support.
_NO_DEVICE = 100
_ORDINAL = 9  # CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
_MAJOR, _MINOR = 75, 76  # CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_...


def gpu_holding(address: int) -> int:
    """The number of the GPU that `address` is on; 0 for the null address of an empty array."""
    ordinal = ctypes.c_int(0)
    ask = ctypes.CDLL("libcuda.so.1").cuPointerGetAttribute
    ask(ctypes.byref(ordinal), _ORDINAL, ctypes.c_uint64(address))
    return ordinal.value


@cache
def architectures() -> list[int]:
    """The compute capability of each GPU, such as 90. Raises if there is none to use."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        raise RuntimeError(
            "no NVIDIA driver was found (libcuda.so.1); install one for CUDA 13, "
            "or use device='cpu' or 'auto'"
        ) from None

    def ask(function: str, *arguments: int) -> int:
        answer = ctypes.c_int()
        getattr(driver, function)(ctypes.byref(answer), *arguments)
        return answer.value

    if status := driver.cuInit(0):
        problem = "finds no GPU" if status == _NO_DEVICE else f"failed to start (error {status})"
        raise RuntimeError(
            f"the NVIDIA driver {problem}; check nvidia-smi and CUDA_VISIBLE_DEVICES, "
            "or use device='cpu' or 'auto'"
        )
    if (version := ask("cuDriverGetVersion")) < _OLDEST_DRIVER:
        raise RuntimeError(
            f"the NVIDIA driver supports CUDA {version // 1000}.{version % 1000 // 10}, but "
            "symgraph needs 13; update it to release 580 or later, or use device='cpu'"
        )
    devices = [ask("cuDeviceGet", ordinal) for ordinal in range(ask("cuDeviceGetCount"))]
    return [
        10 * ask("cuDeviceGetAttribute", _MAJOR, device)
        + ask("cuDeviceGetAttribute", _MINOR, device)
        for device in devices
    ]
