"""Says where each buffer lives and for which steps. Offsets follow per plan, in arena.h."""

from dataclasses import replace
from itertools import pairwise

from symgraph.compiler.program import Place, Placement, Program, Repeat, Step, flattened, meeting_of
from symgraph.loops.instructions import Buffer

_ALIGNMENT = 256


def place_buffers(program: Program) -> Program:
    starts: dict[Buffer, tuple[int, int]] = {}  # The stage and the step.
    ends: dict[Buffer, int] = {}
    number = 0
    for stage, steps in enumerate(program.stages):
        for step in flattened(steps):
            end = number + len([*flattened([step])]) - 1  # What a loop needs lasts until its end.
            for buffer in _touched(step):
                starts.setdefault(buffer, (stage, number))
                ends[buffer] = max(end, ends.get(buffer, 0))
            number += 1
    for buffer, end in _still_being_sent(program):
        ends[buffer] = max(end, ends[buffer])
    ends.update(dict.fromkeys(program.measured.values(), number))
    placements = {b: Placement(Place.ARENA, 0, *start, ends[b]) for b, start in starts.items()}

    for index, result in enumerate(program.results):
        unwritten = Placement(Place.RESULT, stage=len(program.stages) - 1)  # It is empty.
        found = placements.get(result.buffer, unwritten)
        placements[result.buffer] = replace(found, place=Place.RESULT, index=index)
    for index, buffer in enumerate(program.arguments):
        if buffer in placements:
            placements[buffer] = Placement(Place.ARGUMENT, index)
    placements.update({b: Placement(Place.STATE, index) for index, b in enumerate(program.state)})
    offset = 0
    for buffer, value in program.constants.items():
        placements[buffer] = Placement(Place.CONSTANT, offset)
        offset += -(-value.nbytes // _ALIGNMENT) * _ALIGNMENT
    return replace(program, placements=placements)


def _still_being_sent(program: Program) -> list[tuple[Buffer, int]]:
    """An exchange keeps its memory up to the next, as a step that took it over would wait."""
    meetings = [(n, step) for n, step in enumerate(flattened(program.steps)) if meeting_of(step)]
    return [(b, end) for (_, step), (end, _) in pairwise(meetings) for b in _touched(step)]


def _touched(step: Step) -> list[Buffer]:
    if isinstance(step, Repeat):
        return [*step.reads, *(spare for _, spare in step.carries)]
    return [*step.reads, *step.writes]


def constant_data(program: Program) -> bytes:
    """All the constants, each at its offset."""
    data = bytearray()
    for buffer, value in program.constants.items():
        data += bytes(program.placements[buffer].index - len(data)) + value.tobytes()
    return bytes(data)
