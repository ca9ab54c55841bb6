"""What `mpirun` tells a process through its environment. Reading that does not start MPI."""

import os
from importlib.util import find_spec

# Open MPI's variable comes first, and then those of MPICH's family and of schedulers.
_RANK = ("OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK", "PMI_ID")
_SIZE = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS")
_LOCAL_SIZE = ("OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS")
_LOCAL_RANK = (
    "OMPI_COMM_WORLD_LOCAL_RANK",
    "MPI_LOCALRANKID",
    "PALS_LOCAL_RANKID",
    "SLURM_LOCALID",
)

_STARTED = "_SYMGRAPH_STARTED_RANK"  # A rank's process, number and size, for its children.


def _number(names: tuple[str, ...]) -> int | None:
    values = (os.environ.get(name, "") for name in names)
    return next((int(value) for value in values if value.isdecimal()), None)


def is_launched() -> bool:
    """A scheduler starts even a single task as a rank. That one needs no mpi4py."""
    return _number(_RANK) is not None and (promised_size() != 1 or bool(find_spec("mpi4py")))


def promised_size() -> int | None:
    return _number(_SIZE)


def promised_local_size() -> int | None:
    return _number(_LOCAL_SIZE)


def local_rank() -> int:
    """This rank's number among those on its host."""
    return (is_launched() and _number(_LOCAL_RANK + _RANK)) or 0


def note_start(rank: int, size: int) -> None:
    """Processes that this one starts inherit what `mpirun` told it, but are no ranks."""
    os.environ[_STARTED] = f"{os.getpid()} {rank} {size}"


def parents_place() -> tuple[int, int] | None:
    """The rank that started this process, if one did, and the number of ranks."""
    if noted := os.environ.get(_STARTED):
        process, rank, size = map(int, noted.split())
        if process != os.getpid():
            return rank, size
    return None
