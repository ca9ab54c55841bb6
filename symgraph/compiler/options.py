"""What `compile` was asked for, and the machine to compile for."""

import numbers
from dataclasses import dataclass
from typing import Any

from symgraph.graph.records import record
from symgraph.rewrites import RULES

KERNELS = ("auto", "library", "own")  # In the order of `sg_kernels` in symgraph.h.
_CHOICES = {"mode": ("fast", "reference"), "precision": ("full", "tf32"), "kernels": KERNELS}


@dataclass(frozen=True)
class Options:
    mode: str = "fast"
    precision: str = "full"
    deterministic: bool = False
    workspace_limit: int | None = None
    kernels: str = "auto"
    disable: Any = ()

    def __post_init__(self) -> None:
        for name, choices in _CHOICES.items():
            if (value := getattr(self, name)) not in choices:
                raise ValueError(f"{name} must be one of {', '.join(choices)}, not {value!r}")
        limit = self.workspace_limit
        if limit is not None and not (isinstance(limit, numbers.Integral) and limit >= 0):
            raise ValueError(f"workspace_limit must be a number of bytes or None, not {limit!r}")
        names = {self.disable} if isinstance(self.disable, str) else set(self.disable or ())
        if unknown := sorted(names - RULES.keys()):
            raise ValueError(f"no rule is named {unknown[0]!r}; there are {', '.join(RULES)}")
        object.__setattr__(self, "disable", tuple(sorted(names)))


@record
class Target:
    """A kind of device. For "cuda", `architecture` is a compute capability such as 90."""

    device: str
    architecture: int | None = None

    @property
    def is_gpu(self) -> bool:
        return self.device == "cuda"
