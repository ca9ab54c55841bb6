"""The cache on disk: a folder for each key, which appears whole by a rename. It takes no lock."""

import json
import os
import shutil
import time
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

_MANIFEST = "manifest.json"
_ABANDONED_AFTER = 24 * 3600  # Seconds, for the unfinished folders of killed processes.


def cache_root() -> Path:
    if named := os.environ.get("SYMGRAPH_CACHE_DIR"):
        return Path(named).expanduser().absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "symgraph")


def _checksums(folder: Path) -> dict[str, int]:
    files = [path for path in folder.iterdir() if path.name != _MANIFEST]
    return {path.name: zlib.crc32(path.read_bytes()) for path in files}


def find(key: str) -> tuple[Path, Any] | None:
    """The entry's folder and its notes, if it exists and is undamaged."""
    folder = cache_root() / key
    with suppress(OSError, ValueError, KeyError, TypeError):
        manifest = json.loads((folder / _MANIFEST).read_bytes())
        if manifest["key"] == key and manifest["files"] == _checksums(folder):
            return folder, manifest["notes"]
    return None


def create(key: str, fill: Callable[[Path], Any]) -> Path:
    """Make an entry. `fill` writes its files into a private folder and returns its notes."""
    import tempfile  # A function from the cache does without it.

    root = cache_root()
    drafts = root / "drafts"
    try:
        root.mkdir(0o700, parents=True, exist_ok=True)
        drafts.mkdir(0o700, exist_ok=True)
        scratch = Path(tempfile.mkdtemp(dir=drafts))
    except OSError as error:
        remedy = "set SYMGRAPH_CACHE_DIR to a folder that you can write to"
        raise type(error)(
            f"the cache in {root} is not usable ({error.strerror}); {remedy}"
        ) from None
    try:
        _remove_abandoned(drafts)
        draft = scratch / "new"
        draft.mkdir()
        notes = fill(draft)
        manifest = {"key": key, "files": _checksums(draft), "notes": notes}
        (draft / _MANIFEST).write_text(json.dumps(manifest))
        _publish(draft, key, scratch)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
    return root / key


def provide(key: str, fill: Callable[[Path], Any]) -> Path:
    """The entry's folder, which is made unless it exists."""
    found = find(key)
    return found[0] if found else create(key, fill)


def _publish(draft: Path, key: str, scratch: Path) -> None:
    folder = cache_root() / key
    for attempt in range(4):
        try:
            draft.rename(folder)
            return
        except OSError:
            if find(key):
                return  # Another process was faster.
            if attempt == 3:
                raise
            with suppress(FileNotFoundError):
                folder.rename(scratch / f"damaged{attempt}")


def _remove_abandoned(drafts: Path) -> None:
    for draft in drafts.iterdir():
        with suppress(OSError):
            if time.time() - draft.stat().st_mtime > _ABANDONED_AFTER:
                shutil.rmtree(draft)
