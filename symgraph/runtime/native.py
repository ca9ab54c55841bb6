"""The C interface of symgraph.h, through cffi."""

from functools import cache
from pathlib import Path
from typing import Any

import cffi
import numpy as np

from symgraph.compiler.toolchain import INCLUDE

# By `sg_error.kind`, from 1.
_ERRORS = (
    RuntimeError,
    ValueError,
    TypeError,
    IndexError,
    OverflowError,
    MemoryError,
    NotImplementedError,
)


@cache
def interface() -> Any:
    header = (INCLUDE / "symgraph.h").read_text("utf-8")
    ffi = cffi.FFI()
    ffi.cdef(header[header.index("// BEGIN DECLARATIONS") : header.index("// END DECLARATIONS")])
    return ffi


@cache
def load_runtime(path: Path) -> Any:
    ffi = interface()
    return ffi.dlopen(str(path), ffi.RTLD_NOW | ffi.RTLD_LOCAL | ffi.RTLD_NODELETE)


def last_error(runtime: Any) -> tuple[Exception, range]:
    """The exception for a failed call into the runtime, and the queued calls that it voids."""
    error = runtime.sg_last_error()
    message = interface().string(error.message).decode(errors="replace")
    calls = range(error.first_failed_call, error.last_failed_call + bool(error.last_failed_call))
    return _ERRORS[error.kind - 1](message), calls


def address_of(array: np.ndarray) -> Any:
    """A pointer to a dense array's elements, which keeps the array alive."""
    return interface().from_buffer(array)
