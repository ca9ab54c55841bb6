"""A module for each library, whose `steps(workload, device)` yields each way to run a step."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np


class Step(NamedTuple):
    name: str
    run: Callable[[], Sequence[Any]]  # Queues one step, whose inputs are on the device.
    wait: Callable[[Sequence[Any]], Any]  # Takes the last results.
    to_numpy: Callable[[Any], np.ndarray] = np.asarray
