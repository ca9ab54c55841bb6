"""Loops over index expressions: the second representation, shared by the CPU and the GPU."""
