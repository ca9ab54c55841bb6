"""The benchmark still runs, and its check of the results can fail. No time is asserted."""

import importlib
import json
import statistics
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import symgraph as sg

BENCHMARKS = Path(__file__).parent.parent / "benchmarks"


@pytest.fixture
def load(monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS)
    return importlib.import_module


@pytest.fixture
def compare_with_a_copy(load, monkeypatch):
    """Measures a workload against a peer that is symgraph on an altered copy of it."""
    runner_class = load("peers.with_symgraph").SymgraphRunner

    def compare(workload, **alterations):
        def runners(library, workload, device):
            altered = replace(workload, **alterations) if library == "copy" else workload
            runner = runner_class(altered, device)
            runner.column = library
            return [runner]

        monkeypatch.setattr(sg, "compile", partial(sg.compile, mode="reference"))
        monkeypatch.setattr(load("measure"), "SECONDS_TO_SETTLE", {"cpu": 0})
        monkeypatch.setattr(load("measure"), "ROUNDS", 2)
        monkeypatch.setattr(load("peers"), "runners", runners)
        monkeypatch.setattr(load("workloads"), "make", lambda name, device: workload)
        return load("measure").Comparison("tiny", "cpu", ["symgraph", "copy"]).measure()

    return compare


def test_the_command_saves_what_the_report_shows(load, run_python, tmp_path):
    saved = tmp_path / "results.json"
    options = "--device", "cpu", "--profile", "--json", saved, "--peers"
    printed = run_python(BENCHMARKS / "compare.py", "call", *options)
    results = json.loads(saved.read_text())
    record = results["workloads"]["call"]
    assert list(record["columns"]) == ["symgraph"]
    assert "workloads.py:" in record["profile"]
    assert "\n".join([*load("report").markdown(results), ""]) == printed

    record["ratio"] = 1.23
    saved.write_text(json.dumps(results))
    table = run_python(BENCHMARKS / "report.py", saved, "--chart", tmp_path / "chart.svg")
    assert "1.23 |   missed 3" in table
    assert ">1.23<" in (tmp_path / "chart.svg").read_text()


def test_beside_torch_only_what_agrees_gets_a_ratio(load, run_python):
    """In a process of its own, since the benchmark changes PyTorch's settings."""
    pytest.importorskip("torch")
    script = Path(__file__).with_name("tiny_benchmarks.py")
    records = json.loads(run_python(script, TORCHDYNAMO_DISABLE=1, OMP_NUM_THREADS=1))
    for name in "mlp", "lstm", "resnet50", "gpt":
        record = records[name]
        assert not record["failures"]
        medians = {name: statistics.median(times) for name, times in record["rounds"].items()}
        ours = medians.pop("symgraph")
        assert set(medians) == {"torch eager", *["torch compiled"] * (name == "mlp")}
        assert record["ratio"] == pytest.approx(min(medians.values()) / ours)

    faults = {"gpt that sees ahead": "the losses", "resnet50 with stale statistics": "statistic 0"}
    for name, where in faults.items():
        assert f"in {where}" in records[name]["failures"]["symgraph"]
        assert "ratio" not in records[name]

    results = {"device": "cpu", "libraries": ["symgraph", "torch"], "workloads": records}
    *_, row = (line for line in load("tables").large(results) if "| gpt, symgraph" in line)
    run = records["gpt"]["training"]["symgraph"]
    assert f"{run['losses'][-1]:.4f} |" in row
    assert f"{run['distances']['the losses']:.2%} |" in row


@pytest.mark.parametrize(
    ("ours", "theirs", "reason"),
    [
        ([4, 3.9], [4, 3.9], "only went from 4 to 3.9"),
        ([4, np.nan], [4, 1], "only went from 4 to nan"),
        ([4, 1.1], [4, 1.01], "in the losses"),
    ],
)
def test_losses_must_fall_and_stay_about_as_close_as_pytorchs(load, ours, theirs, reason):
    losses = {"symgraph": ours, "torch eager": theirs, "torch float32": [4, 1]}
    runs = {column: {"losses": values} for column, values in losses.items()}
    assert reason in load("learning").judge(runs, {column: {} for column in runs})["symgraph"]


def test_the_large_networks_have_their_published_sizes(load):
    workloads = load("workloads")
    resnet, gpt = workloads.resnet(1, batch=1), workloads.gpt(1, batch=1)
    assert sum(param.size for param in resnet.params) == 25_557_032  # As torchvision's has
    blocks, ends = 6 * (12 * 384**2 + 13 * 384), (128 + 256 + 2 + 128) * 384 + 128
    assert sum(param.size for param in gpt.params) == blocks + ends


@pytest.mark.parametrize("factor", [1.01, float("nan")])
def test_a_wrong_gradient_is_caught(load, compare_with_a_copy, factor):
    workload = load("workloads").pool(1, (2, 2, 6, 6))
    record = compare_with_a_copy(workload, seed=workload.seed * factor)
    assert "in result 1" in record["failures"]["copy"]
    assert "ratio" not in record


def test_a_wrong_update_is_caught_although_the_losses_agree(load, compare_with_a_copy):
    workload = load("workloads").mlp(1, 4, (6, 5, 3))

    def with_a_frozen_bias(lib, w, bias, *others):
        return workload.function(lib, w, lib.stop_gradient(bias), *others)

    record = compare_with_a_copy(workload, function=with_a_frozen_bias)
    assert "in the change of parameter 1" in record["failures"]["copy"]
