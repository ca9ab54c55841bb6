"""The results as Markdown tables, padded so that they also read well in a terminal."""

import statistics
from collections.abc import Iterator, Sequence
from typing import Any

import targets
from peers import COLUMNS, OURS, REFERENCE
from startup import FILLED_RUNS, WORKLOAD

Results = dict[str, Any]


def line(cells: Sequence[str], titles: Sequence[str]) -> str:
    name, *figures = cells
    padded = (f"{cell:>{len(title)}}" for cell, title in zip(figures, titles[1:], strict=True))
    return f"| {name:{len(titles[0])}} | {' | '.join(padded)} |"


def head(titles: Sequence[str]) -> Iterator[str]:
    yield line(titles, titles)
    yield f"|{'-' * (len(titles[0]) + 2)}|" + "".join(f"{'-' * (len(t) + 1)}:|" for t in titles[1:])


def machine(results: Results) -> str:
    versions = ", ".join(f"{name} {number}" for name, number in results["versions"].items())
    return f"`{results['command']}`, on {results['hardware']}; {versions}."


def _columns(results: Results) -> list[str]:
    columns = [column for library in results["libraries"] for column in COLUMNS[library]]
    return [c for c in columns if results["device"] == "cuda" or not c.endswith("captured")]


def _step_titles(results: Results) -> list[str]:
    times = (f"{column:>14}" for column in _columns(results))
    return [f"{'Workload':18}", *times, "Ratio", "Must reach", "Goal"]


def step_head(results: Results) -> Iterator[str]:
    yield "\nMicroseconds a step: the median, and the interquartile range as a share of it."
    yield "The ratio is the fastest peer's time over ours.\n"
    yield from head(_step_titles(results))


def step_row(results: Results, name: str) -> str:
    record = results["workloads"][name]
    cells = map(record["columns"].get, _columns(results))
    times = [f"{cell['median']:,.1f} {cell['spread']:4.0%}" if cell else "" for cell in cells]
    ratio = record.get("ratio")
    must, goal = targets.RATIOS[results["device"]].get(name, ("", ""))
    verdict = "missed " if ratio and must and ratio < must else ""
    ratios = f"{ratio:.2f}" if ratio else "", f"{verdict}{must}", str(goal or "")
    return line([name, *times, *ratios], _step_titles(results))


def step_notes(results: Results, name: str) -> Iterator[str]:
    record = results["workloads"][name]
    for who, reason in record["failures"].items():
        yield f"FAILED: {name}, {who}: {reason}"
    if firsts := record.get("new_shape_ms"):
        yield f"\nIn `{name}`, our first step at a new width, with waiting for it, takes"
        yield f"{statistics.median(firsts):.1f} ms (the median), and at worst {max(firsts):.1f} ms."
        yield f"It must stay under {targets.NEW_SHAPE_MILLISECONDS} ms."
    if "profile" in record:
        yield f"\n```\n{record['profile']}\n```"


def startup(results: Results) -> Iterator[str]:
    records, limits = results["startup"], targets.STARTUP_SHARE_OF_JAX[results["device"]]
    yield f"\nSeconds from a process's start to its first `{WORKLOAD[results['device']]}` step."
    yield f"With a filled cache, it is the median of {FILLED_RUNS} runs.\n"
    titles = [f"{'Library':18}", "Empty cache", "Filled cache"]
    rows = dict(records)
    if OURS in records and "jax" in records:
        rows["Ours over JAX's"] = {key: records[OURS][key] / records["jax"][key] for key in limits}
        rows["Must be at most"] = limits
    yield from head(titles)
    for name, row in rows.items():
        yield line([name, f"{row['empty']:.2f}", f"{row['filled']:.2f}"], titles)


def memory(results: Results) -> Iterator[str]:
    yield "\nPeak device memory in MiB. The driver also counts the context and loaded code.\n"
    titles = [f"{'Library and workload':42}", "By the driver", "By the allocator"]
    yield from head(titles)
    for library, record in results["memory"].items():
        for name, peaks in record.items():
            sizes = (f"{peaks[source] / 2**20:,.0f}" for source in ("driver", "allocator"))
            yield line([f"{library}, {name}", *sizes], titles)


def _runs(results: Results) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each training run of a large network, with its label."""
    for name, record in results["workloads"].items():
        runs = record.get("training", {})
        for column in filter(runs.__contains__, [*_columns(results), REFERENCE]):
            yield f"{name}, {column}", runs[column]


def _large_costs(results: Results) -> Iterator[str]:
    yield "\nSeconds from a process's start to its first step, with empty caches, and the peak of"
    yield "device memory in MiB. Ours must be quicker than the compiled step, and no larger.\n"
    measures = "first step", "later steps", "in tensors"
    titles = [f"{'Network and library':26}", "Seconds", *map(str.capitalize, measures)]
    yield from head(titles)
    for label, run in _runs(results):
        if peaks := run.get("memory"):
            sizes = (f"{peaks[m] / 2**20:,.0f}" if m in peaks else "" for m in measures)
            yield line([label, f"{run['start']['seconds']:.1f}", *sizes], titles)


def _large_losses(results: Results) -> Iterator[str]:
    yield "\nLosses from the same weights, and distances from the run in float32 as shares of its"
    yield "norms: of all the losses, and of what the steps changed in each array.\n"
    last = len(next(_runs(results))[1]["losses"])
    steps = 1, last // 4, last // 2, last
    titles = [f"{'Network and library':26}", *(f"Step {step}" for step in steps)]
    titles += "All losses", "Median array", "Worst array"
    yield from head(titles)
    for label, run in _runs(results):
        shares = ["", "", ""]
        if "distances" in run:
            losses, *arrays = run["distances"].values()
            shares = [f"{share:.2%}" for share in (losses, statistics.median(arrays), max(arrays))]
        yield line([label, *(f"{run['losses'][step - 1]:.4f}" for step in steps), *shares], titles)


def large(results: Results) -> Iterator[str]:
    if any(_runs(results)):
        yield from _large_costs(results)
        yield from _large_losses(results)
