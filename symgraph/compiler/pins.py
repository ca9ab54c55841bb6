"""Marks the entries that running processes use, so that no other process removes them.

A cache has one empty file, in which each key stands for a byte, and a pin is a shared lock on that
byte. The locks are Linux's "open file description" kind: one descriptor holds any number, they end
with a killed process, and they also bind the process that has them.
"""

import fcntl
import hashlib
import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

FILE = "symgraph-pins"

_TRY, _WAIT = 37, 38  # F_OFD_SETLK and F_OFD_SETLKW, which some builds of Python do not name.


def _lock(descriptor: int, command: int, kind: int, key: str | None) -> None:
    """Without a key, it covers all."""
    start, length = 0, 0
    if key is not None:
        start, length = int.from_bytes(hashlib.sha256(os.fsencode(key)).digest()[:7]), 1
    fcntl.fcntl(descriptor, command, struct.pack("hhqqi4x", kind, os.SEEK_SET, start, length, 0))


def _open(root: Path, access: int) -> int:
    return os.open(root / FILE, access | os.O_CREAT | os.O_NOFOLLOW, 0o600)


class _Pins:
    """Those of this process in one cache."""

    def __init__(self, root: Path) -> None:
        self.descriptor = _open(root, os.O_RDONLY)
        self.keys: set[str] = set()
        self._status = os.fstat(self.descriptor)

    def are_in(self, file: Path | int) -> bool:
        with suppress(OSError):
            return os.path.samestat(self._status, os.stat(file))
        return False

    def close(self) -> None:
        if self.are_in(self.descriptor):  # A daemon closes all descriptors, and reuses the numbers.
            os.close(self.descriptor)


_held: dict[Path, _Pins] = {}


def pin(root: Path, key: str) -> None:
    """Hold an entry, present or future, until the process ends. It waits out an eviction."""
    with suppress(OSError):  # Where there are no locks, nothing can be claimed either.
        held = _held.get(root)
        if held and not (held.are_in(root / FILE) and held.are_in(held.descriptor)):
            release(root)  # The cache was deleted.
            held = None
        if not held:
            held = _held.setdefault(root, opened := _Pins(root))
            if held is not opened:  # Another thread was faster.
                opened.close()
        held.keys.add(key)
        _lock(held.descriptor, _WAIT, fcntl.F_RDLCK, key)


def release(root: Path) -> None:
    """Give up all this process's pins in a cache."""
    if held := _held.pop(root, None):
        held.close()


@contextmanager
def claim(root: Path, key: str | None, waits: bool = False) -> Iterator[None]:
    """Keep new pins on a key, or on all, waiting. A pin raises `BlockingIOError` or `waits`."""
    descriptor = _open(root, os.O_RDWR)
    try:
        _lock(descriptor, _WAIT if waits else _TRY, fcntl.F_WRLCK, key)
        try:
            yield
        finally:
            _lock(descriptor, _TRY, fcntl.F_UNLCK, key)  # A child forked since has the file too.
    finally:
        os.close(descriptor)


def is_pinned(root: Path, key: str) -> bool:
    try:
        with claim(root, key):
            return False
    except OSError as error:
        return isinstance(error, BlockingIOError)


def _pin_anew() -> None:
    """A forked child shares its parent's locks, until it has a descriptor of its own."""
    for root in list(_held):
        inherited = _held.pop(root)
        for key in inherited.keys:
            pin(root, key)
        inherited.close()


os.register_at_fork(after_in_child=_pin_anew)
