"""Calls that several processes make together. Any other process imports only this file."""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING

from symgraph.compiler import launcher

if TYPE_CHECKING:
    from symgraph.runtime.ranks.mpi import World

_starting = threading.Lock()
_world: World | None = None


def world() -> World:
    """The first use starts MPI, which waits for all ranks."""
    global _world
    if place := launcher.parents_place():
        raise RuntimeError(
            f"this process was started by rank {place[0]} and is no rank itself, so it cannot use "
            "data_parallel or a function with collectives"
        )
    with _starting:
        if _world is None:
            from symgraph.runtime.ranks.mpi import World

            _world = World()
            launcher.note_start(_world.rank, _world.size)
    return _world
