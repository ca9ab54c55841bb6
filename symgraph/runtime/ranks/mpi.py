"""This process as one of MPI's ranks: its link to the others, their meetings, and its end.

c_code/runtime/meeting.h says what a meeting is for, and holds those of native code.
"""

import atexit
import ctypes
import os
import sys
import threading
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from fractions import Fraction
from typing import Any

import numpy as np

from symgraph.graph import Node
from symgraph.graph.sizes import show_shape
from symgraph.ops.collectives import Collective
from symgraph.ops.exchange import ALL_RANKS, ELEMENTS, NO_REDUCTION, REDUCTIONS, Exchange
from symgraph.runtime import native
from symgraph.runtime.device import Device
from symgraph.runtime.ranks.reports import Report
from symgraph.runtime.ranks.start import started_mpi

UNDECIDED, AGREED, DISAGREED = range(3)  # As in ranks.h.

_LONGEST = 1 << 26  # Elements in one message.


class World:
    def __init__(self) -> None:
        self._mpi = mpi = started_mpi()
        self.ranks = mpi.COMM_WORLD.Dup()  # Apart from the messages of the user's own code.
        self.ranks.Set_errhandler(mpi.ERRORS_ARE_FATAL)
        self.rank: int = self.ranks.rank
        self.size: int = self.ranks.size
        self.turn = threading.RLock()  # Held for a whole call.
        self.gpu: Device | None = None  # The one that NCCL has been started for.
        self._process, self._has_left = os.getpid(), False

        # Open MPI 4 compares unsigned longs as if they had a sign, so the types go by their sizes.
        names = {"float32": "FLOAT", "float64": "DOUBLE"}
        self._elements = {
            number: getattr(mpi, names.get(name, f"{name.upper()}_T"))
            for name, number in ELEMENTS.items()
        }
        operations = {"sum": mpi.SUM, "mean": mpi.SUM, "max": mpi.MAX, "min": mpi.MIN}
        self._operations = {REDUCTIONS[name]: found for name, found in operations.items()}
        self.link = link = native.interface().new("sg_ranks*")
        link.rank, link.size, link.threads = self.rank, self.size, self._share_processors()
        link.mpi = self.ranks.handle
        for number, element in self._elements.items():
            link.mpi_elements[number] = element.handle
        for number, operation in self._operations.items():
            link.mpi_reductions[number] = operation.handle
        self.take_functions(ctypes.CDLL(mpi.__file__), ["MPI_Iallreduce", "MPI_Ibcast", "MPI_Test"])

        self._show_exception, sys.excepthook = sys.excepthook, self._abort_for
        atexit.register(self._leave)
        # MPI deletes this attribute as the first thing if the user's code finalizes it.
        mpi.COMM_SELF.Set_attr(mpi.Comm.Create_keyval(delete_fn=lambda *_: self._leave()), True)

    def take_functions(self, library: ctypes.CDLL, names: Iterable[str]) -> None:
        for name in names:
            address = ctypes.cast(library[name], ctypes.c_void_p).value
            setattr(self.link, name, native.interface().cast("void*", address))

    def _share_processors(self) -> int:
        """Ranks that may run on one processor each get a part of it. 0 if the user has chosen."""
        own, host = os.sched_getaffinity(0), self.ranks.Split_type(self._mpi.COMM_TYPE_SHARED)
        claims = Counter(number for allowed in host.allgather(own) for number in allowed)
        host.Free()
        if os.environ.get("OMP_NUM_THREADS"):
            return 0
        threads = max(1, int(sum(Fraction(1, claims[number]) for number in own)))
        os.environ["OMP_NUM_THREADS"] = str(threads)  # For the pools that have yet to start.
        return threads

    def meet(self, *topic: int, agenda: str = "") -> None:
        """Raises unless all ranks are calling one function, and have one topic."""
        digest = hash((self.link.function, *topic))
        if not self._attend(digest, ~digest):
            self.link.outcome = DISAGREED
            raise RuntimeError(agenda)

    def agree(self) -> None:
        """The last meeting of a call."""
        self.meet()
        self.link.outcome = AGREED

    def reopen(self) -> None:
        """The call can fail after all, and needs `agree` again."""
        self.link.outcome = UNDECIDED

    def is_true_anywhere(self, flag: bool) -> bool:
        self.meet(-1)
        given, most = np.array([flag], np.int64), np.empty(1, np.int64)
        _await(self.ranks.Iallreduce(given, most, self._mpi.MAX))
        return bool(most[0])

    def break_up(self) -> None:
        """Makes the others' next meeting fail."""
        self._attend(2**63 - 1, 2**63 - 1)

    def _attend(self, topic: int, complement: int) -> bool:
        given, most = np.array([topic, complement, 0, 0, 0], np.int64), np.empty(5, np.int64)
        _await(self.ranks.Iallreduce(given, most, self._mpi.MAX), may_sleep=True)
        return most[0] == ~most[1]

    def exchange(self, node: Node, x: np.ndarray) -> np.ndarray:
        """What the step of a collective does, for reference mode."""
        assert isinstance(node.op, Collective)
        op, origin = Exchange.of(node.op, x.dtype), node.origin
        agenda = f"{show_shape(x.shape)}: \t{origin.operation}: \t ({origin.place})\n"
        self.meet(*op.fields.values(), *x.shape, agenda=agenda)
        result, element = np.array(x, order="C"), self._elements[op.element]
        for begin in range(0, x.size, _LONGEST):
            part = [result.reshape(-1)[begin : begin + _LONGEST], element]
            if op.reduction == NO_REDUCTION:
                _await(self.ranks.Ibcast(part, op.root))
            else:
                operation = self._operations[op.reduction]
                _await(self.ranks.Iallreduce(self._mpi.IN_PLACE, part, operation))
        if op.reduction == REDUCTIONS["mean"]:
            result /= self.size
        if op.reduction != NO_REDUCTION and op.root not in (ALL_RANKS, self.rank):
            result[...] = 0
        return result

    def _leave(self) -> None:
        """Waits for the others to end too. If they call a function first, the job has failed."""
        if self._has_left or os.getpid() != self._process:
            return
        self._has_left = True
        if not self.turn.acquire(timeout=5):
            self._abort(f"rank {self.rank} ended while one of its threads was in a call")
        if self.gpu:
            with suppress(Exception):
                self.gpu.synchronize()  # The others' queued calls need this GPU's part.
        _flush()
        is_early = False
        while not all(report.has_ended for report in self._say_goodbye()):
            is_early = True
        if is_early:
            self._abort(f"rank {self.rank} ended while other ranks still needed it")
        self.turn.release()

    def _say_goodbye(self) -> Sequence[Report]:
        self.break_up()
        return self.ranks.allgather(Report(has_ended=True))

    def _abort_for(self, *exception: Any) -> None:
        try:
            self._show_exception(*exception)
        finally:
            if self.size > 1 and os.getpid() == self._process and not self._has_left:
                self._abort(f"rank {self.rank} did not catch this exception, so the job ends")

    def _abort(self, reason: str) -> None:
        print(f"symgraph: {reason}", file=sys.stderr)
        _flush()
        time.sleep(0.25)  # mpirun drops what it has not yet passed on, also of the other ranks.
        self.ranks.Abort(1)


def _await(request: Any, may_sleep: bool = False) -> None:
    """As `sg::await` in ranks.h."""
    patience = time.monotonic() + 0.002
    while not request.Test():
        if may_sleep and time.monotonic() > patience:
            time.sleep(0.0002)
        else:
            os.sched_yield()


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with suppress(AttributeError, OSError, ValueError):
            stream.flush()
