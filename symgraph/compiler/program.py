"""A function as steps over buffers: what fusion produces and code generation prints."""

import enum
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from symgraph.compiler.function_graph import FunctionGraph
from symgraph.graph import Node, Shape, Size, sizes
from symgraph.graph.sizes import Atom
from symgraph.loops.instructions import Buffer
from symgraph.loops.kernel import Bundle, Kernel


@dataclass(frozen=True)
class Operand:
    """A buffer under some shape."""

    buffer: Buffer
    shape: Shape


@dataclass(frozen=True)
class OpCall:
    """A node whose op is written in section files."""

    node: Node
    inputs: Sequence[Operand]
    outputs: Sequence[Operand]

    @property
    def reads(self) -> list[Buffer]:
        return [operand.buffer for operand in self.inputs]

    @property
    def writes(self) -> list[Buffer]:
        return [operand.buffer for operand in self.outputs]


Step = Kernel | Bundle | OpCall


class Place(enum.Enum):
    """Where a buffer lives. The names are those of `sg::Place`."""

    ARGUMENT = enum.auto()
    STATE = enum.auto()
    CONSTANT = enum.auto()
    RESULT = enum.auto()
    ARENA = enum.auto()


@dataclass(frozen=True)
class Placement:
    """`index` counts within the place; for a constant it is a byte offset."""

    place: Place
    index: int = 0
    stage: int = 0
    first_step: int = 0
    last_step: int = 0


@dataclass(frozen=True)
class Program:
    """Stages run in order. Between two, the host reads back sizes that the next depends on."""

    graph: FunctionGraph
    stages: Sequence[Sequence[Step]]
    arguments: Sequence[Buffer]
    state: Sequence[Buffer]
    constants: dict[Buffer, np.ndarray]
    results: Sequence[Operand]
    updates: dict[Buffer, Buffer]  # For a buffer of state, the buffer with its new value.
    measured: dict[Atom, Buffer]
    known_from: dict[Atom, int]  # The first stage that knows each measured size.
    placements: dict[Buffer, Placement] = field(default_factory=dict)

    @property
    def steps(self) -> list[Step]:
        return [step for stage in self.stages for step in stage]

    def stage_of(self, *needed: Size) -> int:
        return max((self.known_from.get(atom, 0) for atom in sizes.symbols(*needed)), default=0)
