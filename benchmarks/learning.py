"""Whether a network learns in bfloat16 as it does in PyTorch.

No fixed tolerance suits all of its arrays, so PyTorch is the measure. Every run is compared with
PyTorch's in float32, and ours may be only about twice as far from it as PyTorch's own in bfloat16.
"""

from collections.abc import Callable, Iterator
from itertools import cycle, islice
from typing import Any

import numpy as np
from measure import difference
from peers import OURS, REFERENCE, Runner, sample
from workloads import Workload

STEPS = 100
# Our distance may be twice the greatest of PyTorch's, and a little more, since that can be small by
# chance. For the losses it is one rounding to bfloat16.
FACTOR, LOSS_SLACK, ARRAY_SLACK = 2, 2**-8, 0.05
LAST_LOSS_SHARE = 0.5  # Of the first, at most. Losses that hardly move would always agree.

Arrays = dict[str, np.ndarray]


def changes(runner: Runner, workload: Workload) -> Arrays:
    """How far each parameter and each running statistic has moved."""
    names = [f"parameter {n}" for n in range(len(workload.params))]
    names += [f"statistic {n}" for n in range(len(workload.statistics))]
    triples = zip(names, runner.trained(), [*workload.params, *workload.statistics], strict=True)
    return {name: runner.read(now) - sample(first) for name, now, first in triples}


def further_losses(
    runner: Runner, step: Callable[[], Any], workload: Workload
) -> Iterator[np.ndarray]:
    """Those of the steps after the first, which take the lessons in turn."""
    for lesson in islice(cycle(workload.lessons), 1, STEPS):
        runner.feed(lesson)
        yield runner.read(step())


def _distances(runs: dict[str, Any], moved: dict[str, Arrays]) -> dict[str, dict[str, float]]:
    """For each run, how far its losses and the changes of its arrays are from those in float32."""
    arrays = {c: {"the losses": np.array(run["losses"]), **moved[c]} for c, run in runs.items()}
    exact = arrays.pop(REFERENCE)
    return {c: {what: difference(arrays[c][what], exact[what]) for what in exact} for c in arrays}


def judge(runs: dict[str, Any], moved: dict[str, Arrays]) -> dict[str, str]:
    """Notes each run's distances in it, and returns the failures."""
    failures = {}
    for column, run in runs.items():
        first, *_, last = run["losses"]
        if not last <= LAST_LOSS_SHARE * first:
            failures[column] = f"its loss only went from {first:.3g} to {last:.3g}"
    if REFERENCE not in runs:
        return failures

    distances = _distances(runs, moved)
    for column, found in distances.items():
        runs[column]["distances"] = found
    ours = distances.pop(OURS, {})
    for what, distance in ours.items() if distances else ():
        theirs = max(found[what] for found in distances.values())
        slack = LOSS_SLACK if what == "the losses" else ARRAY_SLACK
        if not distance <= FACTOR * theirs + slack < np.inf:
            reason = f"it is {distance:.2g} from float32 in {what}, and PyTorch {theirs:.2g}"
            return {OURS: reason} | failures
    return failures
