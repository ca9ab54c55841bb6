"""Exports, as C programs use them."""

import ctypes
import json
import os
import re
import shutil
import struct
import subprocess
from pathlib import Path
from types import SimpleNamespace
from typing import ClassVar

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

import symgraph as sg
from symgraph.compiler.cache import cache_root
from symgraph.compiler.options import Target
from symgraph.ops.matmul import MatMul
from symgraph.runtime.export import needs

ROOT = Path(__file__).parent.parent.parent
ODD = 'a "b" */ \\\n#error ??/\n\té\U0001f600 \\'
STORED = {"F32": "float32", "I64": "int64", "U64": "uint64", "I8": "int8", "BOOL": "bool"}


def read_weights(path):
    data = path.read_bytes()
    start = 8 + struct.unpack_from("<Q", data)[0]
    header = json.loads(data[8:start])
    del header["__metadata__"]
    return {
        name: np.frombuffer(data[start:][slice(*e["data_offsets"])], STORED[e["dtype"]]).reshape(
            e["shape"]
        )
        for name, e in header.items()
    }


def write_weights(path, arrays):
    """As another program would: with no checksums, and no care for alignment."""
    header, data = {}, b""
    for name, array in arrays.items():
        [dtype] = (key for key, value in STORED.items() if value == array.dtype)
        span = [len(data), len(data := data + array.tobytes())]
        header[name] = {"shape": array.shape, "data_offsets": span, "dtype": dtype}
    text = json.dumps(header, indent=1, ensure_ascii=False).encode()
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)


