"""The collectives of a checked call, whose reference runs more often on some ranks than others."""

import itertools
from collections.abc import Callable

import numpy as np

from symgraph.graph import Node, dtypes
from symgraph.runtime.check.rounding import Difference, Noise, first_difference
from symgraph.runtime.check.watching import Arrays
from symgraph.runtime.ranks import world

Again = Callable[[Noise], Arrays | None]


class Exchanges:
    """The first run communicates. A rank that then searches alone gets the same answers again."""

    def __init__(self) -> None:
        self._first: dict[Node, tuple[np.ndarray, np.ndarray]] = {}  # What went, and what came.
        self._awaited: dict[Node, np.ndarray] = {}  # By the others, in a run with noise.

    def __call__(self, node: Node, x: np.ndarray) -> np.ndarray:
        if node not in self._first:
            self._first[node] = x, world().exchange(node, x)
        sent, received = self._first[node]
        x = x if x.shape == sent.shape else sent
        if self._awaited.pop(node, None) is not None:
            return world().exchange(node, x)
        # The search for a NaN's source has to see whether mending one helps.
        is_mended = dtypes.is_float(x.dtype) and np.isnan(sent) & ~np.isnan(x)
        return np.where(is_mended, x, received)

    def first_difference(
        self, actual: Arrays, expected: Arrays, again: Again, precision: str
    ) -> Difference | None:
        """Rounding on any rank can explain one, so all go on with noise while one has doubts."""
        trials = itertools.count()

        def in_doubt(noise: Noise) -> Arrays | None:
            world().is_true_anywhere(True)
            next(trials)
            return self._jointly(again, noise)

        found = first_difference(actual, expected, in_doubt, precision)
        while world().is_true_anywhere(False):
            self._jointly(again, Noise(next(trials), precision))
        return found

    def _jointly(self, again: Again, noise: Noise) -> Arrays | None:
        self._awaited = {node: sent for node, (sent, _) in self._first.items()}
        results = again(noise)
        for node, sent in list(self._awaited.items()):  # Noise has ended this rank's run early.
            self(node, sent)
        return results
