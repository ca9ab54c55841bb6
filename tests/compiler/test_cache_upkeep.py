"""The cache's limit and privacy, and disks that take nothing. Most entries here are plain data."""

import errno
import os
import shlex
import shutil
import signal
import subprocess
import time
import warnings
from pathlib import Path
from types import SimpleNamespace

import pytest

import symgraph as sg
from symgraph.command import main
from symgraph.compiler import cache, cache_folders, eviction, pins, toolchain
from symgraph.runtime import native, shortcut
from tests.compiler.test_cache import own_cache  # noqa: F401

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("SYMGRAPH_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(autouse=True)
def temporary(tmp_path, monkeypatch):
    """The only place for a temporary cache."""
    (folder := tmp_path / "temporary 'é'").mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.delenv("XDG_RUNTIME_DIR", raising=False)
    monkeypatch.delenv("SYMGRAPH_CACHE_LIMIT", raising=False)
    monkeypatch.setattr(cache_folders, "_OTHER_TEMPORARY_FOLDERS", ())
    return folder


def key(number):
    return f"{number:040x}"


def use(number, size=100_000):
    return cache.provide(
        key(number), lambda folder: (folder / "data").write_bytes(os.urandom(size))
    )


def leave_behind(*numbers):
    """Entries as of processes that have ended, the first of them longest ago."""
    for age, number in enumerate(numbers):
        os.utime(use(number), (age, age))
    pins.release(cache.cache_root())


def present(root):
    return sorted(int(path.parent.name, 16) for path in root.glob("*/data"))


def fork(work):
    if (child := os.fork()) == 0:
        try:
            work()
            os._exit(0)
        finally:
            os._exit(1)
    return child


def succeeds(child):
    return os.waitpid(child, 0)[1] == 0


def test_the_least_recently_used_go_first(root, monkeypatch):
    monkeypatch.setenv("SYMGRAPH_CACHE_LIMIT", "500k")
    leave_behind(1, 2, 3, 4)
    assert succeeds(fork(lambda: use(1)))
    assert present(root) == [1, 2, 3, 4]
    use(5, size=200_000)
    assert present(root) == [1, 4, 5]


def test_a_cache_below_its_limit_is_not_measured_for_each_entry(root, monkeypatch):
    use(0)
    monkeypatch.setattr(eviction, "entries", lambda root: pytest.fail("it was measured"))
    use(1), use(2)
    assert present(root) == [0, 1, 2]


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_bytes(b"\0\0?")])
def test_the_limit_holds_without_a_sound_ledger(root, monkeypatch, damage):
    leave_behind(1, 2, 3)
    damage(root / "symgraph-sizes")
    monkeypatch.setenv("SYMGRAPH_CACHE_LIMIT", "280k")
    use(4)
    assert present(root) == [3, 4]


def test_a_process_holds_its_entries_and_its_draft_until_it_is_killed(root):
    leave_behind(1, 2, 3)
    ready, tell = os.pipe()
    use(1)  # Only the child will have this pin.

    def fill(draft):
        os.write(tell, b"!")
        time.sleep(600)

    child = fork(lambda: (use(2), use(4), cache.create(key(5), fill)))
    try:
        os.close(tell)
        assert os.read(ready, 1)
        pins.release(root)
        eviction.prune(root, 0)
        assert present(root) == [1, 2, 4] and len(os.listdir(root / "drafts")) == 1
    finally:
        os.close(ready)
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)
    eviction.prune(root, 0)
    assert sorted(root.rglob("*")) == [root / "drafts", root / pins.FILE]


def test_a_killed_child_leaves_no_pin_with_its_parent(root):
    use(1)
    assert not succeeds(fork(lambda: (use(2), os.kill(os.getpid(), signal.SIGKILL))))
    eviction.prune(root, 0)
    assert present(root) == [1]


def test_pins_hold_after_the_cache_was_deleted(root):
    use(1)
    shutil.rmtree(root)
    use(1)
    eviction.prune(root, 0)
    assert present(root) == [1]


def test_processes_that_evict_all_they_can_take_nothing_from_each_other(root, monkeypatch):
    monkeypatch.setenv("SYMGRAPH_CACHE_LIMIT", "0")

    def work(first):
        warnings.simplefilter("error")
        for number in range(first, first + 40):
            folder = use(number % 3, size=10)
            eviction.prune(root, 0)
            assert len((folder / "data").read_bytes()) == 10
            pins.release(root)

    children = [fork(lambda first=first: work(first)) for first in range(4)]
    assert [succeeds(child) for child in children] == [True] * 4


def test_a_thousand_entries_are_held_with_one_descriptor(root):
    def work():
        before = len(os.listdir("/proc/self/fd"))
        for number in range(1000):
            use(number, size=0)
        assert len(os.listdir("/proc/self/fd")) <= before + 1
        assert eviction.prune(root, 0)[0] == []

    assert succeeds(fork(work))
    assert len(present(root)) == 1000


def test_clearing_spares_objects_about_to_be_linked_and_a_live_function(own_cache, monkeypatch):  # noqa: F811
    link, linked = toolchain.link, []

    def clear_and_link(inputs, *others):
        assert main(["cache", "clear"]) == 0
        linked.extend(path for path in inputs if path.is_relative_to(own_cache))
        link(inputs, *others)

    monkeypatch.setattr(toolchain, "link", clear_and_link)
    x = sg.vector("x")
    f = sg.compile([x], sg.cumsum(x, 0))
    source = f.source
    assert main(["cache", "clear"]) == 0
    assert linked and source and f.source == source
    assert f([1, 2, 3]).tolist() == [1, 3, 6]


