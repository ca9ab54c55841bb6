"""The command `symgraph`."""

import json
import os
import re
import shlex
import sysconfig
import tomllib
from pathlib import Path
from pkgutil import resolve_name

import pytest

import symgraph as sg
from symgraph.command import doctor, main
from symgraph.compiler import features, toolchain
from tests.compiler.test_cache_upkeep import key, leave_behind, present, use


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("SYMGRAPH_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("SYMGRAPH_CACHE_LIMIT", raising=False)
    return tmp_path / "cache"


def rows(text):
    return {line[:18].strip(): line[18:] for line in text.splitlines()}


def test_both_ways_to_start_it(run_python):
    project = tomllib.loads((Path(__file__).parent.parent / "pyproject.toml").read_text())
    assert resolve_name(project["project"]["scripts"]["symgraph"]) is main
    assert run_python("-m", "symgraph", "--version") == f"symgraph {sg.__version__}\n"


@pytest.mark.parametrize("arguments", [[], ["cache"], ["cache", "wipe"]])
def test_an_incomplete_command_shows_its_usage(arguments, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(arguments)
    assert capsys.readouterr().err.startswith("usage: symgraph")


def test_the_doctor_finds_that_a_device_works(device, capsys):
    assert main(["doctor"]) == 0
    found = rows(capsys.readouterr().out)
    on_gpu = ["Driver", "CUDA runtime", "NVRTC", "cuBLAS", "cuDNN", "GPU"]
    for title in ["Compiler", "BLAS", "Cache", "CPU", "MPI"] if device == "cpu" else on_gpu:
        assert found[title].startswith("ok"), found[title]


def test_the_cpu_works_without_the_optional_parts(tmp_path, monkeypatch, capsys):
    def refuse_openmp(feature):
        if feature == features.OPENMP:
            raise RuntimeError

    monkeypatch.setattr(features, "build_probe", refuse_openmp)
    monkeypatch.setattr(doctor, "_compute", lambda device: "")
    monkeypatch.setattr(features, "vector_functions", dict)
    monkeypatch.setattr(sysconfig, "get_path", lambda name: str(tmp_path))
    monkeypatch.setattr(toolchain, "openblas", toolchain.openblas.__wrapped__)
    monkeypatch.setattr(toolchain.importlib.util, "find_spec", lambda *names: None)
    (tmp_path / "file").touch()
    monkeypatch.setenv("SYMGRAPH_CACHE_DIR", str(tmp_path / "file" / "cache"))
    monkeypatch.setenv("MPI4PY_LIBMPI", str(tmp_path / "libmpi.so"))
    assert main(["doctor"]) == 0
    found = rows(capsys.readouterr().out)
    assert re.match("missing .*distributed extra", found["MPI"])
    assert re.match("missing .*apt install libomp-dev", found["OpenMP"])
    assert re.match("missing .*glibc", found["libmvec"])
    assert re.match("missing .*apt install python3-dev", found["Python's headers"])
    assert re.match("missing .*pip install scipy-openblas32", found["BLAS"])
    assert re.match("problem .*set SYMGRAPH_CACHE_DIR", found["Cache"])


@pytest.mark.parametrize("flags", [None, "-nostdinc"])
def test_the_doctor_fails_without_a_working_compiler(flags, monkeypatch, capsys):
    compiler = shlex.join([*toolchain.host_compiler(), flags]) if flags else "no-such-compiler"
    monkeypatch.setenv("CXX", compiler)
    assert main(["doctor"]) == 1
    printed = capsys.readouterr().out
    assert re.match("missing .*CXX", rows(printed)["Compiler"]) and "The CPU does not" in printed


def test_a_folder_that_others_can_write_to_fails_each_command(root, monkeypatch, capsys):
    monkeypatch.setattr(features, "build_probe", lambda feature: None)
    leave_behind(1)
    root.chmod(0o777)
    for arguments in ("doctor", "cache info", "cache prune", "cache clear"):
        assert main(arguments.split()) == 1
        assert "chmod go-w" in "".join(capsys.readouterr())
    assert present(root) == [1]


def test_info_prune_and_clear(root, monkeypatch, capsys):
    def run(*arguments):
        assert main(["cache", *arguments]) == 0
        return capsys.readouterr().out

    assert "0 entries, 0 B" in run("info") and "Removed: 0" in run("clear") and not root.exists()
    leave_behind(1, 2, 3, 4)
    use(5)
    expected = rf"Folder: +{root}\nHolds: +5 entries, 5\d\d kB\nIn use: +1 entry.*\nLimit: +2 GB\n"
    assert re.fullmatch(expected, run("info"))
    assert "Removed: 0 entries" in run("prune")
    assert "Removed: 1 entry" in run("prune", "--limit", "480k") and present(root) == [2, 3, 4, 5]
    monkeypatch.setenv("SYMGRAPH_CACHE_LIMIT", "360k")
    assert "Kept:    3 entries" in run("prune") and present(root) == [3, 4, 5]
    assert "In use:  1 entry" in run("clear") and present(root) == [5]
    assert main(["cache", "prune", "--limit", "lots"]) == 1
    assert "'lots' is not a size" in capsys.readouterr().err


def test_clear_removes_only_what_is_ours(root, tmp_path):
    leave_behind(1, 2)
    (root / key(2)).rename(tmp_path / key(2))
    (root / key(2)).symlink_to(tmp_path / key(2))
    (root / key(1) / "link").symlink_to(tmp_path / key(2))
    theirs = {
        "notes.txt": "",
        "drafts/novel/chapter.txt": "",
        "drafts/symgraph-draft-mine/file": "",
        "tuning-guitars/file": "",
        f"{key(3)}/file": "",
        f"{key(4)}/manifest.json": json.dumps({"key": "other", "files": {}}),
        "site/manifest.json": json.dumps({"key": "site", "files": {}}),
    }
    for name, text in theirs.items():
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_text(text)
        os.utime((root / name).parent, (0, 0))
    assert main(["cache", "clear"]) == 0
    assert not (root / key(1)).exists() and (root / key(2) / "data").exists()
    assert {name: (root / name).read_text() for name in theirs} == theirs
