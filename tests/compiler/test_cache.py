"""The cache on disk, seen from several processes."""

import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import ClassVar

import numpy as np
import pytest

import symgraph as sg
from symgraph.compiler import build, cache, toolchain
from symgraph.ops.matmul import MatMul
from symgraph.runtime import shortcut

PROGRAM = """
import numpy as np, symgraph as sg
x = sg.tensor("x", ("n", 3))
w = sg.shared(np.full((3, 2), 0.5, "float32"))
f = sg.compile([x], sg.grad(sg.square(x @ w).sum(), w).sum())
print([float(f(np.ones((n, 3)))) for n in range(1, 101)] == [18.0 * n for n in range(1, 101)])
"""


def start(program=PROGRAM, **environment):
    path = os.pathsep.join([str(Path(sg.__file__).parent.parent), os.environ.get("PYTHONPATH", "")])
    return subprocess.Popen(
        [sys.executable, "-c", program],
        env={**os.environ, "PYTHONPATH": path, **{k: str(v) for k, v in environment.items()}},
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )


def output(process):
    text, _ = process.communicate(timeout=600)
    assert process.returncode == 0
    return text.strip()


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    """A cache that holds no module, in a folder with an awkward name."""
    folder = tmp_path / 'mÿ ca\'che, "1": $x'
    folder.mkdir(0o700)
    shortcut.extension()
    build.build_runtime("cpu")
    for entry in (*cache.cache_root().glob("runtime-*"), *cache.cache_root().glob("shortcut-*")):
        shutil.copytree(entry, folder / entry.name)
    monkeypatch.setenv("SYMGRAPH_CACHE_DIR", str(folder))
    return folder


def test_new_shapes_and_a_second_process_run_no_compiler(tmp_path):
    real = Path(toolchain.host_compiler()[0])
    runs, wrapper = tmp_path / "runs", tmp_path / f"counting-{real.resolve().name}"
    wrapper.write_text(f'#!/bin/sh\necho "$@" >> "{runs}"\nexec {real} "$@"\n')
    wrapper.chmod(0o755)
    settings = {"CXX": wrapper, "SYMGRAPH_CACHE_DIR": tmp_path / "cache"}
    assert output(start(**settings)) == "True"
    first = runs.read_text()
    assert first.count("module.cpp") == first.count("runtime.cpp") == 1

    moved = "\n\n" + PROGRAM.replace('"x"', '"renamed"').replace('"n"', '"rows"')
    assert (
        output(start(moved + "import sys; print('jinja2' in sys.modules)", **settings))
        == "True\nFalse"
    )
    assert runs.read_text() == first


def test_processes_share_an_empty_cache_while_one_is_killed(own_cache):
    victim = start(TMPDIR=own_cache)
    deadline = time.monotonic() + 300
    while not list(own_cache.glob("drafts/*/module.cpp")):
        assert victim.poll() is None and time.monotonic() < deadline
        time.sleep(0.005)
    others = [start(TMPDIR=own_cache) for _ in range(19)]
    os.killpg(victim.pid, signal.SIGKILL)
    victim.communicate()
    assert [output(process) for process in others] == ["True"] * 19
    assert len(list(own_cache.glob("*/module.so"))) == 1


