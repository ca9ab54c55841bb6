"""What surrounds the nodes that are being built."""

from __future__ import annotations

from contextvars import ContextVar

from symgraph.graph.variable import Variable

# The int64 step numbers of the loops whose bodies are being built, outermost first. A random draw
# reads them, and so differs from step to step.
LOOP_STEPS: ContextVar[tuple[Variable, ...]] = ContextVar("LOOP_STEPS", default=())
