"""What `Function.profile` returns."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from symgraph.graph import Origin
from symgraph.runtime import native


@dataclass(frozen=True)
class StepProfile:
    """One generated kernel, or one node of an op written in section files."""

    name: str  # The kernel's name in `Function.source`, or the op's class.
    seconds: float
    bytes: int  # The size of the buffers that it reads, plus that of those it writes.
    origins: tuple[Origin, ...]  # The user's operations that it computes, or their gradients.

    @property
    def source(self) -> str:
        """Such as "exp, sum (model.py:12); log (model.py:13)"."""
        operations: dict[str, dict[str, None]] = defaultdict(dict)
        for origin in self.origins:
            operations[origin.place][origin.operation] = None
        return "; ".join(f"{', '.join(names)} ({place})" for place, names in operations.items())


@dataclass(frozen=True, repr=False)
class Profile:
    """The time of a whole call on the device, and of each step alone. It prints as a table."""

    seconds: float
    steps: tuple[StepProfile, ...]

    def __repr__(self) -> str:
        total = sum(step.seconds for step in self.steps)
        width = max(len(name) for name in ["step", *(step.name for step in self.steps)])
        rows = [
            f"{step.seconds * 1e6:10.2f} {step.seconds / total:6.1%} {step.bytes / 1e6:9.2f}  "
            f"{step.name:{width}}  {step.source}".rstrip()
            for step in self.steps
        ]
        return "\n".join(
            [
                f"{'us':>10} {'share':>6} {'MB':>9}  {'step':{width}}  operations",
                *rows,
                f"{total * 1e6:10.2f} in {len(rows)} steps, each alone",
                f"{self.seconds * 1e6:10.2f} for the whole call",
            ]
        )


def read_profile(timings: Any, origins: Sequence[Origin]) -> Profile:
    """From an `sg_timings`, which refers to `origins` by position."""
    steps = (
        StepProfile(
            native.interface().string(step.name).decode(),
            step.seconds,
            step.bytes,
            tuple(origins[step.origins[n]] for n in range(step.origin_count)),
        )
        for step in (timings.steps[n] for n in range(timings.step_count))
    )
    return Profile(timings.seconds, tuple(steps))
