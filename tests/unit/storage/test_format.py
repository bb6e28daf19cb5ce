"""The bytes of an entry: stored samples, damage, and forgeries that have a right checksum."""

import contextlib
import inspect
import os
import signal
import struct
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from builder import entry_files, expected, fresh
from hypothesis import example, given
from hypothesis import strategies as st
from support import counts, ir, new_context, python

from ircache._persistent.reads.manifest import Manifest, Message, loads
from ircache._persistent.results import Surroundings, decode, encode
from ircache._persistent.storage.entry import (
    Damaged,
    Record,
    entry_name,
    pack,
    parse_record,
    unpack,
)

SAMPLES = Path(__file__).with_name("samples")
NAME = entry_name("kernels.build", "ab" * 32)
RECORD = Record("kernels.build", "kernels.py:7", 1.5e9, 0.25, {"global PIPELINE": "cd" * 32})
RESULT = (None, True, False, -(2**70), -0.0, 1 + 2j, "é\udc80", b"\0\xff", [()], {"a": {1: 2}})
RECORDS = (
    bytearray(b"a"),
    {1},
    frozenset(),
    signal.SIGINT,
    inspect.Arguments([], None, None),
    np.arange(2, dtype="<i2"),
)
MANIFEST = Manifest(
    {("variable", "ARCH"): ("ef" * 16,), ("content", (".", "kernel.mlir", "")): ("absent",)},
    [Message("spills registers", (("builtins", "UserWarning"),), "kernels", 7)],
)
AROUND = Surroundings(lambda binding: new_context())


def read(data, secret=None):
    record, payload = unpack(NAME, data, secret)
    return record, decode([payload], AROUND)


@pytest.mark.parametrize(("sample", "secret"), [("plain", None), ("signed", b"secret")])
def test_version_1_is_written_and_read_as_it_was(sample, secret):
    data = (SAMPLES / f"{sample}.ircache").read_bytes()
    assert pack(NAME, RECORD, encode(RESULT, AROUND), secret) == data
    assert repr(read(data, secret)) == repr((RECORD, RESULT))
    assert NAME.startswith("99ee27b0db28fac1/")


def test_a_stored_module_is_read():
    _, module = read((SAMPLES / "module.ircache").read_bytes())
    assert type(module) is ir.Module and "func.func private @kernel(i32)" in str(module)


def test_an_entry_with_a_manifest_and_records_is_written_and_read_as_it_was():
    data = (SAMPLES / "manifest.ircache").read_bytes()
    record = RECORD._replace(manifest=MANIFEST.dumps())
    assert pack(NAME, record, encode(RECORDS, AROUND), None) == data
    assert repr(read(data)) == repr((record, RECORDS))
    assert loads(read(data)[0].manifest) == MANIFEST


def test_an_entry_without_a_manifest_is_listed_and_pruned_but_not_served(store):
    cached = fresh()
    cached(1)
    (path,) = entry_files(store)
    name = f"{path.parent.name}/{path.stem}"
    path.write_bytes(pack(name, RECORD, encode(b"stale", AROUND), None))
    assert cached.cache_explain(1).outcome == "miss" and cached(1) == expected(1)

    old = store / f"{NAME}.ircache"
    old.parent.mkdir()
    old.write_bytes((SAMPLES / "plain.ircache").read_bytes())
    assert "kernels.build" in python("-m", "ircache", "cache", "list").stdout
    os.utime(old, (1, 1))
    python("-m", "ircache", "cache", "prune", "--size", f"{path.stat().st_size}B")
    assert entry_files(store) == [path]


def test_every_truncation_and_bit_flip_is_damage():
    data = (SAMPLES / "plain.ircache").read_bytes()
    number = int.from_bytes(data)
    flipped = [(number ^ 1 << bit).to_bytes(len(data)) for bit in range(8 * len(data))]
    for damaged in (*(data[:size] for size in range(len(data))), data + b"\0", *flipped):
        with pytest.raises(Damaged):
            read(damaged)


@pytest.mark.parametrize(
    ("damage", "explanation"),
    [
        (lambda data, other: b"", "is cut short"),
        (lambda data, other: data[:-1], "has the wrong length"),
        (lambda data, other: data[:7] + b"\2" + data[8:], "has an unknown format"),
        (lambda data, other: data[:-99] + bytes(9) + data[-90:], "does not match its checksum"),
        (lambda data, other: other, "does not match its checksum"),
    ],
)
def test_a_damaged_file_is_a_miss_and_is_replaced(damage, explanation, store):
    cached = fresh()
    cached(1)
    (path,) = entry_files(store)
    cached(2)
    (other,) = set(entry_files(store)) - {path}
    path.write_bytes(damage(path.read_bytes(), other.read_bytes()))
    assert explanation in cached.cache_explain(1).detail
    assert cached(1) == cached(1) == expected(1)
    assert counts(cached) == (1, 3, 0) and cached.cache_stats().storage.disk_errors == 1


def test_with_a_secret_only_entries_signed_with_it_are_hits(monkeypatch, store):
    cached, outcomes = fresh(), []
    for secret in ("", "first secret", " first secret\n", "second secret", ""):
        monkeypatch.setenv("IRCACHE_SECRET", secret)
        outcomes.append(cached.cache_explain(1).outcome)
        assert cached(1) == expected(1)
    assert outcomes == ["miss", "miss", "hit", "miss", "hit"]
    assert b"second secret" not in entry_files(store)[0].read_bytes()


LENGTHS = st.sampled_from([0, 1, 2, 3, 2**16, 2**31, 2**32 - 1]).map(struct.Struct("<I").pack)
TAGS = st.sampled_from([bytes([tag]) for tag in b"NTFfcibstldBezo?"])
PAYLOADS = st.lists(TAGS | st.builds(bytes.__add__, TAGS, LENGTHS) | st.binary(max_size=9))


@given(PAYLOADS)
@example([b"l\1\0\0\0"] * 100_000 + [b"N"])
@example([b"l\xff\xff\xff\xff", b"N"])
@example([b"b\xff\xff\xff\xff"])
@example([b"d\1\0\0\0", b"l\0\0\0\0", b"N"])
@example([b"s\1\0\0\0\xff"])
def test_any_payload_is_read_or_refused_within_a_cap_on_memory(pieces):
    data = pack(NAME, RECORD, [piece.replace(b"M", b"N") for piece in pieces], None)
    tracemalloc.start()
    try:
        with contextlib.suppress(Damaged):
            read(data)
        assert tracemalloc.get_traced_memory()[1] < 200_000
    finally:
        tracemalloc.stop()


@given(st.integers(0, 2**32 - 1), st.integers(0, 2**64 - 1), st.binary(max_size=200))
def test_false_lengths_in_the_header_are_damage(record_size, payload_size, rest):
    with pytest.raises(Damaged):
        read(b"ircache\1" + struct.pack("<IQ", record_size, payload_size) + rest)


@given(st.binary())
@example(b"[" * 100_000)
@example(b'{"function":1,"origin":"","created":1.0,"seconds":1.0,"parts":{}}')
@example(b'{"function":"","origin":"","created":NaN,"seconds":1.0,"parts":{}}')
def test_an_unreadable_record_is_damage(text):
    with pytest.raises(Damaged):
        parse_record(text)


def test_a_huge_file_is_a_miss_without_being_read(store):
    cached = fresh()
    cached(1)
    with entry_files(store)[0].open("r+b") as file:
        file.truncate(2**40)
    assert cached(1) == expected(1) and counts(cached) == (0, 2, 0)
