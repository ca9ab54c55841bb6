"""Orders a kernel with reductions into sweeps over each row.

A softmax is three sweeps of one kernel: the maximum, the sum, and the stores. Values that are the
same along the row are computed between sweeps, and the rest again in each sweep that needs them,
unless the row is held in registers.
"""

import enum
from collections.abc import Container, Iterable
from dataclasses import dataclass, replace

from symgraph.loops.index import OWN_ROW, counter
from symgraph.loops.instructions import (
    Buffer,
    Compute,
    Effect,
    Fold,
    Instruction,
    Load,
    Ref,
    Statement,
    Store,
)
from symgraph.loops.kernel import Kernel


class Keep(enum.Enum):
    """What lasts from one sweep to the next, besides the folds."""

    NOTHING = enum.auto()
    ROW_VALUES = enum.auto()  # Those that are the same along the row.
    EVERYTHING = enum.auto()  # For a thread with one position in the row. It loads up front.


@dataclass
class Sweep:
    """`before` runs once for the row; the rest runs for each of its elements."""

    before: dict[Ref, Instruction]
    body: dict[Ref, Instruction]
    folds: dict[Ref, Fold]
    effects: list[Effect]


class Sweeps:
    """The sweeps of a kernel, and `closing`, which runs once for the row after them."""

    def __init__(self, kernel: Kernel, keep: Keep, *, reload: bool = False) -> None:
        """With `reload`, a costly value that an earlier sweep stored is read back from there.

        That is quicker on the CPU. Besides, libmvec rounds otherwise than scalar functions do, and
        `x == max(x)` needs one `x`.
        """
        self._kernel = kernel
        self._classify()
        self._stored = self._costly_stores() if reload else {}
        self.reloaded: set[Buffer] = set()

        folds = {ref: fold for ref, fold in kernel.live.items() if isinstance(fold, Fold)}
        in_row = [effect for effect in kernel.effects if self._is_varying(effect)]
        count = 1 + max(map(self._ready_at, [*folds.values(), *in_row]), default=-1)
        self.sweeps = [
            self._sweep(
                number,
                {ref: fold for ref, fold in folds.items() if self._ready_at(fold) == number},
                [effect for effect in in_row if self._ready_at(effect) == number],
            )
            for number in range(count)
        ]
        self.closing = self._sweep(
            count, {}, [e for e in kernel.effects if not self._is_varying(e)]
        )
        if keep is Keep.EVERYTHING and self.sweeps:
            self._load_first()
        if keep is not Keep.NOTHING:
            self._hoist(self._varying if keep is Keep.ROW_VALUES else set())

    def _classify(self) -> None:
        self._varying: set[Ref] = set()
        self._costly: set[Ref] = set()
        self._ready: list[int] = []  # How many sweeps must come before each instruction.
        for ref, instruction in enumerate(self._kernel.instructions):
            is_fold = isinstance(instruction, Fold)
            self._ready.append(self._ready_at(instruction) + is_fold)
            if not is_fold and self._is_varying(instruction):
                self._varying.add(ref)
            is_costly = isinstance(instruction, Compute) and instruction.costly
            if not is_fold and (is_costly or self._costly.intersection(instruction.operands)):
                self._costly.add(ref)

    def _is_varying(self, statement: Statement) -> bool:
        is_inherited = not self._varying.isdisjoint(statement.operands)
        accumulates = isinstance(statement, Store) and statement.combiner is not None
        is_own = self._kernel.is_per_element(statement)
        return is_inherited or is_own or (accumulates and bool(self._kernel.reduced))

    def _ready_at(self, statement: Statement) -> int:
        return max((self._ready[ref] for ref in statement.operands), default=0)

    def _costly_stores(self) -> dict[Ref, Store]:
        wanted = self._costly & self._varying
        plain = (store for store in self._kernel.stores if store.combiner is None)
        return {store.value: store for store in plain if store.value in wanted}

    def _sweep(self, number: int, folds: dict[Ref, Fold], effects: list[Effect]) -> Sweep:
        return Sweep({}, self._closure([*folds.values(), *effects], number), folds, effects)

    def _closure(self, statements: Iterable[Statement], number: int) -> dict[Ref, Instruction]:
        needed = {ref for statement in statements for ref in statement.operands}
        body: dict[Ref, Instruction] = {}
        for ref in reversed(range(len(self._kernel.instructions))):
            if ref not in needed:
                continue
            body[ref] = instruction = self._kernel.instructions[ref]
            if ref in self._stored and self._ready[ref] < number:
                store = self._stored[ref]
                body[ref] = Load(instruction.dtype, store.buffer, store.offset)
                self.reloaded.add(store.buffer)
            elif not isinstance(instruction, Fold):
                needed.update(instruction.operands)
        return dict(reversed(body.items()))

    def _load_first(self) -> None:
        live = self._kernel.live
        loads = {
            r: item for r, item in live.items() if isinstance(item, Load) and not self._ready[r]
        }
        early = sorted({*loads, *self._kernel.needed_by(loads.values())})
        self.sweeps[0].body = {ref: live[ref] for ref in early} | self.sweeps[0].body

    def _hoist(self, staying: set[Ref]) -> None:
        done: set[Ref] = set()
        for sweep in [*self.sweeps, self.closing]:
            fixed = sweep.body.keys() - staying
            new = fixed - done
            sweep.before = {r: item for r, item in sweep.body.items() if r in new}
            sweep.body = {r: item for r, item in sweep.body.items() if r not in fixed}
            done |= fixed


def without_unread_stores(kernel: Kernel, wanted: Container[Buffer], *, reload: bool) -> Kernel:
    """Drop the stores that neither a later step nor a later sweep of the kernel reads."""
    if all(store.buffer in wanted for store in kernel.stores):
        return kernel
    is_costly = (isinstance(item, Compute) and item.costly for item in kernel.instructions)
    may_reload = reload and kernel.reduced and any(is_costly)
    reloaded = Sweeps(kernel, Keep.NOTHING, reload=True).reloaded if may_reload else set()
    effects: list[Effect] = []
    for effect in kernel.effects:
        if not isinstance(effect, Store) or effect.buffer in wanted:
            effects.append(effect)
        elif effect.buffer in reloaded:
            effects.append(_kept_in_cache(kernel, effect))
    rest = replace(kernel, effects=tuple(effects))
    # The parts of tallies take whole rows. With no tally left, they would split each row instead.
    return replace(rest, parts=None) if kernel.tallies and not rest.tallies else rest


def _kept_in_cache(kernel: Kernel, store: Store) -> Store:
    """A store that only later sweeps read. Each thread uses one row of its buffer for all rows."""
    if not kernel.is_row or sum(other.buffer is store.buffer for other in kernel.stores) > 1:
        return store
    length = kernel.row_length
    return replace(store, offset=counter(OWN_ROW.axis) * length + kernel.place_in_row)
