"""Builds the CPU's runtime and the extension for fast calls, so that a first start need not.

Either is built on first use if it fails here, or if its sources change.
"""

import runpy
from types import SimpleNamespace

import numpy as np
from setuptools import Extension, setup

C_CODE = "symgraph/c_code"
prebuilt = SimpleNamespace(**runpy.run_path("symgraph/compiler/prebuilt.py"))

shortcut = Extension(
    "symgraph.runtime._shortcut",
    [f"{C_CODE}/python/shortcut.cpp"],
    include_dirs=[f"{C_CODE}/include", np.get_include()],
    define_macros=[("SG_CHECKSUM", str(prebuilt.checksum(prebuilt.shortcut_sources())))],
    extra_compile_args=["-std=c++17", "-g0"],
    optional=True,
)
# A plain library: as an extension, it gets its place in wheels and editable installs.
runtime = Extension(
    "symgraph.runtime.libsymgraph",
    [f"{C_CODE}/runtime/runtime.cpp", f"{C_CODE}/python/checksum.cpp"],
    include_dirs=[f"{C_CODE}/include"],
    define_macros=[("SG_CHECKSUM", str(prebuilt.runtime_checksum()))],
    libraries=["dl"],
    extra_compile_args=["-std=c++17", "-g0", "-w", "-fvisibility=hidden", *prebuilt.RUNTIME_FLAGS],
    extra_link_args=[*prebuilt.RUNTIME_FLAGS],
    optional=True,
)

# The dates of files cannot tell whether an earlier build has the present checksums.
setup(ext_modules=[shortcut, runtime], options={"build_ext": {"force": True}})
