"""A module for each library, whose `runners(workload, device)` yields each way to run a step."""

import importlib
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from workloads import Workload

OURS, REFERENCE = "symgraph", "torch float32"
COLUMNS = {
    OURS: [OURS],
    "torch": ["torch eager", "torch compiled", "torch captured"],
    "jax": ["jax"],
    "pytensor": ["pytensor"],
}


class Runner(ABC):
    """One way to run a workload's step. Of those in one column, the fastest counts."""

    column: str
    variant = ""

    @property
    def name(self) -> str:
        return f"{self.column} {self.variant}".strip()

    @abstractmethod
    def compile(self) -> None:
        """The slow work that needs no quiet machine. It leaves little on the device."""

    @abstractmethod
    def start(self) -> Callable[[], Any]:
        """Upload the arrays, and return what queues a step and gives its result or results."""

    @abstractmethod
    def wait(self, results: Any) -> None:
        """Wait for the step that gave these results."""

    @abstractmethod
    def trained(self) -> Sequence[Any]:
        """The parameters and then the statistics, as the steps have left them."""

    def read(self, result: Any) -> np.ndarray:
        """A copy of the result's `sample` on the host."""
        return sample(np.asarray(result)).copy()

    def peak_bytes(self) -> int:
        """The most device memory that the library's own allocator has held."""
        raise NotImplementedError

    # The rest is for the large networks.

    def feed(self, inputs: Sequence[np.ndarray]) -> None:
        """Replace the inputs of the steps to come."""
        raise NotImplementedError

    def around_late_compiling(self, before: Callable[[], None], after: Callable[[], None]) -> None:
        """Have these called around any compiling that the process does within a step."""
        return

    def forget_peak(self) -> None:
        """Leave the first step, with its search for kernels, out of `later_peaks`."""
        return

    def later_peaks(self) -> dict[str, int]:
        """In bytes, by each measure that the library has."""
        raise NotImplementedError


def sample(array: Any) -> Any:
    """All of a small array, flat, and of a large one elements a prime distance apart."""
    return array.reshape(-1)[:: 1 if math.prod(array.shape) < 2**20 else 53]


def runners(library: str, workload: Workload, device: str) -> Iterator[Runner]:
    """Imports that library, and no other."""
    return importlib.import_module(f"peers.with_{library}").runners(workload, device)
