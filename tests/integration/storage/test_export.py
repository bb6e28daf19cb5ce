"""`ircache cache export` and `import`."""

import gc
import io
import json
import os
import tarfile

import pytest
from builder import entry_files, expected, fresh
from support import ROOT, python

from ircache import persistent_cache_ir
from ircache._cli import main

SAMPLES = ROOT / "tests/unit/storage/samples"
SIZE = 100_000


@pytest.fixture
def command(capfd):
    """Runs `ircache cache`, and gives its JSON, or its message if it fails."""

    def run(*arguments):
        try:
            main(["cache", *map(str, arguments), "--json"])
        except SystemExit as error:
            assert error.code
            return capfd.readouterr().err
        return json.loads(capfd.readouterr().out)

    return run


@pytest.fixture
def file(command, tmp_path):
    """An export of the keys 0 to 2 from another store, where 0 was used last."""
    cached = fresh(directory=tmp_path / "ci")
    for key in (0, 1, 2, 0):
        cached(key, SIZE)
    assert command("export", tmp_path / "k.tar", "--directory", tmp_path / "ci")["exported"] == 3
    return tmp_path / "k.tar"


def kept(keys=range(10)):
    return [key for key in keys if fresh().cache_explain(key, SIZE).outcome == "hit"]


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def rewrite(file, change):
    """Let `change` edit the list of each member and its bytes."""
    with tarfile.open(file) as tar:
        members = [[member, tar.extractfile(member).read()] for member in tar]
    change(members)
    with tarfile.open(file, "w") as tar:
        for member, data in members:
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))


def test_imported_entries_hit_beside_those_that_were_there(command, file):
    fresh()(1, SIZE), fresh()(7, SIZE)
    assert command("import", file)["imported"] == 3 and kept() == [0, 1, 2, 7]
    assert fresh()(2, SIZE, during=lambda: 1 / 0) == expected(2, SIZE)
    again = command("import", file)
    assert (again["imported"], again["already_there"]) == (0, 3)


def test_version_1_is_written_and_read_as_it_was(command, store, tmp_path, monkeypatch):
    monkeypatch.setenv("IRCACHE_SECRET", "secret")
    assert command("import", SAMPLES / "export.tar")["imported"] == 1
    (path,) = entry_files(store)
    assert path.read_bytes() == (SAMPLES / "signed.ircache").read_bytes()
    os.utime(path, (1.5e9, 1.5e9))
    command("export", tmp_path / "k.tar")
    assert (tmp_path / "k.tar").read_bytes() == (SAMPLES / "export.tar").read_bytes()


def test_a_name_that_says_gzip_is_compressed(command, file, tmp_path):
    command("export", tmp_path / "k.tar.gz", "--directory", tmp_path / "ci")
    data = (tmp_path / "k.tar.gz").read_bytes()
    assert data.startswith(b"\x1f\x8b")
    file.write_bytes(data[:-50_000])
    assert f"cannot import {file}: it is damaged" in command("import", file)
    assert command("import", tmp_path / "k.tar.gz")["imported"] == 3


def test_an_import_stays_within_the_size_and_prefers_what_was_used_last(command, file, monkeypatch):
    fresh()(7, SIZE)
    monkeypatch.setenv("IRCACHE_MAX_SIZE", "250kB")
    counts = command("import", file)
    assert (counts["left_out"], counts["evicted"], kept()) == (1, 1, [0, 2])


def set_member(index, **fields):
    return lambda members: [setattr(members[index][0], *field) for field in fields.items()]


def set_data(index, change):
    return lambda members: members[index].__setitem__(1, change(members[index][1]))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (set_data(2, lambda data: data[:-99] + bytes(99)), ".ircache does not match its checksum"),
        (set_data(2, lambda data: data[:-1]), ".ircache has the wrong length"),
        (set_member(2, name=f"{'a' * 16}/{'a' * 64}.ircache"), "does not match its checksum"),
        (set_member(2, name="../outside.ircache"), "'../outside.ircache' is no entry"),
        (set_member(2, type=tarfile.SYMTYPE, linkname="ircache.json"), "cannot import"),
        (lambda members: members.pop(0), "does not agree with the 2 entries"),
        (lambda members: members.pop(), "it is cut short"),
        (lambda members: members.clear(), "it is cut short"),
        (set_data(3, lambda _: b'{"version": 2}'), "it has version 2, and this ircache reads 1"),
        (set_data(3, lambda _: b"{"), "it is damaged"),
    ],
)
def test_a_damaged_file_is_refused_by_name_and_changes_nothing(change, cause, command, file, store):
    fresh()(7, SIZE)
    rewrite(file, change)
    before = snapshot(store.parent)
    message = command("import", file)
    assert str(file) in message and cause in message and snapshot(store.parent) == before


def test_a_file_that_is_cut_short_or_missing_is_refused(command, file, store):
    with tarfile.open(file) as tar:
        last = tar.getmembers()[-1]
    for size in (last.offset_data + 5, last.offset, last.offset - 1000, 100, 0):
        os.truncate(file, size)
        assert f"cannot import {file}: it is " in command("import", file)
    file.unlink()
    assert f"cannot import {file}: No such file" in command("import", file)
    assert not store.exists()


def test_with_a_secret_only_signed_entries_move(command, file, tmp_path, monkeypatch):
    monkeypatch.setenv("IRCACHE_SECRET", "secret")
    assert "is not signed with this IRCACHE_SECRET" in command("import", file)
    fresh(directory=tmp_path / "ci")(7, SIZE)
    assert command("export", file, "--directory", tmp_path / "ci")["left_out"] == 3
    with monkeypatch.context() as patch:  # The build of an image need not know the secret.
        patch.delenv("IRCACHE_SECRET")
        command("import", file)
    assert kept() == [7]


def test_an_export_that_fails_leaves_the_last_one(command, file, tmp_path):
    before = snapshot(tmp_path)
    assert "Not a directory" in command("export", file, "--directory", file)
    flags = "--directory", tmp_path
    assert f"cannot export to {file}/k.tar" in command("export", file / "k.tar", *flags)
    for path in (tmp_path, "-", ""):
        assert "the path of a regular file" in command("export", path)
    assert snapshot(tmp_path) == before


def test_a_store_that_does_not_exist_is_not_exported(tmp_path):
    flags = "export", "out.tar", "--directory", tmp_path / "mistyped"
    done = python("-m", "ircache", "cache", *flags, cwd=tmp_path, check=False)
    assert done.returncode == 1 and "mistyped" in done.stderr
    assert not (tmp_path / "out.tar").exists()


def test_a_read_only_store_takes_no_import(command, file, store, monkeypatch):
    monkeypatch.setenv("IRCACHE_READ_ONLY", "1")
    assert "IRCACHE_READ_ONLY is set" in command("import", file) and not store.exists()


def target():
    return os.environ["TARGET"]


@pytest.mark.parametrize("secret", ["", "secret"])
def test_stores_that_have_one_key_for_different_states_merge(
    secret, command, tmp_path, monkeypatch
):
    def hits(states, **options):
        cached = persistent_cache_ir(target, **options)
        for state in states:
            monkeypatch.setenv("TARGET", state)
            assert cached() == state
        return cached.cache_info().hits

    gc.collect()  # A finalizer of another test's objects would be recorded with the body.
    monkeypatch.setenv("IRCACHE_SECRET", secret)
    hits("ab")
    for states in ("cd", "eaf", "cd"):
        hits(states, directory=tmp_path / states)
        command("export", tmp_path / "k.tar", "--directory", tmp_path / states)
        command("import", tmp_path / "k.tar")
    assert hits("abcdefg") == 6
