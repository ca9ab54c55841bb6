"""The storage of shared variables: one current copy, which moves to where it is used."""

import os
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import numpy as np

from symgraph.graph import Shared
from symgraph.graph.leaves import require_shape
from symgraph.graph.origin import perform
from symgraph.graph.variable import METHODS
from symgraph.runtime.device import Device
from symgraph.runtime.device_array import DeviceArray
from symgraph.runtime.gpu_arguments import host_array

# A function's leave to run natively, without asking `State`: one lock, or none if it is revoked.
# shortcut.cpp holds that lock during a call.
Permit = list[Any]


class _Access(NamedTuple):
    writes: bool
    permit: Permit


class _Loan(NamedTuple):
    """A call that lets the Python code within it use shared variables, and the storage it uses."""

    caller: object
    storage: dict[Shared, Any]


class State:
    """Guards all shared storage: many may read at once, or one write, so updates appear together.

    `generation` changes whenever some variable gets new storage.
    """

    def __init__(self) -> None:
        self.generation = 0
        self._granted: dict[Any, _Access] = {}  # By a lock that is held while it is in use.
        self._loans: list[_Loan] = []  # The writer's calls in progress, outermost first.
        self.reset_lock()

    def reset_lock(self) -> None:
        # A waiting writer holds it, so readers cannot starve it. An RLock knows its thread.
        self._turn: Any = threading.RLock()
        self._loans = []
        while self._granted:
            self._granted.popitem()[1].permit.clear()

    @contextmanager
    def writing(self) -> Iterator[None]:
        self._refuse_reentry()
        with self._turn:
            while self._granted:  # A reader may grant a permit while this waits for it.
                self._revoke(only_writers=False)
            yield

    @contextmanager
    def reading(self) -> Iterator[None]:
        self._refuse_reentry()
        with (lock := threading.RLock()):
            try:
                with self._turn:
                    self._revoke(only_writers=True)
                    self._granted[lock] = _Access(False, [])
                yield
            finally:
                self._granted.pop(lock, None)

    @contextmanager
    def peeking(self) -> Iterator[None]:
        """`reading`, also for a signal's handler that has interrupted an access in its thread."""
        if not self._is_held_here():
            with self.reading():
                yield
            return
        with ExitStack() as held:  # The interrupted access may still have been waiting for these.
            for lock, access in self._granted.copy().items():
                if access.writes:
                    held.enter_context(lock)
            yield

    @contextmanager
    def lending(self, caller: object, used: Iterable[Shared]) -> Iterator[None]:
        """While writing: let this thread write again, but not to the variables that are `used`.

        A move to another device lasts only as long as the inner call that needs it.
        """
        loans = self._loans
        loans.append(_Loan(caller, {variable: variable.storage for variable in used}))
        try:
            yield
        finally:
            ended = loans.pop()
            for loan in loans[::-1]:
                for variable in ended.storage.keys() & loan.storage.keys():
                    if variable.storage is not loan.storage[variable]:
                        self.replace(variable, loan.storage[variable])

    @property
    def is_lent_here(self) -> bool:
        return bool(self._loans) and self._turn._is_owned()

    def refuse_recursion(self, caller: object) -> None:
        if self.is_lent_here and any(loan.caller is caller for loan in self._loans):
            raise RuntimeError(
                "a function cannot be used by an op in Python that it is running; "
                "compile a second one for that"
            )

    def require_unused(self, changed: Iterable[Shared]) -> None:
        """While writing: raise if a call in progress relies on one of these."""
        for variable in changed:
            if any(variable in loan.storage for loan in self._loans):
                raise RuntimeError(
                    f"{variable!r} cannot change now: the call that runs this code uses it; "
                    "return the new value from the op, and list it in `updates`"
                )

    def _is_held_here(self) -> bool:
        return self._turn._is_owned() or any(lock._is_owned() for lock in self._granted.copy())

    def _refuse_reentry(self) -> None:
        if self._is_held_here() and not self.is_lent_here:
            raise RuntimeError(
                "shared variables are in use by the call that this code has interrupted; "
                "in a signal's handler, use only get_value, or set a flag and act after the call"
            )

    def grant(self, permit: Permit, writes: bool) -> None:
        """Pass on the access that the caller has, and is done with, until another conflicts."""
        if not permit:
            self._granted[lock := threading.RLock()] = _Access(writes, permit)
            permit.append(lock)

    def _revoke(self, only_writers: bool) -> None:
        for lock, access in self._granted.copy().items():
            if access.writes or not only_writers:
                access.permit.clear()
                with lock:
                    self._granted.pop(lock, None)

    def replace(self, variable: Shared, storage: np.ndarray | DeviceArray) -> None:
        variable.storage = storage
        self.generation += 1

    def move(self, variable: Shared, device: Device) -> Any:
        """The variable's storage, brought to `device`. The caller must be writing."""
        if (storage := device.send(variable.storage)) is not variable.storage:
            self.replace(variable, storage)
        return storage


STATE = State()
os.register_at_fork(after_in_child=STATE.reset_lock)


def get_value(variable: Shared) -> np.ndarray:
    with STATE.peeking():
        return np.array(variable.storage)


def as_value_of(variable: Shared, value: Any) -> np.ndarray:
    array = host_array(value, variable.dtype)
    require_shape(array.shape, variable.type.shape)
    return array


def set_values(arrays: Mapping[Shared, np.ndarray]) -> None:
    """Store results of `as_value_of`, so that no call sees only some of them."""
    with STATE.writing():
        STATE.require_unused(arrays)
        for variable, array in arrays.items():
            storage = variable.storage
            if storage.shape != array.shape:
                STATE.replace(variable, array.copy())
            elif isinstance(storage, DeviceArray):  # In place, so that captured graphs stay valid.
                storage._assign(array)
            else:
                storage[...] = array


def set_value(variable: Shared, value: Any) -> None:
    set_values({variable: as_value_of(variable, value)})


METHODS["get_value"] = get_value
METHODS["set_value"] = lambda variable, value: perform("set_value", set_value, variable, value)
