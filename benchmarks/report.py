"""Turns what `compare.py --json` saved into Markdown, which it prints, and a chart."""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path

import matplotlib
import tables
import targets
from matplotlib.figure import Figure
from tables import Results
from workloads import WORKLOADS


def markdown(results: Results) -> Iterator[str]:
    yield tables.machine(results)
    yield from tables.step_head(results)
    yield from (tables.step_row(results, name) for name in results["workloads"])
    for name in results["workloads"]:
        yield from tables.step_notes(results, name)
    yield from tables.large(results)
    for table in (tables.startup, tables.memory):
        if table.__name__ in results:
            yield from table(results)


def chart(results: Results) -> Figure:
    """A bar for each ratio, from 1 on a logarithmic axis. Variants are paler."""
    ratios = {name: row["ratio"] for name, row in results["workloads"].items() if "ratio" in row}
    figure = Figure(figsize=(8, 1.3 + 0.25 * len(ratios)), layout="constrained")
    axes = figure.subplots()
    colours = ["#a9c8e8" if "/" in name else "#2b6cb0" for name in ratios]
    axes.barh(list(ratios), [ratio - 1 for ratio in ratios.values()], left=1, color=colours)
    aims = {name: aim for name, aim in targets.RATIOS[results["device"]].items() if name in ratios}
    musts = [must for must, _ in aims.values()]
    axes.plot(musts, list(aims), "|", color="#dd6b20", markersize=13, mew=2, label="must reach")
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.set(xlabel="The fastest peer's time over ours", ylim=(len(ratios) - 0.4, -0.6))
    axes.secondary_yaxis("right").set_yticks(
        range(len(ratios)), [f"{ratio:.2f}" for ratio in ratios.values()]
    )
    figure.suptitle(results["hardware"], fontsize=9)
    figure.legend(loc="outside lower right", frameon=False)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("--chart", type=Path, help="where to save it, such as docs/ratios.svg")
    args = parser.parse_args()
    results = json.loads(args.results.read_text())
    rows = results["workloads"]
    results["workloads"] = {name: rows[name] for name in WORKLOADS if name in rows}
    print(*markdown(results), sep="\n")
    if args.chart:
        matplotlib.rcParams["svg.fonttype"] = "none"  # Text stays text, which keeps the file small.
        chart(results).savefig(args.chart)


if __name__ == "__main__":
    main()
