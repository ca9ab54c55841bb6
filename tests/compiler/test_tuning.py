"""Choosing among a node's candidates by timing them, and the files that remember the choice."""

from dataclasses import dataclass

import numpy as np
import pytest

import symgraph as sg
from symgraph.runtime import executable


@dataclass(frozen=True)
class Racing(sg.COp):
    carries_over: bool = True

    files = {"cuda": "sections/racing.c"}  # noqa: RUF012
    capturable = True

    def infer(self, x):
        return sg.TensorType(x.shape, x.dtype)


@pytest.fixture(autouse=True)
def folder(gpu, tmp_path, monkeypatch):
    monkeypatch.setattr(executable, "tuning_folder", lambda: tmp_path / "tuning")
    return tmp_path / "tuning"


def racing(carries_over=True, **options):
    x = sg.vector("x")
    return sg.compile([x], Racing(carries_over)(x), device="cuda", **options)


def way_taken(function, size):
    [way] = set(np.asarray(function(np.zeros(size, "float32"))))
    return way


def test_only_the_first_sizes_are_timed():
    function = racing()
    assert way_taken(function, 2) == 1
    assert function.statistics.arena_bytes < 1 << 20  # The loser's workspace is forgotten.
    assert [way_taken(function, size) for size in (4, 3, 6)] == [1, 0, 1]
    assert function.statistics.tunings == 1


def test_a_choice_that_does_not_carry_over():
    function = racing(carries_over=False)
    assert [way_taken(function, size) for size in (2, 4, 2)] == [1, 0, 1]


def test_the_choice_is_remembered_for_equal_sizes_and_options(folder):
    def outcome(size, **options):
        function = racing(**options)
        return way_taken(function, size), function.statistics.tunings

    assert [outcome(2), outcome(2), outcome(3), outcome(3)] == [(1, 1), (1, 0), (2, 1), (2, 0)]
    assert outcome(2, precision="tf32") == outcome(2, workspace_limit=1 << 30) == (1, 1)
    assert len([*folder.iterdir()]) == 4


def test_deterministic_neither_times_nor_reads_the_choice():
    way_taken(racing(), 2)
    function = racing(deterministic=True)
    assert (way_taken(function, 2), function.statistics.tunings) == (0, 0)


def test_a_damaged_file_is_replaced(folder):
    way_taken(racing(), 3)
    [other] = folder.iterdir()
    way_taken(racing(), 2)
    [file] = set(folder.iterdir()) - {other}
    text = file.read_text()
    altered = text.replace("fastest: 1", "fastest: 0")
    for damaged in ["", text[:-1], text + text, altered, other.read_text()]:
        file.write_text(damaged)
        function = racing()
        assert (way_taken(function, 2), function.statistics.tunings) == (1, 1)
        assert file.read_text() == text


def test_a_folder_that_cannot_be_written(folder):
    folder.write_text("a file is in the way")
    assert way_taken(racing(), 2) == 1


def test_without_memory_for_the_trial_the_first_way_is_taken(folder):
    assert way_taken(racing(), 7) == 0
    assert not folder.exists()


def test_a_candidate_s_error_reaches_the_user(folder):
    function = racing()
    with pytest.raises(ValueError, match=r"^racing: \(13,\): 13 elements are unlucky"):
        way_taken(function, 13)
    assert not folder.exists()


def test_timing_leaves_an_earlier_fault_to_be_found():
    x, i = sg.vector("x"), sg.vector("i", "int64")
    function, gather = racing(), sg.compile([x, i], x[i], device="cuda")
    gather(np.zeros(2, "float32"), np.array([5]))
    with pytest.raises(IndexError, match=r"^(?!racing)"):
        way_taken(function, 2)
    assert way_taken(function, 2) == 1


@pytest.mark.parametrize("precision", ["full", "tf32"])
def test_products_and_convolutions_are_timed_once(precision):
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-3, 4, shape).astype("float32") for shape in [(32, 128), (128, 16)])
    x, w = sg.tensor("x", a.shape), sg.tensor("w", b.shape)
    product = x.astype("float64") @ w  # A small one in TF32 would be a generated kernel.
    outputs = [product, sg.nn.conv(x.reshape(32, 32, 2, 2), w.T.reshape(16, 32, 2, 2))[:, :, 0, 0]]
    for tunings in (2, 0):
        function = sg.compile([x, w], outputs, device="cuda", precision=precision)
        for result in function(a, b):
            np.testing.assert_array_equal(np.asarray(result), a @ b)
        assert function.statistics.tunings == tunings
