"""Loading weights by name into a model that is already built."""

import json

import numpy as np
import pytest
import safetensors.numpy
import safetensors.torch
import torch

import symgraph as sg


@pytest.fixture
def path(tmp_path):
    return tmp_path / "weights.safetensors"


def zeros(name, shape=3, dtype="float32"):
    return sg.shared(np.zeros(shape, dtype), name)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.float16, torch.bfloat16])
def test_pytorchs_file_and_its_state_dict(dtype, path):
    layer = torch.nn.Linear(2, 3, dtype=dtype)
    safetensors.torch.save_file(layer.state_dict(), path, {"format": "pt"})
    for source in (path, str(path), layer.state_dict()):
        weight, bias = zeros("weight", (3, 2)), zeros("bias")
        sg.load_weights(source, iter([bias, weight, bias]))
        assert weight.get_value().tolist() == layer.weight.float().tolist()
        assert bias.get_value().tolist() == layer.bias.float().tolist()


def test_a_compiled_function_sees_the_new_weights(how):
    w, table = zeros(None), sg.shared(np.zeros(1, "float32"), shape=(None,))
    f = sg.compile([], w * table.sum(), **how)
    for scale in (1, 2, 3):
        sg.load_weights({"w": [1, 2, 3], "table": np.ones(scale)}, {"w": w, "table": table})
        assert f().tolist() == [scale, 2 * scale, 3 * scale]


def test_one_error_names_all_that_is_wrong_and_nothing_changes(path):
    arrays = {name: np.ones(3) for name in ("good", "wide", "count", "extra", "head.w", "head.b")}
    safetensors.numpy.save_file({**arrays, "byte": np.full(3, 300)}, path)
    variables = [
        zeros("good"),
        zeros("absent"),
        zeros("wide", (3, 1)),
        zeros("count", dtype="int64"),
        zeros("byte", dtype="uint8"),
        zeros("gone"),
    ]
    with pytest.raises(ValueError, match=r"weights\.safetensors") as caught:
        sg.load_weights(path, variables, ignore="head.*")
    problems = dict(line.strip().split(": ", 1) for line in str(caught.value).splitlines()[1:])
    assert list(problems) == ["absent", "wide", "count", "byte", "gone", "extra"]
    assert problems["absent"] == "missing"
    assert problems["wide"] == "expected shape (3, 1), got (3,)"
    assert not any(variable.get_value().any() for variable in variables)


def test_ignore_excuses_only_what_is_left_over():
    w, arrays = zeros("w"), {"w": np.ones(3), "a.0": 0, "b": 0}
    sg.load_weights(arrays, w, ignore=iter(["b", "a.?", "w"]))
    assert w.get_value().tolist() == [1, 1, 1]
    with pytest.raises(ValueError, match="v: missing"):
        sg.load_weights(arrays, [zeros("v")], ignore="*")


def test_a_run_that_is_built_again_resumes_from_its_state(path):
    def run(seed):
        w, rng = zeros("w"), sg.random.Generator(seed)
        loss = ((w - rng.normal(size=3)) ** 2).sum()
        updates = sg.optim.adam(loss, [w], 0.1)
        return sg.compile([], loss, updates=updates, mode="reference"), [*updates, rng.state]

    (step, state), (resumed, new_state) = run(0), run(1)
    step()
    sg.save(path, state)
    sg.load_weights(path, new_state)
    assert [float(resumed()) for _ in range(3)] == [float(step()) for _ in range(3)]


def test_names_must_tell_variables_apart(path):
    w = zeros("w")
    for variables, error, message in [
        ([zeros(None)], TypeError, "needs a name"),
        ([sg.vector("w")], TypeError, "shared variables"),
        (["w"], TypeError, "shared variables"),
        ([w, zeros("w")], ValueError, "two variables are named 'w'"),
        ({"w": w, "v": w}, ValueError, "both 'w' and 'v'"),
    ]:
        with pytest.raises(error, match=message):
            sg.load_weights({"w": np.ones(3), "v": np.ones(3)}, variables)
    sg.save(path, [w, sg.shared(np.ones(3), "w")])
    with pytest.raises(ValueError, match="w: several variables"):
        sg.load_weights(path, [w], ignore="*")
    sg.load_weights(path, {"w": zeros(None), "w#2": w})
    assert w.get_value().tolist() == [1, 1, 1]


def test_damaged_files(path):
    def with_entry(**entry):
        header = json.dumps({"w": {"dtype": "U8", "shape": [3], "data_offsets": [0, 3], **entry}})
        return len(header).to_bytes(8, "little") + header.encode() + b"123"

    w = zeros("w")
    sg.save(path, sg.shared(np.ones(3), "w"))
    for content, message in [
        (path.read_bytes()[:-1] + b"\0", "checksum"),
        (b"PK\3\4 as torch.save writes", "not a safetensors file"),
        (with_entry()[:-1], "truncated"),
        (with_entry(shape=[2**40], data_offsets=[0, 2**40]), "truncated"),
        (with_entry(shape=[-3]), "shape of 'w'"),
        (with_entry(dtype="F8_E4M3"), "'w' has the dtype 'F8_E4M3'"),
        (with_entry(shape=None), "malformed"),
    ]:
        path.write_bytes(content)
        with pytest.raises(ValueError, match=message):
            sg.load_weights(path, [w])
    assert not w.get_value().any()
