"""Starts NCCL. MPI carries the address at which its ranks find each other."""

import ctypes
import os
from functools import cache

from symgraph.compiler.nvidia import nvidia_library
from symgraph.runtime import native
from symgraph.runtime.device import Device
from symgraph.runtime.ranks.mpi import World

_FUNCTIONS = "ncclAllReduce", "ncclBroadcast", "ncclGroupStart", "ncclGroupEnd", "ncclGetLastError"


class _UniqueId(ctypes.Structure):
    _fields_ = (("bytes", ctypes.c_ubyte * 128),)


@cache
def library() -> ctypes.CDLL:
    # With these, a capture waits for no other rank, which may have failed in its own.
    for name in ("NCCL_RUNTIME_CONNECT", "NCCL_GRAPH_REGISTER"):
        os.environ.setdefault(name, "0")
    nccl = ctypes.CDLL(str(nvidia_library("nccl").path))
    nccl.ncclGetLastError.restype = nccl.ncclGetErrorString.restype = ctypes.c_char_p
    return nccl


def start(world: World, gpu: Device) -> None:
    """All ranks do this, within their first call on a GPU."""
    if world.gpu:
        raise ValueError(f"this rank communicates through {world.gpu}, so it cannot use {gpu} too")
    nccl, address, communicator = library(), _UniqueId(), ctypes.c_void_p()
    ctypes.CDLL(str(nvidia_library("cudart").path)).cudaSetDevice(gpu._ordinal)
    if world.rank == 0:
        _require(nccl.ncclGetUniqueId(ctypes.byref(address)))
    world.meet(0)
    address = _UniqueId.from_buffer_copy(world.ranks.bcast(bytes(address)))
    _require(nccl.ncclCommInitRank(ctypes.byref(communicator), world.size, address, world.rank))
    world.meet(1)
    world.take_functions(nccl, _FUNCTIONS)
    world.link.nccl = native.interface().cast("void*", communicator.value)
    world.gpu = gpu


def _require(status: int) -> None:
    if status:
        reason = library().ncclGetLastError(None) or library().ncclGetErrorString(status)
        raise RuntimeError(
            f"NCCL could not start: {reason.decode(errors='replace').strip()}. Each rank needs a "
            "GPU of its own, so start no more ranks on a host than it has GPUs"
        )
