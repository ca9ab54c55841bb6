"""The order of a function's steps while fusion merges them."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field

from symgraph.compiler.group import Group
from symgraph.compiler.program import OpCall, Repeat

Work = Group | OpCall | Repeat
_MOST_MOVED = 64  # Steps, for one merge. Searching further would take quadratic time.


@dataclass(eq=False)
class Slot:
    """A step and its place in the order, which is after all that it `needs`."""

    work: Work
    stage: int
    position: int
    needs: set[Slot] = field(default_factory=set)
    dependents: set[Slot] = field(default_factory=set)
    merged_into: Slot | None = None

    @property
    def current(self) -> Slot:
        """The slot that has this one's work now."""
        slot = self
        while slot.merged_into:
            slot = slot.merged_into
        return slot

    def need(self, others: Iterable[Slot]) -> None:
        for other in {other.current for other in others} - {self}:
            self.needs.add(other)
            other.dependents.add(self)

    def needs_after(self, earlier: Slot) -> set[Slot] | None:
        """What would have to move before `earlier` for the two to merge. None if it cannot."""
        found: set[Slot] = set()
        waiting = [self]
        while waiting:
            slot = waiting.pop()
            if len(found) > _MOST_MOVED or (slot is not self and earlier in slot.needs):
                return None
            new = {needed for needed in slot.needs if needed.position > earlier.position} - found
            found |= new
            waiting.extend(new)
        return found


class Order:
    def __init__(self) -> None:
        self._slots: list[Slot] = []  # By position. Merged ones stay, so that few need new ones.

    @property
    def slots(self) -> list[Slot]:
        return [slot for slot in self._slots if not slot.merged_into]

    def append(self, work: Work, stage: int, needs: Iterable[Slot]) -> Slot:
        self._slots.append(slot := Slot(work, stage, len(self._slots)))
        slot.need(needs)
        return slot

    def merge(self, earlier: Slot, later: Slot, moved: set[Slot]) -> None:
        """`earlier` takes over the place of `later` among the others, and `moved` go before it."""
        if moved:
            start, end = earlier.position, later.position
            self._slots[start:end] = sorted(self._slots[start:end], key=lambda s: s not in moved)
            for position in range(start, end):
                self._slots[position].position = position
        later.merged_into = earlier
        for needed in later.needs:
            needed.dependents.remove(later)
        earlier.need(later.needs)
        for dependent in later.dependents:
            dependent.needs.remove(later)
            dependent.need([earlier])
