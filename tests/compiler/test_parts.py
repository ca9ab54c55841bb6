"""Builds that are spread over several processors."""

import ctypes
import re
from pathlib import Path

import numpy as np
import pytest

import symgraph as sg
from symgraph.compiler import module_files, toolchain


@pytest.fixture
def three_parts(monkeypatch):
    monkeypatch.setattr(toolchain, "processors", lambda: 3)
    monkeypatch.setattr(module_files, "_PART_LENGTH", 1)


def outputs_of(lib, x):
    """Several generated kernels, and some from section files."""
    return [x[:3] + 13, x[1:].sum(), x[::2] * x.max(), lib.cumsum(x), lib.argsort(x)]


def test_each_kernel_is_in_one_part(three_parts, build_for_cuda):
    x = sg.tensor("x", (13,))
    module = build_for_cuda([x], outputs_of(sg, x))
    parts = [path.read_bytes() for path in module.folder.glob("*.cubin")]
    kernels = [set(re.findall(rb"\0\.text\.(\w+)", part)) for part in parts]
    assert len(parts) == 3 and all(kernels)
    assert sum(map(len, kernels)) == len(set().union(*kernels))


def test_kernels_are_found_in_all_parts(three_parts, gpu):
    x, values = sg.tensor("x", (13,)), np.arange(13, 0, -1, dtype="float32")
    f = sg.compile([x], outputs_of(sg, x), device=gpu)
    assert len(list(Path(f.files[0]).glob("*.cubin"))) == 3
    for result, expected in zip(f(values), outputs_of(np, values), strict=True):
        np.testing.assert_array_equal(result, expected)


@pytest.mark.parametrize("refused", ["-flto=auto", "-no-such-flag"])
def test_a_library_builds_with_or_without_link_time_optimization(refused, tmp_path, monkeypatch):
    source, output, compiler = (tmp_path / name for name in ("seven.cpp", "seven.so", "compiler"))
    source.write_text('extern "C" __attribute__((visibility("default"))) int seven() { return 7; }')
    real = " ".join(toolchain.host_compiler())
    compiler.write_text(
        f'#!/bin/sh\ncase "$*" in *" {refused} "*) exit 1;; esac\nexec {real} "$@"\n'
    )
    compiler.chmod(0o755)
    monkeypatch.setenv("CXX", str(compiler))
    monkeypatch.setattr(toolchain, "processors", lambda: 8)
    toolchain.compile_large_library(source, output, [], [])
    assert ctypes.CDLL(str(output)).seven() == 7
