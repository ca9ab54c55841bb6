"""What `compile` was asked for, and the machine to compile for."""

import numbers
from dataclasses import asdict, dataclass
from typing import Any, ClassVar

from symgraph.graph.records import record
from symgraph.rewrites import RULES, USERS_RULES, Rule

KERNELS = ("auto", "library", "own")  # In the order of `sg_kernels` in symgraph.h.
_CHOICES = {
    "mode": ("fast", "reference", "check"),
    "precision": ("full", "tf32", "bfloat16"),
    "kernels": KERNELS,
}


@dataclass(frozen=True)
class Options:
    mode: str = "fast"
    precision: str = "full"
    deterministic: bool = False
    workspace_limit: int | None = None
    kernels: str = "auto"
    disable: Any = ()

    # The active ones when the options were made. They are code, so they are never stored.
    users_rules: ClassVar[tuple[Rule, ...]]

    def __post_init__(self) -> None:
        for name, choices in _CHOICES.items():
            if (value := getattr(self, name)) not in choices:
                raise ValueError(f"{name} must be one of {', '.join(choices)}, not {value!r}")
        limit = self.workspace_limit
        if limit is not None and not (isinstance(limit, numbers.Integral) and limit >= 0):
            raise ValueError(f"workspace_limit must be a number of bytes or None, not {limit!r}")
        names = {self.disable} if isinstance(self.disable, str) else set(self.disable or ())
        known = RULES | USERS_RULES
        if unknown := sorted(names - known.keys()):
            raise ValueError(f"no rule is named {unknown[0]!r}; there are {', '.join(known)}")
        active = tuple(rule for rule in USERS_RULES.copy().values() if rule.name not in names)
        vars(self).update(disable=tuple(sorted(names)), users_rules=active)

    @property
    def allows_tf32(self) -> bool:
        """Mixed precision does too, for what stays in float32."""
        return self.precision != "full"

    def changed(self, **changes: Any) -> "Options":
        """Unlike `replace`, it does not look at the rules that are registered by now."""
        options = object.__new__(Options)
        vars(options).update(vars(self), **changes)
        return options

    def __reduce__(self) -> tuple[Any, ...]:
        return restored_options, (asdict(self),)

    def __deepcopy__(self, memo: Any) -> "Options":
        return self  # With its rules.


def restored_options(fields: dict[str, Any]) -> Options:
    """A rule that this process lacks is as good as turned off."""
    fields["disable"] = [name for name in fields["disable"] if name in RULES | USERS_RULES]
    return Options(**fields)


@record
class Target:
    """A kind of device. For "cuda", `architecture` is a compute capability such as 90."""

    device: str
    architecture: int | None = None
    is_distributed: bool = False  # Otherwise, collectives are compiled away.

    @property
    def is_gpu(self) -> bool:
        return self.device == "cuda"

    @property
    def multiplies_bfloat16(self) -> bool:
        return self.is_gpu and (self.architecture or 0) >= 80
