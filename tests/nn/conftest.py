import shlex

import pytest

import symgraph as sg
from symgraph.compiler.toolchain import host_compiler


@pytest.fixture
def compile_each_way(device):
    """Compiles a graph once for each implementation that the device has.

    On the CPU those are the C code and the NumPy reference; on a GPU, cuDNN and our kernels.
    """
    both_sides = [{"kernels": "library"}, {"kernels": "own"}]
    ways = [{}, {"mode": "reference"}] if device == "cpu" else both_sides

    def compile_(inputs, outputs, **options):
        return [sg.compile(inputs, outputs, device=device, **way, **options) for way in ways]

    return compile_


@pytest.fixture(params=[16, 32, 64], ids="{}-byte vectors".format)
def each_vector_width(request, monkeypatch, same_runtime):
    """Builds the CPU's code as for processors with each width of vectors."""
    monkeypatch.setenv("CXX", shlex.join([*host_compiler(), f"-DSG_VECTOR_BYTES={request.param}"]))
