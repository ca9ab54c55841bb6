"""What setup.py builds ahead of its first use, and the checksums that tell if that is current.

setup.py runs this file by itself, so it imports nothing of the package.
"""

import ctypes
import os
import zlib
from collections.abc import Iterable
from contextlib import suppress
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent.parent
_C_CODE = _PACKAGE / "c_code"

RUNTIME_FLAGS = ("-O1", "-pthread")


def shortcut_sources() -> list[Path]:
    return [_C_CODE / "python" / "shortcut.cpp", _C_CODE / "include" / "symgraph.h"]


def runtime_sources() -> list[Path]:
    return sorted([*_C_CODE.glob("include/*.h"), *_C_CODE.glob("runtime/*.*")])


def checksum(paths: Iterable[Path]) -> int:
    return zlib.crc32(b"".join(path.read_bytes() for path in paths))


def runtime_checksum() -> int:
    """It covers `CXX`, whose flags can choose a sanitizer or another C++ library for modules."""
    settings = [os.environ.get("CXX", "").strip(), *RUNTIME_FLAGS]
    return zlib.crc32(ascii(settings).encode(), checksum(runtime_sources()))


def installed_runtime() -> Path | None:
    """The CPU's runtime, if the package has one that loads and is current."""
    path = _PACKAGE / "runtime" / f"libsymgraph{EXTENSION_SUFFIXES[0]}"
    with suppress(OSError, ValueError):
        built = ctypes.c_uint32.in_dll(ctypes.CDLL(str(path)), "sg_checksum")
        if built.value == runtime_checksum():
            return path
    return None
