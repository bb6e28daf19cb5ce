"""Hashers, and `short_name`."""

import gc
import hashlib
import os
import re
import tracemalloc

import pytest
from support import Thing

from ircache import lru_cache_ir, short_name

LONG = 500_000


def md5(data):
    return hashlib.md5(data).digest()


@pytest.fixture(params=["xxh3", "sha256", "blake2b", md5])
def hasher(request):
    return request.param


@pytest.mark.parametrize("nest", [lambda x: x, lambda x: ([{x: 1}],)])
def test_long_text_is_not_kept(hasher, nest):
    cached = lru_cache_ir(hasher=hasher)(lambda x: 0)
    cached("-" * LONG)
    tracemalloc.start()
    try:
        for n in range(100):
            cached(nest(f"{n:{LONG}}"))
        retained, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert retained < 4 * LONG
    cached(nest(f"{7:{LONG}}"))
    assert cached.cache_info()[:2] == (1, 101)


def test_unlike_texts_stay_apart(hasher):
    base = "a" * 2000
    texts = [base, base.encode(), base + "b", "b" + base, base + "\ud800", base + "\udc00", "a"]
    texts += [base + "\ud83d\ude00", base + "\U0001f600"]
    cached = lru_cache_ir(hasher=hasher)(lambda x: Thing())
    assert len({cached(text) for text in texts}) == len(texts)
    assert all(cached(text[:1] + text[1:]) is cached(text) for text in texts)


def test_one_object_is_hashed_once_and_its_address_is_not_trusted():
    sizes = []
    cached = lru_cache_ir(hasher=lambda data: sizes.append(len(data)) or md5(data))(lambda x: x[-1])
    sizes.clear()
    one, other = "a" * LONG, "b" * LONG
    for _ in range(3):
        cached(one), cached(other), cached("c" * 1024)
        gc.collect()
    assert sizes == [LONG, LONG]
    assert [cached(f"{n:{LONG}}") for n in range(10)] == list("0123456789")


@pytest.mark.parametrize(
    ("hasher", "message"),
    [
        (lambda data: md5(data)[:15], "128 bits"),
        (lambda data: bytes(32), "same digest"),
        (lambda data: md5(data[:1024]), "same digest"),
        (lambda data: os.urandom(16), "different digests"),
        (hash, "bytes"),
        (hashlib.sha256, "digest"),
        (3, "callable"),
    ],
)
def test_a_weak_hasher_is_refused(hasher, message):
    with pytest.raises((TypeError, ValueError), match=message):
        lru_cache_ir(hasher=hasher)


def test_short_name_keeps_what_fits():
    assert short_name("a<b>", limit=40) == "a<b>" and short_name("é" * 128) == "é" * 128


@pytest.mark.parametrize("limit", [34, 40, 128])
@pytest.mark.parametrize("start", ["tuple<i32, ", "9", "\ud800", '"@ '])
def test_short_names_are_bounded_valid_and_distinct(start, limit):
    names = {short_name(start * 200 + end, limit) for end in "ab"}
    assert len(names) == 2
    assert all(
        re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) and len(name) <= limit for name in names
    )


def test_the_format_of_short_names():
    assert (
        short_name("tuple<i32, f32>" * 100, 48) == "tuple_i32_f32__f3hv6dt6cweypf3v5pluedekce7tpwk2"
    )


@pytest.mark.parametrize("args", [(b"a",), ("a", 33), ("a", 40.0)])
def test_short_name_refuses(args):
    with pytest.raises((TypeError, ValueError)):
        short_name(*args)
