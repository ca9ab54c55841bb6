"""The storage of shared variables: one current copy, which moves to where it is used."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from symgraph.graph import Shared
from symgraph.graph.leaves import require_shape
from symgraph.graph.origin import perform
from symgraph.graph.variable import METHODS
from symgraph.runtime.device import Device
from symgraph.runtime.device_array import DeviceArray
from symgraph.runtime.gpu_arguments import host_array


class State:
    """Guards all shared storage: many may read at once, or one write, so updates appear together.

    `generation` changes whenever some variable gets new storage.
    """

    def __init__(self) -> None:
        self.generation = 0
        self.reset_lock()

    def reset_lock(self) -> None:
        self._turn = threading.Lock()  # A waiting writer holds it, so readers cannot starve it.
        self._changed = threading.Condition()
        self._readers = 0

    @contextmanager
    def writing(self) -> Iterator[None]:
        with self._turn:
            if self._readers:
                with self._changed:
                    self._changed.wait_for(lambda: not self._readers)
            yield

    @contextmanager
    def reading(self) -> Iterator[None]:
        with self._turn, self._changed:
            self._readers += 1
        try:
            yield
        finally:
            with self._changed:
                self._readers -= 1
                self._changed.notify_all()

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
    with STATE.reading():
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
