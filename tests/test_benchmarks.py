"""The benchmark still runs, and its check of the results can fail. No time is asserted."""

import importlib
import json
import statistics
from dataclasses import replace
from pathlib import Path

import pytest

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

        monkeypatch.setattr(load("peers"), "runners", runners)
        monkeypatch.setattr(load("workloads"), "make", lambda name, device: workload)
        return load("measure").Comparison("tiny", "cpu", ["symgraph", "copy"]).measure()

    return compare


def test_the_command_saves_what_the_report_shows(run_python, tmp_path):
    saved = tmp_path / "results.json"
    options = "--device", "cpu", "--profile", "--json", saved, "--peers"
    printed = run_python(BENCHMARKS / "compare.py", "call", *options)
    results = json.loads(saved.read_text())
    record = results["workloads"]["call"]
    assert list(record["columns"]) == ["symgraph"]
    assert "workloads.py:" in record["profile"]
    assert run_python(BENCHMARKS / "report.py", saved) == printed

    record["ratio"] = 1.23
    saved.write_text(json.dumps(results))
    table = run_python(BENCHMARKS / "report.py", saved, "--chart", tmp_path / "chart.svg")
    assert "1.23 |   missed 3" in table
    assert ">1.23<" in (tmp_path / "chart.svg").read_text()


# In a process of its own, since the benchmark changes PyTorch's settings.
AGAINST_TORCH = """
import json, measure, workloads
workloads.WORKLOADS = {
    "mlp": lambda shrink: workloads.mlp(shrink, 4, (6, 5, 3)),
    "lstm": lambda shrink: workloads.recurrent(shrink, "LSTM", 5, 2, 3, 4),
}
libraries = ["symgraph", "torch"]
print(json.dumps([measure.Comparison(n, "cpu", libraries).measure() for n in workloads.WORKLOADS]))
"""


def test_the_ratio_is_the_fastest_peers_time_over_ours(run_python):
    pytest.importorskip("torch")
    mlp, lstm = json.loads(run_python("-c", AGAINST_TORCH, cwd=BENCHMARKS, TORCHDYNAMO_DISABLE=1))
    for record, peers in (mlp, ["torch eager", "torch compiled"]), (lstm, ["torch eager"]):
        assert not record["failures"]
        medians = {name: statistics.median(times) for name, times in record["rounds"].items()}
        fastest = min(medians[peer] for peer in peers)
        assert record["ratio"] == pytest.approx(fastest / medians["symgraph"])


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
