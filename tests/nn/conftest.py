import pytest

import symgraph as sg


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
