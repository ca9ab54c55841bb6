"""Builds the extension for fast calls. The other C sources are data, and compile on first use."""

import zlib
from pathlib import Path

import numpy as np
from setuptools import Extension, setup

SOURCE, HEADER = (
    Path("symgraph/c_code/python/shortcut.cpp"),
    Path("symgraph/c_code/include/symgraph.h"),
)

shortcut = Extension(
    "symgraph.runtime._shortcut",
    [str(SOURCE)],
    depends=[str(HEADER)],
    include_dirs=[str(HEADER.parent), np.get_include()],
    # By this, symgraph/runtime/shortcut.py knows a build that is older than its sources.
    define_macros=[("SG_CHECKSUM", str(zlib.crc32(SOURCE.read_bytes() + HEADER.read_bytes())))],
    extra_compile_args=["-std=c++17"],
    optional=True,
)

setup(ext_modules=[shortcut])