def shell(command, folder):
    finished = subprocess.run(command, shell=True, cwd=folder, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr
    return finished


def run(folder, scratch, *calls, options=(), outputs=4):
    """The results of the exported program for each call, or else its error."""
    paths, results = [], []
    for number, inputs in enumerate(calls):
        for position, value in enumerate(inputs):
            paths.append(scratch / f"input{number}-{position}.npy")
            np.save(paths[-1], value)
        results.append([scratch / f"output{number}-{n}.npy" for n in range(outputs)])
        paths += results[-1]
    finished = subprocess.run([folder / "run", *options, *paths], capture_output=True, text=True)
    assert finished.returncode in (0, 1), finished.stderr
    return finished.stderr if finished.returncode else [[*map(np.load, r)] for r in results]


def failure_to_open(folder, weights=None, name="model"):
    """The error, or None."""
    library, handle = ctypes.CDLL(folder / f"lib{name}.so"), ctypes.c_void_p()
    failed = library[f"{name}_open"](weights and bytes(weights), 0, ctypes.byref(handle))
    library[f"{name}_close"](handle)
    error = library[f"{name}_error"]
    error.restype = ctypes.c_char_p
    return error().decode(errors="replace") if failed else None


def arguments(rows, index=0, count=1):
    return np.arange(2 * rows, dtype="float32").reshape(rows, 2), np.int64(index), np.int32(count)


@pytest.fixture(scope="module")
def exported(device, tmp_path_factory):
    """A function with every kind of state. It was exported elsewhere, and then built."""
    x, index = sg.tensor(ODD, (ODD, 2)), sg.scalar("index", "int64")
    count = sg.scalar(dtype="int32")
    w = sg.shared(np.float32([10, 1]), name=ODD)
    calls, unused = sg.shared(np.int8(0), name="twin"), sg.shared(np.zeros((0, 3), bool))
    log = sg.shared(np.float32([7]), name="twin", shape=[None])
    table = sg.shared(np.int64([5, 6, 7]), name="table", shape=[None])
    y = x @ w
    outputs = [y, table[index], log[:count], sg.random.Generator(3).random(3)]
    updates = {w: w + 1, calls: calls + 1, log: sg.concatenate([log, y]), unused: unused}
    f = sg.compile([x, index, count], outputs, updates=updates, device=device)
    root = tmp_path_factory.mktemp("export")
    f.export(root / "made" / "here")
    folder = (root / "made" / "here").rename(root / "moved to")
    shell("make CFLAGS='-std=c99 -Wall -Wextra -pedantic -Werror'", folder)
    draws = [np.asarray(f(*arguments(1))[3]) for _ in range(3)]
    return SimpleNamespace(f=f, folder=folder, draws=draws)


@pytest.fixture(scope="module")
def scorer():
    x, w = sg.tensor("x", ("batch", 2)), sg.shared(np.float32([10, 1]), name="w")
    return sg.compile([x], x @ w, updates={w: w + 1})


def test_the_program_keeps_state_across_calls_at_open_sizes(exported, tmp_path):
    calls = arguments(2, 0, 9), arguments(0, -1, 2), arguments(3, 1, 9)
    expected = [[[1, 23], 5, [7]], [[], 7, [7, 1]], [[3, 33, 63], 6, [7, 1, 23]]]
    results = run(exported.folder, tmp_path, *calls)
    for found, (y, entry, log), draw in zip(results, expected, exported.draws, strict=True):
        for a, b in zip(
            found, [np.float32(y), np.int64(entry), np.float32(log), draw], strict=True
        ):
            assert_array_equal(a, b, strict=True)


def test_a_run_goes_on_from_saved_weights(exported, tmp_path):
    saved = tmp_path / "saved"
    run(exported.folder, tmp_path, arguments(2), options=["-s", saved])
    weights = read_weights(saved)
    assert weights.keys() == read_weights(exported.folder / "weights.safetensors").keys()
    assert (weights[ODD].tolist(), weights["twin"]) == ([11, 2], 1)
    [[y, _, log, draw]] = run(exported.folder, tmp_path, arguments(2, 0, 9), options=["-w", saved])
    assert (y.tolist(), log.tolist()) == ([2, 28], [7, 1, 23])
    assert_array_equal(draw, exported.draws[1])


def test_saving_keeps_links_and_permissions_and_passes_old_drafts(exported, tmp_path):
    (saved := tmp_path / "saved").touch(0o600)
    (tmp_path / "latest").symlink_to(saved)
    os.mkfifo(pipe := tmp_path / "pipe")
    library, handle = ctypes.CDLL(exported.folder / "libmodel.so"), ctypes.c_void_p()
    (tmp_path / f"saved.{os.getpid()}-0.part").touch()  # From a killed process with the same id.
    assert library.model_open(None, 0, ctypes.byref(handle)) == 0
    statuses = [library.model_save(handle, bytes(path)) for path in (tmp_path / "latest", pipe)]
    library.model_close(handle)
    assert statuses == [0, 1] and pipe.is_fifo()
    assert read_weights(saved)[ODD].tolist() == [10, 1] and saved.stat().st_mode & 0o777 == 0o600


def test_weights_can_come_from_another_program(exported, tmp_path):
    weights = read_weights(exported.folder / "weights.safetensors")
    write_weights(tmp_path / "w", weights | {ODD: np.float32([0, 2]), "table": np.arange(9)})
    [results] = run(exported.folder, tmp_path, arguments(2, 8), options=["-w", tmp_path / "w"])
    assert (results[0].tolist(), results[1]) == ([2, 6], 8)


def test_an_export_uses_neither_python_nor_the_cache(exported, tmp_path, monkeypatch):
    monkeypatch.setenv("LD_DEBUG", "files")
    monkeypatch.setenv("LD_DEBUG_OUTPUT", str(tmp_path / "loaded"))
    run(exported.folder, tmp_path, arguments(1))
    log = "".join(path.read_text() for path in tmp_path.glob("loaded.*"))
    loaded = re.findall(r"calling init: (.*)", log)
    ours = [Path(path) for path in loaded if re.search(r"module\.so|symgraph\.so", path)]
    assert [path.parent.parent for path in ours] == [exported.folder] * 2
    foreign = [path for path in loaded if "libpython" in path or str(cache_root()) in path]
    assert [path for path in foreign if "libemulator" not in path] == []


def test_bad_arguments_are_errors(exported, tmp_path):
    x, index, count = arguments(2)
    for inputs, message in [
        ((x, np.int64(3), count), r"index 3 .* \(test_export.py:\d+\)"),
        ((x, np.int32(0), count), r'input "index" must be int64\[\], not int32\[\]'),
        ((x, index, count[None]), r'input "input.2" must be int32\[\], not int32\[1\]'),
        ((x[:, :1].copy(), index, count), r"must be float32\[\?, 2\], not float32\[2, 1\]"),
        ((x.T, index, count), "input0-0.npy: it is not in C order"),
        ((x.astype(">f4"), index, count), "byte order is not supported"),
    ]:
        assert re.search(message, run(exported.folder, tmp_path, inputs))


def test_a_failed_call_changes_nothing_and_handles_are_separate(exported, tmp_path):
    folder = shutil.copytree(exported.folder, tmp_path / "copy")
    shutil.copy(Path(__file__).with_name("drive_export.c"), folder / "main.c")
    assert shell("make -s CFLAGS=-O0 && ./run", folder).stdout.splitlines() == [
        "y = 12, log = 7",
        "failed, and y is still 12",
        "the function has 3 inputs, not 2",
        "y = 15, log = 7 12",
        "y = 12, log = 7",
    ]


def test_names_stay_text(exported):
    usage = shell("./run -h", exported.folder).stdout
    for text in (usage, (exported.folder / "model.h").read_text()):
        assert json.loads(re.search(r'input  (".*"): float32', text)[1]) == ODD


def test_weights_for_another_function_are_refused(exported, tmp_path):
    weights = read_weights(exported.folder / "weights.safetensors")
    for arrays, message in [
        (weights | {"table": np.float32([1])}, '"table" must be I64[?], but the file has F32[1]'),
        (weights | {ODD: np.float32([1])}, "must be F32[2], but the file has F32[1]"),
        (weights | {"more": np.int8(1)}, 'the function has no shared variable "more"'),
        ({n: a for n, a in weights.items() if n != "table"}, 'the file has no array "table"'),
    ]:
        write_weights(tmp_path / "w", arrays)
        assert message in failure_to_open(exported.folder, tmp_path / "w")
    assert "absent: No such file" in failure_to_open(exported.folder, tmp_path / "absent")


def test_damaged_weights_are_refused(exported, tmp_path):
    good, path = (exported.folder / "weights.safetensors").read_bytes(), tmp_path / "w"
    # Without its key a checksum is not checked, but the values are still right.
    keys = [m.span() for m in re.finditer(rb'"crc32:(\\.|[^"])*"', good)]
    for at in range(len(good)):
        path.write_bytes(good[:at])
        assert "damaged" in failure_to_open(exported.folder, path)
        if not any(begin < at < end - 1 for begin, end in keys):
            path.write_bytes(good[:at] + bytes([good[at] ^ 1 << at % 3]) + good[at + 1 :])
            assert failure_to_open(exported.folder, path), at


def test_a_machine_that_cannot_run_it_gets_an_error(exported, device, tmp_path, monkeypatch):
    if device == "cpu":
        monkeypatch.setattr(needs, "processor_features", lambda: ["avx9000"])
    else:
        monkeypatch.setattr(exported.f.device, "_target", Target("cuda", 35))
    exported.f.export(tmp_path)
    lacking = "avx9000" if device == "cpu" else "sm_35"
    assert re.search(f"built for.* {lacking}", failure_to_open(tmp_path))
    readme = (tmp_path / "README.md").read_text()
    assert lacking in readme
    assert "`libc.so.6`" in readme


def test_exporting_again_replaces_only_its_own_files(exported, scorer, tmp_path):
    folder = shutil.copytree(exported.folder, tmp_path / "copy")
    [old_module] = folder.glob("module-*")
    own = [folder / "notes.txt", folder / "main.c", old_module / "notes.txt"]
    for path in own:
        path.write_text("mine")
    with pytest.warns(UserWarning, match="keeps your own main.c"):
        scorer.export(folder, name="other")
    assert [path.read_text() for path in own] == ["mine"] * 3
    assert os.listdir(old_module) == ["notes.txt"]
    assert [path.name for path in folder.glob("*.so")] == ["libother.so"]
    assert failure_to_open(folder, name="other") is None


@pytest.mark.parametrize("name", ["weights.safetensors", "export.sha256"])
def test_a_file_of_the_user_is_never_overwritten(scorer, tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(FileExistsError, match=name):
        scorer.export(tmp_path)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {name: "mine"}


def test_the_c_program_in_the_docs_works(scorer, tmp_path):
    scorer.export(tmp_path)
    [program] = re.findall(r"```c\n(.*?)```", (ROOT / "docs/export.md").read_text(), re.S)
    (tmp_path / "own.c").write_text(program)
    command = "sha256sum -c --quiet export.sha256 && cc own.c ./libmodel.so -Wl,-rpath,. && ./a.out"
    assert shell(command, tmp_path).stdout == "12\n34\n"


def test_an_export_outlives_the_cache_and_brings_openblas(tmp_path, monkeypatch):
    class MatMulWithBlas(MatMul):
        libraries: ClassVar = {"cpu": ["blas"]}

    x = sg.matrix("x")
    f = sg.compile([x], MatMulWithBlas()(x, x))
    shutil.rmtree(f.files[0])
    f.export(tmp_path)
    shutil.rmtree(f.files[0])
    shell("make CFLAGS=-O0", tmp_path)
    assert run(tmp_path, tmp_path, [np.float32([[3]])], outputs=1) == [[9]]
    assert len(list(tmp_path.glob("module-*/libscipy_openblas*"))) == 1


def test_what_needs_python_is_refused(scorer, tmp_path):
    class Twice(sg.Op):
        def infer(self, x):
            return x

        def reference(self, x):
            return 2 * x

    x = sg.vector("x")
    for mode in ("reference", "check"):
        with pytest.raises(ValueError, match=f"{mode} mode needs Python"):
            sg.compile([x], x, mode=mode).export(tmp_path / "a")
    with pytest.raises(ValueError, match=r"an op in Python: twice \(test_export.py:\d+\)"):
        sg.compile([x], Twice()(x)).export(tmp_path / "a")
    for name in ("two words", "../up", "", "sg", "npy"):
        with pytest.raises(ValueError, match=re.escape(repr(name))):
            scorer.export(tmp_path / "a", name=name)
    assert not os.listdir(tmp_path)


@pytest.mark.real_gpu("cuDNN's fused attention")
def test_an_export_keeps_mixed_precision(gpu, tmp_path):
    rng = np.random.default_rng(0)
    images, filters = rng.normal(size=(2, 8, 8, 32)), rng.normal(size=(16, 8, 3, 3)) / 12
    x = sg.tensor("x", (None, 8, 8, 32))
    h = sg.nn.conv(x, sg.shared(np.float32(filters), "filters"), padding=1)
    y = sg.nn.attention(h, h, h, causal=True)
    sg.compile([x], y, device=gpu, precision="bfloat16").export(tmp_path / "export")
    shell("make", tmp_path / "export")
    [[found]] = run(tmp_path / "export", tmp_path, [np.float32(images)], outputs=1)
    exact = torch.conv2d(torch.tensor(images), torch.tensor(filters), padding=1)
    exact = torch.nn.functional.scaled_dot_product_attention(exact, exact, exact, is_causal=True)
    assert 1e-4 < np.linalg.norm(found - exact.numpy()) / np.linalg.norm(exact) < 2**-6
