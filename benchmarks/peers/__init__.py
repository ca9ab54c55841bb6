"""A module for each library, whose `runners(workload, device)` yields each way to run a step."""

import importlib
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from workloads import Workload

OURS = "symgraph"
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
        """The parameters, as the optimizer has left them."""

    def read(self, result: Any) -> np.ndarray:
        """A copy of the result's `sample` on the host."""
        return sample(np.asarray(result)).copy()

    def peak_bytes(self) -> int:
        """The most device memory that the library's own allocator has held."""
        raise NotImplementedError


def sample(array: Any) -> Any:
    """All of a small array, flat, and of a large one elements a prime distance apart."""
    return array.reshape(-1)[:: 1 if math.prod(array.shape) < 2**20 else 53]


def runners(library: str, workload: Workload, device: str) -> Iterator[Runner]:
    """Imports that library, and no other."""
    return importlib.import_module(f"peers.with_{library}").runners(workload, device)
