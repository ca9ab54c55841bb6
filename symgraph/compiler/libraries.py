"""The libraries that ops may name."""

from symgraph.compiler import nvidia, toolchain
from symgraph.compiler.toolchain import Library


def library_named(name: str) -> Library:
    if name in nvidia.HEADERS:
        return nvidia.nvidia_library(name)
    return toolchain.openblas() if name == "blas" else Library(name)