@pytest.mark.parametrize("name", ["module.so", "constants.bin", "manifest.json"])
def test_a_damaged_entry_is_rebuilt(own_cache, name):
    program = (
        "import symgraph as sg; x = sg.vector('x'); print(sg.compile([x], x * [1, 2])([3, 4]))"
    )
    assert output(start(program)) == "[3. 8.]"
    [module] = own_cache.glob("*/module.so")
    damaged = module.with_name(name)
    os.truncate(damaged, damaged.stat().st_size // 2)
    assert output(start(program)) == "[3. 8.]"
    assert cache.find(module.parent.name)


def test_a_changed_library_gives_a_new_entry(own_cache, same_runtime, monkeypatch):
    class MatMulWithBlas(MatMul):
        libraries: ClassVar = {"cpu": ["blas"]}

    x = sg.matrix("x")
    first = sg.compile([x], MatMulWithBlas()(x, x)).files[0]
    assert sg.compile([x], MatMulWithBlas()(x, x)).files[0] == first
    monkeypatch.setattr(toolchain.Library, "identity", property(lambda self: self.name + " 2.0"))
    upgraded = sg.compile([x], MatMulWithBlas()(x, x))
    assert upgraded.files[0] != first
    assert upgraded([[3]]) == 9
    assert sg.compile([x], MatMulWithBlas()(x, x)).files == upgraded.files


def test_graphs_that_differ_have_different_keys():
    from symgraph.compiler.fingerprint import digest, module_fingerprint
    from symgraph.compiler.function_graph import prepare
    from symgraph.compiler.options import Options, Target

    def key(inputs, outputs, updates=None, target=("cpu",), **options):
        graph = prepare(inputs, outputs, updates, None)
        return digest(module_fingerprint(graph, Options(**options), Target(*target)))

    x, y, tied = sg.tensor("x", ("n",)), sg.tensor("y", ("m",)), sg.tensor("z", ("n",))
    a, b = sg.shared(np.float32(0)), sg.shared(np.float32(0))
    keys = [
        key([x, y], [x - y]),
        key([x, y], [y - x]),
        key([x, tied], [x - tied]),
        key([x, y], [x - y, x]),
        key([x], [x + 0.0]),
        key([x], [x + -0.0]),
        key([x], [x[::2]]),
        key([x], [x[::3]]),
        key([x], [x + np.arange(5000.0)]),
        key([x], [x + np.arange(5000.0).clip(0, 4998)]),
        key([], [a, b], {a: b}),
        key([], [a, b], {b: a}),
        key([x], [x], disable=["add_zero"]),
        key([x], [x], deterministic=True),
        key([x], [x], precision="tf32"),
        key([x], [x], kernels="own"),
        key([x], [x], target=("cuda", 90)),
        key([x], [x], target=("cuda", 80)),
        key([x], [x]),
    ]
    assert len(set(keys)) == len(keys)


def test_a_cached_module_reports_the_present_names_and_lines():
    def build_and_fail(name):
        x, y = sg.vector(name), sg.vector("y")
        here = x + y
        there = x + y
        total = here if name == "first" else there
        f = sg.compile([x, y], total)
        with pytest.raises(ValueError, match=rf"test_cache.py:{total.origin.line}\)"):
            f([1], [1, 2])
        return f.files, total.origin.line

    (first, line), (second, other_line) = build_and_fail("first"), build_and_fail("second")
    assert first == second and line != other_line


def test_a_missing_compiler_says_what_to_do(monkeypatch, tmp_path):
    x = sg.vector("x")
    monkeypatch.setenv("CXX", "no-such-compiler")
    with pytest.raises(RuntimeError, match="CXX names 'no-such-compiler', which is not a program"):
        sg.compile([x], x)
    monkeypatch.delenv("CXX")
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(RuntimeError, match=r"no C\+\+ compiler was found; install g\+\+"):
        sg.compile([x], x)
    np.testing.assert_array_equal(sg.compile([x], x * 2, mode="reference")([1]), [2])


def test_a_child_computes_after_a_fork():
    program = """
import os, numpy as np, symgraph as sg
x = sg.matrix("x")
def fork_and(work):
    if (child := os.fork()) == 0:
        os._exit(0 if work() else 1)
    print(os.waitpid(child, 0)[1])
big = np.ones((600, 600), "float32")
fork_and(lambda: sg.compile([x], sg.exp(x - 1) @ x)(big)[0, 0] == 600)
f = sg.compile([x], sg.exp(x - 1) @ x)
f(big)
fork_and(lambda: f(big)[0, 0] == 600)
"""
    assert output(start(program)) == "0\n0"