@pytest.mark.parametrize(
    ("text", "size"),
    [("0", 0), ("123", 123), ("500M", 5e8), (" 1.5 gb", 1.5e9), ("4GiB", 2**32), ("None", 1e999)],
)
def test_sizes(text, size):
    assert eviction.parse_size(text) == size


@pytest.mark.parametrize("text", ["-1", "lots", "G", "1,5G", "nan", "2 GG"])
def test_a_bad_limit_is_named(root, monkeypatch, text):
    monkeypatch.setenv("SYMGRAPH_CACHE_LIMIT", text)
    with pytest.raises(ValueError, match=r"SYMGRAPH_CACHE_LIMIT: .* is not a size; write it like"):
        use(1)


def test_it_is_private_under_any_umask(root):
    assert succeeds(fork(lambda: (os.umask(0), use(1))))
    assert {path.stat().st_mode & 0o777 for path in (root, root / key(1))} == {0o700}
    assert not (root / "symgraph-sizes").stat().st_mode & 0o077


@pytest.mark.parametrize("mode", [0o770, 0o707])
def test_a_folder_that_others_can_write_to_is_refused(own_cache, mode):  # noqa: F811
    use(1)
    own_cache.chmod(mode)
    x = sg.vector("x")
    for attempt in (lambda: use(1), lambda: use(2), lambda: sg.compile([x], x)):
        with pytest.raises(PermissionError, match="others can write to it; set SYMGRAPH") as caught:
            attempt()
    subprocess.run(shlex.split(str(caught.value).partition("or run: ")[2]), check=True)
    assert cache.find(key(1))


def test_another_user_s_folder_is_refused(root, monkeypatch):
    use(1)
    if os.geteuid() == 0:
        os.chown(root, 4321, -1)
    else:
        monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    with pytest.raises(PermissionError, match=r"another user owns it; set .* of your own$"):
        use(1)


def test_an_entry_that_others_could_have_changed_is_built_again(root):
    use(1).chmod(0o777)
    assert (use(1, size=5) / "data").stat().st_size == 5


def test_a_read_only_cache_gives_its_hits_and_warns_once_of_the_rest(root, temporary, monkeypatch):
    leave_behind(1)

    def refusing(original):  # Permissions would not stop root.
        def call(path, *args, **kwargs):
            if Path(path).is_relative_to(root):
                raise OSError(errno.EROFS, os.strerror(errno.EROFS))
            return original(path, *args, **kwargs)

        return call

    for name in ("mkdir", "utime"):
        monkeypatch.setattr(os, name, refusing(getattr(os, name)))
    with warnings.catch_warnings(action="error"):
        assert use(1) == root / key(1)
    with pytest.warns(
        RuntimeWarning, match=r"\(Read-only file system\).*SYMGRAPH_CACHE_DIR"
    ) as seen:
        second, third = use(2), use(3)
    assert len(seen) == 1 and second.is_relative_to(temporary) and third.parent == second.parent
    assert cache.find(key(2))[0] == second


def test_entries_on_a_disk_that_runs_no_code_are_built_elsewhere(root, temporary, monkeypatch):
    leave_behind(1)

    def mounted(path):
        return SimpleNamespace(f_flag=os.ST_NOEXEC * path.is_relative_to(root))

    monkeypatch.setattr(os, "statvfs", mounted)
    with pytest.warns(RuntimeWarning, match="noexec"):
        assert use(1).is_relative_to(temporary)


def test_a_disk_that_fills_under_the_compiler(tmp_path, temporary, same_runtime, monkeypatch):
    root = tmp_path / "cache"
    shortcut.extension(), native.interface()
    monkeypatch.setenv("SYMGRAPH_CACHE_DIR", str(root))
    (script := tmp_path / "compiler").write_text(
        f'#!/bin/sh\ncase "$(pwd -P)" in {shlex.quote(str(root))}/*)\n'
        '  for output; do :; done; ln -sf /dev/full "$output";;\n'
        f'esac\nexec {shlex.join(toolchain.host_compiler())} "$@"\n'
    )
    script.chmod(0o755)
    monkeypatch.setenv("CXX", str(script))
    x = sg.vector("x")
    with pytest.warns(RuntimeWarning, match=r"cannot be written \(No space left on device\)"):
        f = sg.compile([x], x + 1)
    assert f([1]) == 2 and Path(f.files[0]).is_relative_to(temporary)
    assert sorted(root.rglob("*")) == [root / "drafts", root / pins.FILE]


def test_a_temporary_cache_ends_with_its_process(root, temporary, run_python):
    root.write_text("A file is in the way.")
    abandoned = temporary / f"symgraph-spare-{0:024}"
    abandoned.mkdir()
    os.utime(abandoned, (0, 0))
    program = """
import os, sys
from symgraph.compiler import cache
folder = cache.provide("key", lambda folder: None)
if os.fork() == 0:
    sys.exit()
os.wait()
print(folder.exists())
"""
    assert run_python("-c", program) == "True\n"
    assert os.listdir(temporary) == []


def test_with_no_room_anywhere_the_error_has_the_remedy(root):
    with pytest.raises(OSError, match=r"No space left on device.*make room.*mode='reference'"):
        cache.create(key(1), lambda folder: Path("/dev/full").write_text("data"))
