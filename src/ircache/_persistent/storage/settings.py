"""The settings of the store, from a decorator's options and the environment."""

import functools
import os
import re
from dataclasses import dataclass, field

from .remotes import check_remote

DEFAULT_MAX_SIZE = 5 * 10**9

_SIZE = re.compile(r"(\d+\.?\d*|\.\d+)\s*(?:([kmgt])(i?))?(?:b|bytes?)?", re.ASCII)
_FLAGS = dict.fromkeys(("1", "true", "yes", "on"), True)
_FLAGS |= dict.fromkeys(("", "0", "false", "no", "off"), False)


@dataclass(frozen=True)
class Settings:
    """Where entries are kept, and how. The URL and the secret stay out of its `repr`."""

    directory: str
    max_size: int
    read_only: bool
    remote: str | None = field(repr=False)
    secret: bytes | None = field(repr=False)


def read_settings(directory: str | None = None, remote: str | None = None) -> Settings:
    """Complete the options, which have been checked, from the environment as it is now.

    Raises:
        ValueError: A variable has a bad value.
        ImportError: A remote store is named, but its client is not installed.
    """
    return Settings(
        directory or _directory(_variable("IRCACHE_DIR")) or _default_directory(),
        _max_size(_variable("IRCACHE_MAX_SIZE")),
        _read_only(_variable("IRCACHE_READ_ONLY")),
        remote or check_remote(_variable("IRCACHE_REMOTE"), "IRCACHE_REMOTE"),
        os.fsencode(_variable("IRCACHE_SECRET")) or None,
    )


def check_directory(path: str) -> str:
    """Return the path as an absolute one, so that a later `chdir` does not move the store.

    A `~` that names no home stays, and such a folder cannot be made.
    """
    path = os.path.expanduser(path.strip())
    return path if path.startswith("~") else os.path.abspath(path)


def parse_size(text: str) -> int | None:
    """The bytes in a size such as `500MB` or `8 GiB`, or None if the text is no size."""
    if len(text) > 100 or not (match := _SIZE.fullmatch(text.strip().lower())):
        return None
    number, prefix, binary = match.groups()
    power = "kmgt".index(prefix) + 1 if prefix else 0
    return round(float(number) * int((1024 if binary else 1000) ** power))


def _variable(name: str) -> str:
    return os.environ.get(name, "").strip()


@functools.lru_cache(maxsize=16)
def _directory(text: str) -> str | None:
    """A relative path is resolved once, against the working folder at its first use."""
    return check_directory(text) if text else None


def _default_directory() -> str:
    import platformdirs

    try:
        return platformdirs.user_cache_dir("ircache", appauthor=False)
    except RuntimeError:  # The user has no home, as in some containers.
        return "~/.cache/ircache"


def _max_size(text: str) -> int:
    if size := parse_size(text) if text else DEFAULT_MAX_SIZE:
        return size
    raise ValueError(
        f"IRCACHE_MAX_SIZE must be a size above zero, such as 500MB or 8 GiB, not {text!r}"
    )


def _read_only(text: str) -> bool:
    if text.lower() not in _FLAGS:
        raise ValueError(
            f"IRCACHE_READ_ONLY must be 1, true, yes or on, or 0, false, no or off, not {text!r}"
        )
    return _FLAGS[text.lower()]
