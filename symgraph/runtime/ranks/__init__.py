"""Calls that several processes make together. Any other process imports only this file."""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from symgraph.runtime.ranks.mpi import World

_starting = threading.Lock()
_world: World | None = None


def world() -> World:
    """The first use starts MPI, which waits for all ranks."""
    global _world
    with _starting:
        if _world is None:
            from symgraph.runtime.ranks.mpi import World

            _world = World()
    return _world
