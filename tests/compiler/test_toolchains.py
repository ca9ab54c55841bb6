"""Compilers and C libraries that lack something, and sections that use OpenMP."""

import shlex
from pathlib import Path

import numpy as np
import pytest

import symgraph as sg
from symgraph.compiler import features, toolchain
from tests.compiler.test_sections import op_from


@pytest.fixture
def wrapper(tmp_path, monkeypatch, same_runtime):
    """Makes CXX a script that runs some shell code first, and gives the log of its commands."""
    real = shlex.join(toolchain.host_compiler())

    def install(code=""):
        script, log = tmp_path / "compiler", tmp_path / "log"
        script.write_text(f'#!/bin/sh\n{code}\necho "$@" >> "{log}"\nexec {real} "$@"\n')
        script.chmod(0o755)
        monkeypatch.setenv("CXX", str(script))
        return log

    return install


def refusing(pattern):
    return f'case "$*" in {pattern}) echo "error: refused" >&2; exit 1;; esac'


def check_numeric_code():
    """Returns the contents of the module's library."""
    x, values = sg.matrix("x"), np.linspace(-2, 2, 64 * 64, dtype="float32").reshape(64, 64)
    f = sg.compile([x], [sg.sin(x), sg.cumsum(x * x, 1).max(0)], device="cpu")
    sines, maxima = f(values)
    np.testing.assert_allclose(sines, np.sin(values), atol=1e-6)
    np.testing.assert_allclose(maxima, np.cumsum(values * values, 1).max(0), rtol=1e-5)
    return Path(f.files[0], "module.so").read_bytes()


def test_a_compiler_may_refuse_all_of_openmp(wrapper):
    log = wrapper(refusing("*-fopenmp*"))
    check_numeric_code()
    assert "-O3" in log.read_text()


def test_sines_come_from_libmvec_where_glibc_has_it():
    if not features.vector_functions() or not toolchain.processor_has("avx2"):
        pytest.skip("this machine has no libmvec or no AVX2")
    assert b"v_sinf" in check_numeric_code()


def test_the_c_library_may_lack_libmvec(wrapper, monkeypatch):
    wrapper()
    monkeypatch.setattr(features, "_LIBMVEC", "libabsent.so")
    features.vector_functions.cache_clear()
    try:
        assert b"v_sinf" not in check_numeric_code()
    finally:
        features.vector_functions.cache_clear()


def test_the_linker_may_lack_libmvec(wrapper):
    hiding = [f"-Wl,--wrap=_ZGV{form}v_sinf" for form in ("bN4", "cN8", "dN8", "eN16")]
    wrapper(f'set -- "$@" {" ".join(hiding)}')
    assert b"v_sinf" not in check_numeric_code()


@pytest.mark.parametrize("has_avx512", [False, True])
def test_wide_vectors_are_asked_for_only_with_avx512(monkeypatch, has_avx512):
    monkeypatch.setattr(toolchain, "_processor", lambda: "flags : avx2" + " avx512f" * has_avx512)
    flags = [flag for feature in features.vector_features() for flag in feature.flags]
    assert ("-mprefer-vector-width=512" in flags) == has_avx512


# Gives the size of its team, and the spin count that the environment had as it was loaded.
TEAM_HEADER = """\
#include <stdlib.h>
static const int spin_count = getenv("GOMP_SPINCOUNT") ? atoi(getenv("GOMP_SPINCOUNT")) : -1;
inline int team_size() {
  int size = 0;
#pragma omp parallel num_threads(3) reduction(+ : size)
  size++;
  return size;
}
"""
TEAM = """\
#section support_code
#include "team.h"
#section code
OUTPUT_0.as<float>()[0] = team_size(), OUTPUT_0.as<float>()[1] = spin_count;
"""


@pytest.fixture
def team_file(tmp_path):
    (tmp_path / "team.h").write_text(TEAM_HEADER)
    (tmp_path / "team.c").write_text(TEAM)
    return tmp_path / "team.c"


def test_without_openmp_a_user_s_parallel_region_has_one_thread(wrapper, team_file):
    wrapper(refusing('*"-fopenmp "*'))
    x = sg.vector("x")
    assert sg.compile([x], op_from(team_file)(x), device="cpu")([0, 0])[0] == 1


FORKING = """
import os, signal, sys, symgraph as sg
from tests.compiler.test_sections import op_from
del os.environ["OMP_WAIT_POLICY"]
x = sg.vector("x")
f = sg.compile([x], op_from(sys.argv[1])(x))
print(*f([0, 0]), os.environ.get("GOMP_SPINCOUNT"), flush=True)
if os.fork() == 0:
    signal.alarm(60)
    print(f([0, 0])[0], flush=True)
    os._exit(0)
os.wait()
"""


@pytest.mark.parametrize(
    ("settings", "spins"), [({}, "5000.0 None"), ({"GOMP_SPINCOUNT": 7}, "7.0 7")]
)
def test_a_user_s_threads_spin_briefly_and_survive_a_fork(run_python, team_file, settings, spins):
    if not features.works(features.OPENMP):
        pytest.skip("the compiler has no OpenMP")
    assert run_python("-c", FORKING, team_file, **settings) == f"3.0 {spins}\n3.0\n"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("#  pragma  omp parallel for", True),
        ("#pragma omp \\\n  parallel", True),
        ('_Pragma("omp for")', True),
        ("#include <omp.h>", True),
        ("#pragma omp simd\n#pragma omp  declare simd", False),
        ("// #pragma omp parallel\nbool comp = stomp and romp;", False),
    ],
)
def test_which_sources_need_openmp(tmp_path, text, expected):
    (source := tmp_path / "source.c").write_text(text)
    assert features.uses_openmp(source) == expected
