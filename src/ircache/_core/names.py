"""Symbol names of bounded length, and the bytes that stand for a text in a digest."""

import base64
import hashlib
import re

from . import public

_DIGEST_BYTES = 20
_DIGEST_CHARS = 32
_MIN_LIMIT = _DIGEST_CHARS + 2


def identifier(text: str) -> str:
    """Spell `text` with what every assembler, linker and debugger takes in a name."""
    name = re.sub(r"[^A-Za-z0-9_]+", "_", text)
    return name if re.match(r"[A-Za-z_]", name) else f"_{name}"


@public
def short_name(text: str, limit: int = 128) -> str:
    """Return `text` if it has at most `limit` characters, else a name that does.

    That name is a readable prefix and 160 bits of the text's SHA-256. It is a C identifier,
    and the same in every process and release.

    Args:
        text: Any text, such as a mangled name.
        limit: The most characters that the name may have.

    Raises:
        TypeError: `text` is no str, or `limit` is no int.
        ValueError: `limit` is under 34, which leaves no room for the digest.

    Example:
        >>> ircache.short_name("add"), len(ircache.short_name("tuple<i32>" * 100))
        ('add', 128)
    """
    if not isinstance(text, str):
        raise TypeError(f"text must be a str, not {type(text).__name__}")
    if not isinstance(limit, int):
        raise TypeError(f"limit must be an int, not {type(limit).__name__}")
    if limit < _MIN_LIMIT:
        raise ValueError(f"limit must be at least {_MIN_LIMIT}, to fit the digest, not {limit}")
    if len(text) <= limit:
        return text
    digest = hashlib.sha256(as_bytes(text)).digest()[:_DIGEST_BYTES]
    room = limit - _DIGEST_CHARS - 1
    return f"{identifier(text[:room])[:room]}_{base64.b32encode(digest).decode().lower()}"


def as_bytes(text: str | bytes) -> bytes:
    return text.encode("utf-8", "surrogatepass") if isinstance(text, str) else text
