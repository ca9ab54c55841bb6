"""What ranks tell each other after a meeting has failed, and the error that each makes of it."""

import sys
from collections.abc import Sequence
from contextlib import suppress
from itertools import zip_longest
from typing import NamedTuple

Outline = Sequence[tuple[str, str]]  # For each part of a graph, a digest and a description.


class Report(NamedTuple):
    has_ended: bool = False
    function: int = 0  # Its digest.
    place: str = ""  # Where that was compiled.
    kinds: Sequence[tuple[str, str]] = ()  # Of its own error: each class's module and name.
    text: str = ""  # That error's message, or else the agenda of the meeting.

    def with_failure(self, error: BaseException) -> "Report":
        kinds = [(kind.__module__, kind.__name__) for kind in type(error).__mro__]
        with suppress(Exception):
            return self._replace(kinds=kinds, text=str(error))
        return self._replace(kinds=kinds)


def failure_of_another(reports: Sequence[Report]) -> Exception | None:
    """It has the other's class, so that a script's `except` acts alike on all ranks."""
    for rank, report in enumerate(reports):
        if report.has_ended:
            return RuntimeError(f"rank {rank} has ended, so it cannot take part in this call")
    for rank, report in enumerate(reports):
        if not report.kinds:
            continue
        message = f"the call has changed nothing, as rank {rank} failed with {report.kinds[0][1]}"
        message += f": {report.text}" if report.text else ""
        for module, name in report.kinds:
            with suppress(Exception):  # The class may be local, or need other arguments.
                if issubclass(kind := getattr(sys.modules[module], name), Exception):
                    return kind(message)
        return RuntimeError(message)
    return None


def odd_function(reports: Sequence[Report]) -> int | None:
    """The first rank whose function is not that of rank 0."""
    return next((n for n, r in enumerate(reports) if r.function != reports[0].function), None)


def different_functions(
    reports: Sequence[Report], rank: int, outlines: Sequence[Outline]
) -> Exception:
    first, other = reports[0].place, reports[rank].place
    if first != other:
        problem = (
            f"the ranks are calling different functions: rank 0 one compiled at {first}, and "
            f"rank {rank} one compiled at {other}"
        )
    else:
        problem = f"the ranks built different graphs for the function compiled at {first}"
    pairs = zip_longest(outlines[0], outlines[rank], fillvalue=("", "no more"))
    a, b = next(((a, b) for (x, a), (y, b) in pairs if x != y), ("", ""))
    difference = f"rank {rank} has {b}" if a != b else f"rank {rank} has another value or setting"
    return RuntimeError(
        f"{problem}. Where rank 0 has {a}, {difference}. All ranks must call equal functions in "
        "one order; pass what differs between them as an argument or a shared variable"
    )


def different_agendas(reports: Sequence[Report]) -> Exception:
    first, *others = ([line.split("\t") for line in r.text.splitlines()] for r in reports)
    for rank, lines in enumerate(others, start=1):
        for (shape, operation, place), (other, *same) in zip(first, lines, strict=False):
            if shape != other and same == [operation, place]:
                shapes = f"{shape[:-2]} on rank 0, but {other[:-2]} on rank {rank}"
                return ValueError(f"{operation}the shape is {shapes}{place}")
    return RuntimeError(
        f"the ranks have reached different collectives of the function compiled at "
        f"{reports[0].place}; on GPUs, a very long loop must have one length on all ranks"
    )
