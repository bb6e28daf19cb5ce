"""The format of an entry, which is the same in a file and on a server.

    header      "ircache", a version byte, and the lengths of the next two parts
    record      JSON that describes the entry
    payload     the result
    signature   the HMAC-SHA256 of the digest under the secret, or zeros
    checksum    the SHA-256 of the digest and the signature

The digest is the SHA-256 of the entry's name and the first three parts. So an entry verifies only
under its own name, and a large one is hashed once, whether or not it is signed.
"""

import hashlib
import hmac
import json
import math
import struct
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ..._core.names import as_bytes

MAX_ENTRY = 2**30
# This bounds the entries of one key that a call reads in each store. The last one is replaced.
MOST_VARIANTS = 8
NO_MEMORY = "there is no memory for a copy of the result"

_MAGIC = b"ircache"
_VERSION = 1
_HEADER = struct.Struct("<7sBIQ")
_HASH_SIZE = 32
_MAX_RECORD = 2**24
# The manifest is stored as this part, so that every release can list every entry of version 1.
_MANIFEST = "manifest"

HEADER_SIZE = _HEADER.size


class Damaged(Exception):
    """These bytes are not the entry that was asked for. The message completes "the entry ..."."""


class TooLarge(Exception):
    """A result cannot be kept. The message says which limit it is over."""


class Record(NamedTuple):
    """What an entry says of itself."""

    function: str
    origin: str  # The file and line of the call that made it.
    created: float
    seconds: float  # The time that the body took.
    parts: dict[str, str]  # The digest of each part of the key, by its label.
    manifest: str = ""  # What the body read. An entry that has none is never served.


def entry_name(function_id: str, digest: str) -> str:
    """An entry's name: its function's group, a slash, and its key."""
    return f"{group_name(function_id)}/{digest}"


def variant_name(name: str, difference: str) -> str:
    """The name that a caller tries next, if its state has this difference from the entry's."""
    return f"{name.partition('/')[0]}/{hashlib.sha256(as_bytes(name + difference)).hexdigest()}"


def group_name(function_id: str) -> str:
    """The name under which a function's entries are listed."""
    return hashlib.sha256(function_id.encode(errors="surrogatepass")).hexdigest()[:16]


def pack(
    name: str, record: Record, payload: Sequence[bytes | memoryview], secret: bytes | None
) -> bytes:
    """Make an entry of a payload that comes in pieces."""
    fields = record._asdict()
    if manifest := fields.pop("manifest"):
        fields["parts"] = {**record.parts, _MANIFEST: manifest}
    text = json.dumps(fields, separators=(",", ":")).encode()
    size = sum(map(len, payload))
    if len(text) > _MAX_RECORD or _total(len(text), size) > MAX_ENTRY:
        raise TooLarge("the entry would be larger than 1 GiB")
    pieces = [_HEADER.pack(_MAGIC, _VERSION, len(text), size), text, *payload]
    digest = _digest(name, pieces)
    signature = _sign(digest, secret)
    try:
        return b"".join([*pieces, signature, hashlib.sha256(digest + signature).digest()])
    except MemoryError:
        raise TooLarge(NO_MEMORY) from None


def unpack(name: str, data: bytes, secret: bytes | None) -> tuple[Record, memoryview]:
    """Verify an entry, and return its record and its payload. Nothing is parsed before that."""
    start = payload_start(data, len(data))
    contents = memoryview(data)[: -2 * _HASH_SIZE]
    signature, checksum = data[-2 * _HASH_SIZE : -_HASH_SIZE], data[-_HASH_SIZE:]
    digest = _digest(name, [contents])
    if checksum != hashlib.sha256(digest + signature).digest():
        raise Damaged("does not match its checksum")
    if secret and not hmac.compare_digest(signature, _sign(digest, secret)):
        raise Damaged("is not signed with this IRCACHE_SECRET")
    return parse_record(data[HEADER_SIZE:start]), contents[start:]


def payload_start(header: bytes, size: int) -> int:
    """Check the first bytes of an entry against its whole size, and say where its record ends."""
    if len(header) < HEADER_SIZE:
        raise Damaged("is cut short")
    magic, version, record_size, payload_size = _HEADER.unpack_from(header)
    if magic != _MAGIC or version != _VERSION:
        raise Damaged("has an unknown format")
    if record_size > _MAX_RECORD or size > MAX_ENTRY or size != _total(record_size, payload_size):
        raise Damaged("has the wrong length")
    return HEADER_SIZE + int(record_size)


def parse_record(text: bytes) -> Record:
    """Read a record, which may hold anything if the entry has not been verified."""
    try:
        record = Record(**json.loads(text))
    except (ValueError, TypeError, RecursionError):
        raise Damaged("has an unreadable record") from None
    if not (
        tuple(map(type, record)) == (str, str, float, float, dict, str)
        and all(0 <= time < math.inf for time in (record.created, record.seconds))
        and all(type(digest) is str for digest in record.parts.values())
    ):
        raise Damaged("has an unreadable record")
    return record._replace(manifest=record.parts.pop(_MANIFEST, ""))


def _total(record_size: int, payload_size: int) -> int:
    return HEADER_SIZE + record_size + payload_size + 2 * _HASH_SIZE


def _digest(name: str, pieces: Iterable[bytes | memoryview]) -> bytes:
    digest = hashlib.sha256(name.encode())
    for piece in pieces:
        digest.update(piece)
    return digest.digest()


def _sign(digest: bytes, secret: bytes | None) -> bytes:
    return hmac.digest(secret, digest, "sha256") if secret else bytes(_HASH_SIZE)
