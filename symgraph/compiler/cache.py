"""The cache on disk: a folder for each key, which appears whole by a rename.

An entry that a process finds or makes is pinned until that process ends, as its code stays loaded.
"""

import json
import os
import shutil
import warnings
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from symgraph.compiler import cache_folders, launcher, pins
from symgraph.compiler.cache_folders import MANIFEST, cache_root

REMEDY = "make room, or set SYMGRAPH_CACHE_DIR to a folder that you can write to"

_warned_about: set[Path] = set()


def _checksums(folder: Path) -> dict[str, int]:
    """What is in an entry's subfolders may change."""
    files = [file for file in os.scandir(folder) if file.name != MANIFEST and not file.is_dir()]
    return {file.name: zlib.crc32(Path(file).read_bytes()) for file in files}


def find(key: str) -> tuple[Path, Any] | None:
    """The entry's folder and its notes, if it exists and is undamaged."""
    root = cache_root()
    cache_folders.require_private(root)
    for place in (root, *cache_folders.spares(root)):
        if found := _take(place / key):
            return found
    return None


def _take(folder: Path) -> tuple[Path, Any] | None:
    with suppress(OSError, ValueError, KeyError, TypeError):
        pins.pin(folder.parent, folder.name)
        if not cache_folders.is_private(folder.lstat()) or not cache_folders.runs_code(folder):
            return None
        manifest = json.loads((folder / MANIFEST).read_bytes())
        if manifest["key"] == folder.name and manifest["files"] == _checksums(folder):
            with suppress(OSError):
                os.utime(folder)  # Eviction goes by this.
            return folder, manifest["notes"]
    return None


def create(key: str, fill: Callable[[Path], Any]) -> Path:
    """Make an entry. `fill` writes its files into a private folder and returns its notes.

    If the cache cannot take them, `fill` is called again, for a temporary one.
    """
    from symgraph.compiler import eviction  # A function from the cache does without it.

    root, limit = cache_root(), eviction.size_limit()
    failures: list[OSError] = []
    for place in cache_folders.places_to_write(root):
        try:
            _write(place / key, fill)
        except OSError as error:
            if error.errno is None:  # One of ours, which says what to do.
                raise
            failures.append(error)
            continue
        if not failures:
            eviction.make_room_for(root / key, limit)
        elif root not in _warned_about:
            _warned_about.add(root)
            warnings.warn(
                f"the cache in {root} cannot be written ({failures[0].strerror}), so what is "
                f"compiled now lasts only as long as this process; {REMEDY}",
                RuntimeWarning,
                stacklevel=1,
            )
        return place / key
    raise type(failures[0])(
        f"building failed in the cache in {root}, and in each temporary folder ({failures[0]}); "
        f"{REMEDY}. compile(..., mode='reference') needs none"
    ) from failures[0]


def provide(key: str, fill: Callable[[Path], Any]) -> Path:
    """The entry's folder, which is made unless it exists."""
    with one_rank_at_a_time(key):
        found = find(key)
        return found[0] if found else create(key, fill)


@contextmanager
def one_rank_at_a_time(key: str) -> Iterator[None]:
    """Ranks need the same entries at the same moment, so one makes each and the others find it."""
    with ExitStack() as held:
        if launcher.is_launched():
            with suppress(OSError):
                (root := cache_root()).mkdir(0o700, parents=True, exist_ok=True)
                cache_folders.require_private(root)
                held.enter_context(pins.claim(root, f"making {key}", waits=True))
        yield


def _write(folder: Path, fill: Callable[[Path], Any]) -> None:
    draft = cache_folders.new_draft(folder.parent, folder.name)
    try:
        notes = fill(draft)
        manifest = {"key": folder.name, "files": _checksums(draft), "notes": notes}
        (draft / MANIFEST).write_text(json.dumps(manifest))
        _publish(draft, folder)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _publish(draft: Path, folder: Path) -> None:
    for attempt in range(4):
        try:
            draft.rename(folder)
            return
        except OSError:
            if _take(folder):
                return  # Another process was faster.
            if attempt == 3:
                raise
            with suppress(FileNotFoundError):
                damaged = folder.rename(cache_folders.draft_path(folder.parent, folder.name))
                shutil.rmtree(damaged, ignore_errors=True)
