"""Digests that stand in for long text in a key."""

import hashlib
import sys
from collections.abc import Callable
from typing import Literal, TypeAlias

from ..._core.names import as_bytes

Hasher: TypeAlias = Literal["xxh3", "sha256", "blake2b"] | Callable[[bytes], bytes]

LONG_TEXT = 1024
_MIN_BYTES = 16
_REMEMBERED = 256


def _xxh3(data: bytes) -> bytes:
    import xxhash

    return xxhash.xxh3_128_digest(data)


_NAMED: dict[str, Callable[[bytes], bytes]] = {
    "xxh3": _xxh3,
    "sha256": lambda data: hashlib.sha256(data).digest(),
    "blake2b": lambda data: hashlib.blake2b(data, digest_size=32).digest(),
}


def check_hasher(hasher: Hasher | None) -> None:
    choices = "'xxh3', 'sha256', 'blake2b', a callable or None"
    if isinstance(hasher, str):
        if hasher not in _NAMED:
            raise ValueError(f"hasher must be {choices}, not {hasher!r}")
    elif callable(hasher):
        _probe(hasher)
    elif hasher is not None:
        raise TypeError(f"hasher must be {choices}, not {type(hasher).__name__}")


def resolve_hasher(hasher: Hasher | None) -> Callable[[bytes], bytes] | None:
    return _NAMED[hasher] if isinstance(hasher, str) else hasher


def _probe(hasher: Callable[[bytes], bytes]) -> None:
    """Refuse a hasher that is too narrow, skips part of its input, or is no function of it."""
    text = b"tuple<i32, f32>," * LONG_TEXT
    changed = (text[:at] + b"?" + text[at + 1 :] for at in (0, len(text) // 2, len(text) - 1))
    probes = [text, *changed]
    digests = [hasher(probe) for probe in probes]
    for digest in digests:
        if not isinstance(digest, bytes):
            raise TypeError(
                f"hasher must return bytes, as hashlib's digest() does, not {type(digest).__name__}"
            )
        if len(digest) < _MIN_BYTES:
            raise ValueError(f"hasher must give at least 128 bits, not {8 * len(digest)}")
    if len(set(digests)) < len(probes):
        raise ValueError("hasher gave the same digest for different inputs")
    if hasher(text) != digests[0]:
        raise ValueError("hasher gave different digests for the same input")


class _Seen:
    """A text and its digests. A str takes no weak reference, and an `id` alone may be reused."""

    __slots__ = ("digests", "text")

    def __init__(self, text: str | bytes) -> None:
        self.text = text
        self.digests: dict[int, tuple[object, bytes]] = {}


_seen: dict[int, _Seen] = {}


def digest(hasher: Callable[[bytes], bytes], text: str | bytes) -> bytes:
    """Hash `text`, unless this very object has been hashed lately."""
    seen = _seen.get(id(text))
    if seen is None:
        forget_unused()
        for oldest in list(_seen)[: -_REMEMBERED + 1]:
            _seen.pop(oldest, None)
        seen = _seen[id(text)] = _Seen(text)
    if id(hasher) not in seen.digests:
        seen.digests[id(hasher)] = hasher, bytes(hasher(as_bytes(text)))
    return seen.digests[id(hasher)][1]


def forget_unused() -> None:
    """Let go of each text that nothing else holds."""
    for key, seen in _seen.copy().items():
        if sys.getrefcount(seen.text) <= 2:  # The record, and this call's argument.
            _seen.pop(key, None)
