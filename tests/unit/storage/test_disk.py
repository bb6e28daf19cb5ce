"""The folder: settings, permissions, eviction, and folders that cannot be used."""

import functools
import os
import random
import shutil
import stat
import time
import warnings

import pytest
from builder import entry_files, expected, fresh
from support import counts

from ircache import persistent_cache_ir
from ircache._persistent.storage import locks, lookup
from ircache._persistent.storage.memo import DiskMemo
from ircache._persistent.storage.settings import read_settings
from ircache._persistent.storage.stores import Store

SIZE = 100_000


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def snapshot(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*")}


def kept(cached, keys):
    return [key for key in keys if cached.cache_explain(key, SIZE).outcome == "hit"]


@pytest.mark.parametrize(
    ("text", "size"),
    [
        ("", 5 * 10**9),
        ("500MB", 500 * 10**6),
        (" 8 GiB ", 8 * 2**30),
        ("1.5g", 15 * 10**8),
        ("64 kib", 2**16),
        ("1000 bytes", 1000),
        ("'2000000'", 2 * 10**6),
    ],
)
def test_sizes_as_people_type_them(text, size, monkeypatch):
    monkeypatch.setenv("IRCACHE_MAX_SIZE", text)
    assert read_settings().max_size == size


@pytest.mark.parametrize(
    ("variable", "value", "accepted"),
    [
        *(
            ("IRCACHE_MAX_SIZE", text, "500MB")
            for text in ("big", "-1GB", "0", "500", "1,5GB", "inf")
        ),
        ("IRCACHE_READ_ONLY", "maybe", "true"),
        ("IRCACHE_REMOTE", "127.0.0.1:1", "redis://"),
        ("IRCACHE_REMOTE", "http://:hunter2@127.0.0.1:1", "redis://"),
        ("IRCACHE_REMOTE", "redis://:hunter2/x@127.0.0.1:1", "percent-encoded"),
    ],
)
def test_a_bad_setting_names_the_variable_and_what_it_accepts(
    variable, value, accepted, monkeypatch
):
    monkeypatch.setenv(variable, value)
    with pytest.raises(ValueError, match=f"{variable}.*{accepted}") as error:
        fresh()(1)
    assert "hunter2" not in str(error.value)


def test_the_folder_is_the_option_or_the_variable_or_the_users_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.setenv("IRCACHE_DIR", f" ~/from {tmp_path.name} ")
    monkeypatch.chdir(tmp_path)
    relative = fresh(directory="option")
    monkeypatch.chdir(tmp_path.parent)
    relative(1), fresh()(1)
    monkeypatch.setenv("IRCACHE_DIR", "")
    fresh()(1)
    for folder in ("option", f"from {tmp_path.name}", ".cache/ircache"):
        assert len(entry_files(tmp_path / folder)) == 1


def test_a_new_folder_is_private(store):
    fresh()(1)
    assert all(mode(path) & 0o077 == 0 for path in [store, *store.rglob("*")])


def test_a_storage_failure_is_shown_and_not_raised_when_warnings_are_errors(tmp_path):
    (tmp_path / "file").touch()
    with warnings.catch_warnings(record=True, action="error") as seen:
        assert fresh(directory=tmp_path / "file/store")(1) == expected(1)
    (warning,) = seen
    assert "cannot use the folder" in str(warning.message) and warning.filename == __file__


def test_a_teams_folder_passes_its_permissions_on_whatever_the_umask(tmp_path):
    tmp_path.chmod(0o2770)
    umask = os.umask(0o077)
    try:
        fresh(directory=tmp_path)(1)
    finally:
        os.umask(umask)
    assert {mode(path) for path in [tmp_path, *tmp_path.rglob("*")]} == {0o2770, 0o660}


def test_read_only_reads_and_writes_nothing(store, monkeypatch):
    cached = fresh()
    monkeypatch.setenv("IRCACHE_READ_ONLY", " Yes")
    assert cached(1) == expected(1) and not store.exists()
    monkeypatch.setenv("IRCACHE_READ_ONLY", "off")
    cached(1)
    monkeypatch.setenv("IRCACHE_READ_ONLY", "1")
    before = snapshot(store)
    assert [cached(1), cached(2)] == [expected(1), expected(2)] and counts(cached) == (1, 3, 0)
    cached.cache_clear()
    assert snapshot(store) == before


def test_the_least_recently_used_entries_go(monkeypatch, store):
    monkeypatch.setenv("IRCACHE_MAX_SIZE", "350kB")
    evicted = []
    cached = fresh(on_evict=evicted.append)
    for key in (1, 2, 3, 1, 4, 5):
        cached(key, SIZE)
        assert sum(path.stat().st_size for path in entry_files(store)) <= 350_000
    assert kept(cached, range(6)) == [1, 4, 5]
    assert [event.cause for event in evicted] == ["size", "size"]
    assert cached.cache_stats().evictions == {"size": 2}


def test_entries_from_a_fast_clock_take_their_turn(monkeypatch, store):
    monkeypatch.setenv("IRCACHE_MAX_SIZE", "350kB")
    cached = fresh()
    cached(1, SIZE), cached(2, SIZE), cached(3, SIZE)
    for path in entry_files(store):
        os.utime(path, (time.time() + 86400,) * 2)
    cached(4, SIZE), cached(5, SIZE), cached(6, SIZE)
    assert kept(cached, range(7)) == [4, 5, 6]


def test_a_writer_that_is_suspended_in_the_ledger_is_waited_for_once(monkeypatch, store):
    monkeypatch.setenv("IRCACHE_MAX_SIZE", "250kB")
    monkeypatch.setattr(locks, "_PATIENCE", 0.05)
    cached = fresh()
    cached(1, SIZE)
    with locks.locked(str(store / ".ircache/size.lock")):
        cached(2, SIZE)
        monkeypatch.setattr(locks, "_PATIENCE", 10_000)
        cached(3, SIZE)
    assert kept(cached, range(4)) == [2, 3] and not cached.cache_stats().storage.disk_errors


def test_a_large_store_evicts_exactly_as_an_lru_cache_does(monkeypatch, store):
    cached, model = fresh(), functools.lru_cache(40)(abs)
    cached(0, SIZE), model(0)
    monkeypatch.setenv("IRCACHE_MAX_SIZE", str(int(40.5 * entry_files(store)[0].stat().st_size)))
    for key in random.Random(0).choices(range(70), k=400):
        cached(key, SIZE), model(key)
        assert cached.cache_info() == model.cache_info()._replace(maxsize=None)


def test_an_eviction_is_counted_on_the_function_that_loses_the_entry(monkeypatch):
    monkeypatch.setenv("IRCACHE_MAX_SIZE", "150kB")
    first, second = fresh(), persistent_cache_ir(expected)
    first(1, SIZE), second(1, SIZE)
    assert (first.cache_stats().evictions, second.cache_stats().evictions) == ({"size": 1}, {})


def test_an_entry_larger_than_the_store_evicts_nothing(monkeypatch):
    monkeypatch.setenv("IRCACHE_MAX_SIZE", "150kB")
    cached = fresh()
    cached(1, SIZE)
    assert cached(2, 2 * SIZE) == expected(2, 2 * SIZE)
    assert kept(cached, [1]) == [1] and cached.cache_stats().bypasses == {"too_large": 1}


def test_the_size_is_found_again_after_users_change_the_folder(monkeypatch, store):
    monkeypatch.setenv("IRCACHE_MAX_SIZE", "350kB")
    cached = fresh()
    cached(1, SIZE), cached(2, SIZE), cached(3, SIZE)
    for path in entry_files(store):
        path.unlink()
    cached(4, SIZE), cached(5, SIZE)
    (store / ".ircache/size.lock").write_text("nonsense")
    cached(6, SIZE), cached(7, SIZE)
    assert kept(cached, range(8)) == [5, 6, 7]
    assert cached(8, during=lambda: shutil.rmtree(store)) == expected(8)
    assert len(entry_files(store)) == 1 and not cached.cache_stats().storage.disk_errors


def test_other_files_are_never_touched(monkeypatch, store):
    monkeypatch.setenv("IRCACHE_MAX_SIZE", "150kB")
    cached = fresh()
    cached(0, SIZE)
    group = entry_files(store)[0].parent
    others = [store / "a.tmp", store / "b.ircache", group / "notes.ircache", group / ("0" * 64)]
    for path in others:
        path.write_bytes(bytes(SIZE))
    cached(1, SIZE)
    assert kept(cached, range(2)) == [1]
    cached.cache_clear()
    assert all(path.read_bytes() == bytes(SIZE) for path in others)


def test_a_link_or_a_pipe_in_an_entrys_place_is_replaced(store, tmp_path):
    cached, target = fresh(), tmp_path / "mine"
    target.write_text("mine")
    cached(1)
    (path,) = entry_files(store)
    for plant in (os.mkfifo, lambda path: path.symlink_to(target)):
        path.unlink()
        plant(path)
        with warnings.catch_warnings(action="ignore"):
            assert cached(1) == cached(1) == expected(1)
    assert counts(cached) == (2, 3, 0) and target.read_text() == "mine"


def test_a_folder_that_cannot_be_made_costs_one_warning(tmp_path):
    (tmp_path / "file").touch()
    folder = tmp_path / "file/store"
    cached = fresh(directory=folder)
    with warnings.catch_warnings(record=True, action="always") as seen:
        assert [cached(1), cached(1), fresh(directory=folder)(1)] == [expected(1)] * 3
    assert len(seen) == 1 and str(folder) in str(seen[0].message)
    assert cached.cache_stats().storage.disk_errors == 2 and cached.cache_entries() == []


def test_a_user_with_no_home_gets_a_warning_and_no_folder(tmp_path, monkeypatch):
    for name in ("HOME", "XDG_CACHE_HOME", "IRCACHE_DIR"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(os, "getuid", lambda: 2**31 - 7)
    monkeypatch.chdir(tmp_path)
    for directory in (None, "~/kernels"):
        with pytest.warns(RuntimeWarning, match="no such home folder; set IRCACHE_DIR"):
            assert fresh(directory=directory)(1) == expected(1)
    assert not os.listdir()


def test_the_memo_forgets_what_is_torn_or_signed_otherwise(monkeypatch, store):
    name, neighbour = "a" * 64, "a" * 63 + "b"
    DiskMemo(read_settings()).save(name, b"a long value")
    DiskMemo(read_settings()).save(name, b"value")
    assert [*map(DiskMemo(read_settings()).load, (name, neighbour))] == [b"value", None]
    monkeypatch.setenv("IRCACHE_SECRET", "secret")
    assert DiskMemo(read_settings()).load(name) is None
    monkeypatch.delenv("IRCACHE_SECRET")
    os.truncate(next(store.rglob("*.memo")), 50)
    assert DiskMemo(read_settings()).load(name) is None


def test_a_remote_store_needs_only_get_and_put(tmp_path, monkeypatch):
    class Table(Store):
        location = "a table"

        def __init__(self):
            self.entries = {}

        def get(self, name):
            return self.entries.get(name)

        def put(self, name, data):
            self.entries[name] = data

    table, url = Table(), (tmp_path / "table").as_uri()
    monkeypatch.setattr(lookup, "remote_at", {url: table}.get)
    for folder in "aab":
        cached = persistent_cache_ir(abs, directory=tmp_path / folder, remote=url)
        assert cached(-1) == 1
    assert (
        len(table.entries)
        == cached.cache_stats().storage.server_hits
        == cached.cache_info().currsize
        == 1
    )
