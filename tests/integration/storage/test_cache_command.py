"""`ircache cache`."""

import json
import os
import time

import pytest
from builder import entry_files, fresh
from support import python


def command(*arguments, **options):
    return python("-m", "ircache", "cache", *arguments, **options)


def data(*arguments):
    return json.loads(command(*arguments, "--json").stdout)


@pytest.fixture
def cached(store):
    """It has the keys 0 to 2, of about 100 kB each, which were last used that many days ago."""
    cached = fresh(name="kernels.build\n\x1b[2J")
    for key in range(3):
        before = set(entry_files(store))
        cached(key, 100_000, lambda: time.sleep(0.01))
        (path,) = set(entry_files(store)) - before
        os.utime(path, (time.time() - key * 86400,) * 2)
    return cached


def test_stats(cached, store):
    stats = data("stats")
    assert stats["size"] == sum(path.stat().st_size for path in entry_files(store))
    assert (stats["entries"], stats["functions"], stats["server"]) == (3, 1, None)
    text = command("stats", env={"IRCACHE_SECRET": "hunter2"}).stdout
    assert str(store) in text and "kB of 5.0 GB" in text and "hunter2" not in text


def test_list(cached, store):
    entries = data("list")["entries"]
    assert [round(entry["last_use_seconds"] / 86400) for entry in entries] == [0, 1, 2]
    for entry in entries:
        assert entry["function"] == cached.cache_stats().name and entry["size"] > 100_000
        assert entry["made_in_seconds"] >= 0.01 and 0 <= entry["age_seconds"] < 600
    entry_files(store)[0].write_bytes(b"damage")
    heading, *rows = command("list").stdout.splitlines()
    assert heading.split() == ["function", "key", "size", "age", "last", "use", "made", "in"]
    names = ["(damaged)", *[r"kernels.build\n\x1b[2J"] * 2]
    assert sorted(row.split()[0] for row in rows) == names


@pytest.mark.parametrize(
    ("arguments", "kept"),
    [
        (["prune"], [0, 1, 2]),
        (["prune", "--size", "250 KB"], [0, 1]),
        (["prune", "--age", "12 Hours"], [0]),
        (["prune", "--age", "1.5d", "--size", "1GiB"], [0, 1]),
        (["clear"], []),
    ],
)
def test_removing(arguments, kept, cached, store):
    (store / "mine").touch()
    assert data(*arguments)["removed"] == 3 - len(kept) and (store / "mine").exists()
    assert [key for key in range(3) if cached.cache_explain(key, 100_000).outcome == "hit"] == kept


def test_a_store_that_does_not_exist_is_empty_and_is_not_made(store):
    assert data("stats")["entries"] == data("prune")["removed"] == data("clear")["removed"] == 0
    assert "has no entries" in command("list").stdout and not store.exists()


@pytest.mark.parametrize(
    ("arguments", "variables", "message"),
    [
        (["prune", "--size", "lots"], {}, "such as 500MB"),
        (["prune", "--size", "500"], {}, "--size must be a size in B, kB, MB"),
        (["prune", "--age", "6M"], {}, "--age must be a time in s, min, h"),
        (["prune", "--age", "30"], {}, "such as 90s"),
        (["clear", "--directory", ""], {}, "--directory must be a path"),
        (["clear"], {"IRCACHE_READ_ONLY": "1"}, "IRCACHE_READ_ONLY is set"),
        (["stats"], {"IRCACHE_MAX_SIZE": "big"}, "IRCACHE_MAX_SIZE must be a size"),
        (["list", "--directory", __file__], {}, f"cannot use {__file__}"),
    ],
)
def test_an_error_names_its_cause_and_removes_nothing(arguments, variables, message, cached, store):
    done = command(*arguments, env=variables, check=False)
    assert done.returncode and message in done.stderr and "Traceback" not in done.stderr
    assert len(entry_files(store)) == 3
