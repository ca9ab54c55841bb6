"""Schedules the writes to shared storage: last, after everything that can fail."""

from collections import Counter
from dataclasses import replace

from symgraph.compiler.program import Program, Step
from symgraph.graph.sizes import product
from symgraph.loops.index import counter
from symgraph.loops.instructions import Buffer, Load, Store
from symgraph.loops.kernel import Kernel


def commit_updates(program: Program) -> Program:
    """Move kernels that only compute updates to the end, writing in place where that is safe.

    Any other update is copied into place after them.
    """
    read = {buffer for step in program.steps for buffer in step.reads}
    read.update(program.measured.values())
    claims = Counter([*program.updates.values(), *(result.buffer for result in program.results)])
    for step in program.steps:
        claims.update([s.buffer for s in step.stores] if isinstance(step, Kernel) else step.writes)
    # New values with one store and one use, and the state that each is for.
    direct = {new: old for old, new in program.updates.items() if claims[new] == 2}

    def can_wait(step: Step) -> bool:
        return (
            isinstance(step, Kernel)
            and step.is_map
            and not step.can_fault
            and read.isdisjoint(step.writes)
            and all(claims[buffer] <= 2 for buffer in step.writes)
            and any(buffer in direct for buffer in step.writes)
        )

    *earlier, last = program.stages
    waiting = [step for step in last if isinstance(step, Kernel) and can_wait(step)]
    remaining = dict(program.updates)
    needed_later: set[Buffer] = set()
    commits: list[Kernel] = []
    for kernel in reversed(waiting):
        effects = []
        for store in kernel.stores:
            old = direct.get(store.buffer)
            if old and old not in needed_later and _reads_only_in_place(kernel, old, store):
                store = replace(store, buffer=old)
                del remaining[old]
            effects.append(store)
        needed_later.update(kernel.reads)
        commits.append(replace(kernel, effects=tuple(effects), is_commit=True))

    moved = set(map(id, waiting))
    staying = [step for step in last if id(step) not in moved]
    copies = [
        replace(copying(new, old), is_commit=True)
        for old, new in remaining.items()
        if product(old.shape) != 0
    ]
    return replace(program, stages=[*earlier, [*staying, *reversed(commits), *copies]])


def _reads_only_in_place(kernel: Kernel, old: Buffer, store: Store) -> bool:
    return all(load.offset == store.offset for load in kernel.loads if load.buffer is old)


def copying(source: Buffer, destination: Buffer) -> Kernel:
    return Kernel(
        {0: product(destination.shape)},
        (Load(source.dtype, source, counter(0)),),
        (Store(destination, counter(0), 0),),
    )
