"""Folders that are full or have several users, and memory that is short."""

import json
import os
import shutil
import stat
import tempfile
from pathlib import Path

import pytest
from builder import Process, entry_files, expected, fresh, run

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as other users")

# No test can set a quota, so the store's files refuse a write as the kernel does.
QUOTA = """
import errno, io, pathlib
store = pathlib.Path(os.environ["IRCACHE_DIR"])

def left():
    return 10**6 - sum(path.stat().st_size for path in store.rglob("*") if path.is_file())

class File(io.FileIO):
    def write(self, data):
        if (room := left()) <= 0:
            raise OSError(getattr(errno, os.environ["ERROR"]), "there is no room")
        return super().write(data[:room])
io.FileIO = File

def kept():
    return [key for key in range(30) if build.cache_explain(key, 90_000).outcome == "hit"]

for key in range(30):
    assert build(key, 90_000) == expected(key, 90_000)
"""


@pytest.mark.parametrize("error", ["ENOSPC", "EDQUOT"])
def test_a_full_disk_evicts_old_entries_but_not_for_one_that_cannot_fit(error):
    source = """
before, stats = kept(), build.cache_stats()
assert not stats.storage.disk_errors and stats.evictions["size"] == 30 - len(before)
assert build(-1, 2 * 10**6) == expected(-1, 2 * 10**6) and kept() == before
print(before)
"""
    kept = json.loads(run(QUOTA + source, ERROR=error))
    assert len(kept) >= 8 and kept == [*range(30 - len(kept), 30)]


def test_a_disk_too_full_for_a_lock_evicts_too():
    source = """
(store / "mine").write_bytes(bytes(left() + 1000))
build(-1), build(-1)
print(build.cache_info().hits, build.cache_stats().storage.disk_errors)
"""
    assert run(QUOTA + source, ERROR="ENOSPC") == "1 0"


def test_a_prune_that_is_suspended_holds_up_no_miss(store):
    source = """
        from ircache._cli import main
        is_entry = lambda path: path.endswith(".ircache")
        sys.addaudithook(lambda name, args: name == "os.remove" and is_entry(args[0]) and hold())
        main(["cache", "clear"])
    """
    cached = fresh()
    cached(1)
    ledger = (store / ".ircache/size.lock").stat().st_ino
    with Process(source) as prune, open(store / ".ircache/size.lock"):
        prune.line()
        assert cached(2) == expected(2) and len(entry_files(store)) == 2
        assert (store / ".ircache/size.lock").stat().st_ino == ledger  # No wait has run out.
        prune.finish()
    assert [cached.cache_explain(key).outcome for key in (1, 2)] == ["miss", "hit"]


@pytest.mark.parametrize("result", ["b'x' * size", "'x' * size", "numpy.ones(size, 'u1')"])
def test_a_result_that_fits_in_memory_only_once_is_returned(result):
    source = f"""
        import numpy, resource, warnings
        warnings.simplefilter("error")
        make = ircache.persistent_cache_ir(lambda size: {result})
        make(1), make(1), make(40 * 10**6)
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + 60 * 10**6,) * 2)
        for size in (40 * 10**6, 41 * 10**6):  # The first has an entry.
            assert len(make(size)) == size
        print(make.cache_stats().bypasses)
    """
    assert run(source) == "{'too_large': 2}"


@pytest.fixture
def public():
    """A folder of root's that every user may enter, as `/opt` is."""
    folder = Path(tempfile.mkdtemp())
    folder.chmod(0o755)
    yield folder
    shutil.rmtree(folder)


def hits_as(user, folder, *keys):
    """Call with these keys as this user, who is also in the group 4000."""
    source = f"""
        make = ircache.persistent_cache_ir(abs)
        make(os.getpid())  # Other users may be unable to import what a miss does.
        os.environ["IRCACHE_DIR"] = {str(folder)!r}
        os.umask(0o022), os.setgroups([4000]), os.setgid({user}), os.setuid({user})
        before = make.cache_info().hits
        for key in {keys}:
            make(key)
        stats = make.cache_stats()
        assert not stats.storage.disk_errors
        print(stats.hits - before)
    """
    return int(run(source))


@needs_root
@pytest.mark.parametrize("inside", [".", ".cache/ircache"])
def test_a_run_as_root_does_not_lock_the_owner_out(inside, public):
    os.chown(public, 4001, 4001)
    hits_as(0, public / inside, 1)
    assert hits_as(4001, public / inside, 1, 2, 2) == 2
    assert {path.stat().st_uid for path in public.rglob("*")} == {4001}


@needs_root
def test_a_groups_folder_needs_no_setgid(public):
    os.chown(public, 0, 4000)
    public.chmod(0o770)
    hits_as(4001, public, 1)
    assert hits_as(4002, public, 1, 2, 2) == 2


@needs_root
def test_a_store_that_root_makes_in_a_system_folder_can_be_read_by_all(public):
    hits_as(0, public / "app/kernels", 1)
    assert hits_as(4001, public / "app/kernels", 1) == 1
    assert not any(path.stat().st_mode & 0o022 for path in public.rglob("*"))


@needs_root
def test_a_store_that_root_makes_in_a_temporary_folder_is_private(public):
    public.chmod(0o1777)
    hits_as(0, public / "kernels", 1)
    assert stat.S_IMODE((public / "kernels").stat().st_mode) == 0o700
