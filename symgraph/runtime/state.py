"""The storage of shared variables: one current copy, which moves to where it is used."""

import os
import threading
from collections.abc import Iterator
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


class State:
    """Guards all shared storage: many may read at once, or one write, so updates appear together.

    `generation` changes whenever some variable gets new storage.
    """

    def __init__(self) -> None:
        self.generation = 0
        self._granted: dict[Any, _Access] = {}  # By a lock that is held while it is in use.
        self.reset_lock()

    def reset_lock(self) -> None:
        # A waiting writer holds it, so readers cannot starve it. An RLock knows its thread.
        self._turn: Any = threading.RLock()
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

    def _is_held_here(self) -> bool:
        return self._turn._is_owned() or any(lock._is_owned() for lock in self._granted.copy())

    def _refuse_reentry(self) -> None:
        if self._is_held_here():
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


def set_value(variable: Shared, value: Any) -> None:
    array = host_array(value, variable.dtype)
    require_shape(array.shape, variable.type.shape)
    with STATE.writing():
        storage = variable.storage
        if storage.shape != array.shape:
            STATE.replace(variable, array.copy())
        elif isinstance(storage, DeviceArray):  # In place, so that captured graphs stay valid.
            storage._assign(array)
        else:
            storage[...] = array


METHODS["get_value"] = get_value
METHODS["set_value"] = lambda variable, value: perform("set_value", set_value, variable, value)
