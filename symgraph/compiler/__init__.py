"""From a graph to a native module on disk. `passes.py` lists the steps."""
