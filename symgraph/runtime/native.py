"""The C interface of symgraph.h, through cffi."""

import functools
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import _cffi_backend
import numpy as np

from symgraph.compiler import cache
from symgraph.compiler.fingerprint import digest
from symgraph.compiler.toolchain import INCLUDE, load_library

_HEADERS = (
    INCLUDE / "symgraph.h",
    *(INCLUDE.parent / "runtime" / n for n in ("streams.h", "ranks.h")),
)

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
_interruption = threading.local()


@functools.cache
def interface() -> Any:
    """The `ffi` object. Parsing the header takes 50 ms, so the result is kept in the cache."""
    headers = [path.read_text("utf-8") for path in _HEADERS]
    key = "interface-" + digest([headers, _cffi_backend.__version__])

    def fill(folder: Path) -> None:
        import cffi.recompiler

        parser = cffi.FFI()
        for header in headers:
            parser.cdef(header[header.index("// BEGIN DECL") : header.index("// END DECL")])
        # Unlike `emit_python_code`, this prints nothing.
        cffi.recompiler.make_py_source(parser, "interface", str(folder / "interface.py"))

    names: dict[str, Any] = {}
    exec((cache.provide(key, fill) / "interface.py").read_text(), names)
    return names["ffi"]


@functools.cache
def load_runtime(path: Path) -> Any:
    ffi = interface()
    return ffi.dlopen(str(path), ffi.RTLD_NOW | ffi.RTLD_LOCAL | ffi.RTLD_NODELETE)


def start_openmp(module: Path) -> None:
    """Load a module that brings OpenMP along, which reads its settings as it starts."""
    # Its idle threads spin for milliseconds by default. Where they share cores with other work,
    # that makes each parallel loop wait for the scheduler, and a step four times as slow.
    if "OMP_WAIT_POLICY" not in os.environ and "GOMP_SPINCOUNT" not in os.environ:
        with suppress(OSError):  # `sg_open` reports it.
            load_library(module, GOMP_SPINCOUNT="5000")


@functools.cache
def signal_check() -> Any:
    """A C function that gives 1 if a signal's handler raises, as that of Ctrl-C does.

    Python runs the handlers as it enters any of its functions.
    """
    return callback("int(void)", lambda: 0)


def callback(signature: str, function: Callable[..., int]) -> Any:
    """`function` for C. If it raises, that gives 1, and `last_error` has the exception."""

    def keep(kind: type, error: BaseException, traceback: Any) -> None:
        keep_error(error.with_traceback(traceback))

    return interface().callback(signature, function, error=1, onerror=keep)


def keep_error(error: BaseException) -> int:
    """Returns the kind of error with which a section makes this thread's call raise `error`."""
    _interruption.error = error
    return len(_ERRORS) + 1


def last_error(runtime: Any) -> Exception:
    """The exception for this thread's last failed call into the runtime."""
    error = runtime.sg_last_error()
    if error.kind > len(_ERRORS):
        return vars(_interruption).pop("error")
    return _ERRORS[error.kind - 1](interface().string(error.message).decode(errors="replace"))


def as_integer(pointer: Any) -> int:
    return int(interface().cast("uintptr_t", pointer))


def address_of(array: np.ndarray) -> Any:
    """A pointer to a dense array's elements, which keeps the array alive."""
    return interface().from_buffer(array)
