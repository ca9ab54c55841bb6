"""Control flow inside a graph. A body is called once, to build its nodes."""

from symgraph.control.branching import cond
from symgraph.control.looping import scan, while_loop

__all__ = ["cond", "scan", "while_loop"]
