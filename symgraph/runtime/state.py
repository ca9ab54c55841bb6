"""The storage of shared variables: one current copy, which moves to where it is used."""

import os
import threading
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from symgraph.graph import Shared
from symgraph.graph.leaves import require_shape
from symgraph.graph.origin import perform
from symgraph.graph.variable import METHODS
from symgraph.runtime.device import Device
from symgraph.runtime.device_array import DeviceArray
from symgraph.runtime.gpu_arguments import host_array

Given = TypeVar("Given")
Result = TypeVar("Result")


class State:
    """Guards all shared storage: many may read at once, or one write, so updates appear together.

    `generation` changes whenever some variable gets new storage.
    """

    def __init__(self) -> None:
        self.generation = 0
        self.reset_lock()

    def reset_lock(self) -> None:
        self._turn = threading.Lock()  # A waiting writer holds it, so readers cannot starve it.
        self._readers: set[Any] = set()  # A lock for each, which it holds until it is done.

    # Every training step passes here, and context managers would cost it a microsecond or two.
    def write(self, work: Callable[[Given], Result], given: Given) -> Result:
        with self._turn:
            if self._readers:
                self._wait_for_readers()
            return work(given)

    def read(self, work: Callable[[Given], Result], given: Given) -> Result:
        with (reader := threading.Lock()):
            try:
                with self._turn:
                    self._readers.add(reader)
                return work(given)
            finally:
                self._readers.discard(reader)

    def _wait_for_readers(self) -> None:
        for reader in self._readers.copy():
            with reader:
                pass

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
    return STATE.read(lambda variable: np.array(variable.storage), variable)


def set_value(variable: Shared, value: Any) -> None:
    array = host_array(value, variable.dtype)
    require_shape(array.shape, variable.type.shape)

    def store(array: np.ndarray) -> None:
        storage = variable.storage
        if storage.shape != array.shape:
            STATE.replace(variable, array.copy())
        elif isinstance(storage, DeviceArray):  # In place, so that captured graphs stay valid.
            storage._assign(array)
        else:
            storage[...] = array

    STATE.write(store, array)


METHODS["get_value"] = get_value
METHODS["set_value"] = lambda variable, value: perform("set_value", set_value, variable, value)
