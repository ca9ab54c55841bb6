"""Calling compiled functions: devices, their arrays, and the storage of shared variables."""
