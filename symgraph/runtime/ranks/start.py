"""Starts MPI. That waits for all ranks, and mpirun does not notice one that has ended before."""

import ctypes
import os
import re
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from symgraph.compiler import launcher

_LAUNCHERS = re.compile(r"(hydra_)?pmi_proxy|[op]rted|[op]rterun|mpirun.*|mpiexec.*")
_PATIENCE = 600  # Seconds, for a rank that cannot be seen from this host.


def started_mpi() -> Any:
    """The module `mpi4py.MPI`."""
    try:
        import mpi4py

        if "mpi4py.MPI" not in sys.modules:
            mpi4py.rc(initialize=False, finalize=True)
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise RuntimeError(
            "this process was started as an MPI rank, but mpi4py or its MPI library is missing; "
            "install symgraph with its distributed extra, as in: pip install '.[distributed]'"
        ) from error
    if not MPI.Is_initialized():
        _initialize(MPI)
    if (size := MPI.COMM_WORLD.size) != (promised := launcher.promised_size() or size):
        raise RuntimeError(
            f"{promised} ranks were started, but MPI knows of {size}; use the mpirun that belongs "
            f"to the library of mpi4py, which is {MPI.get_vendor()[0]}"
        )
    return MPI


def _initialize(mpi: Any) -> None:
    """As mpi4py would, but without the GIL, so that a thread can watch meanwhile."""
    has_started, level = threading.Event(), ctypes.c_int()
    threading.Thread(target=_watch, args=[has_started], daemon=True).start()
    try:
        initialize = ctypes.CDLL(mpi.__file__).MPI_Init_thread
        if status := initialize(None, None, mpi.THREAD_MULTIPLE, ctypes.byref(level)):
            raise RuntimeError(f"MPI could not start (status {status})")
    finally:
        has_started.set()
    for ranks in (mpi.COMM_WORLD, mpi.COMM_SELF):
        ranks.Set_errhandler(mpi.ERRORS_RETURN)


def _watch(has_started: threading.Event) -> None:
    was_short = False
    for _ in range(_PATIENCE):
        if has_started.wait(1):
            return
        is_short = _lacks_a_rank()
        if is_short and was_short:  # At first, mpirun may not have started them all.
            problem = "a rank on this host has ended without joining the others"
            break
        was_short = is_short
    else:
        problem = f"a rank has not joined within {_PATIENCE} s; call distributed.rank() early"
    print(f"symgraph: {problem}", file=sys.stderr, flush=True)
    os._exit(1)


class _Process(NamedTuple):
    name: str
    parent: int


def _lacks_a_rank() -> bool:
    """Whether the launcher on this host has fewer children than ranks."""
    processes, ancestor = _live_processes(), os.getppid()
    while ancestor in processes and not _LAUNCHERS.fullmatch(processes[ancestor].name):
        ancestor = processes[ancestor].parent
    children = sum(process.parent == ancestor for process in processes.values())
    return ancestor in processes and children < (launcher.promised_local_size() or 0)


def _live_processes() -> dict[int, _Process]:
    found = {}
    for number in filter(str.isdecimal, os.listdir("/proc")):
        with suppress(OSError, ValueError):
            head, _, tail = Path("/proc", number, "stat").read_text().rpartition(") ")
            state, parent, *_ = tail.split()
            if state != "Z":
                found[int(number)] = _Process(head.partition("(")[2], int(parent))
    return found
