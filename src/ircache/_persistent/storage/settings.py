"""The settings of the store, from a decorator's options and the environment."""

import functools
import os
from dataclasses import dataclass, field
from typing import Literal, TypeAlias, get_args

from ..._core.variables import (
    as_switch,
    env_flag,
    parse_choice,
    parse_folder,
    parse_size,
    parse_timeout,
    variable,
)
from .remotes import check_remote

OnMiss: TypeAlias = Literal["compile", "explain", "error"]

DEFAULT_MAX_SIZE = 5 * 10**9
DEFAULT_MAX_WAIT = 600.0


@dataclass(frozen=True)
class Settings:
    """Where entries are kept, and how. The URLs and the secret stay out of its `repr`."""

    directory: str
    max_size: int
    max_wait: float  # In seconds.
    read_only: bool
    on_miss: OnMiss
    remotes: tuple[str, ...] = field(repr=False)
    secret: bytes | None = field(repr=False)


def read_settings(directory: str | None = None, remote: str | None = None) -> Settings:
    """Complete the options, which have been checked, from the environment as it is now.

    Raises:
        ValueError: A variable has a bad value.
        ImportError: A remote store is named, but its client is not installed.
    """
    return Settings(
        directory or variable("IRCACHE_DIR", _directory, None) or _default_directory(),
        variable("IRCACHE_MAX_SIZE", _max_size, DEFAULT_MAX_SIZE),
        variable("IRCACHE_MAX_WAIT", parse_timeout, DEFAULT_MAX_WAIT),
        env_flag("IRCACHE_READ_ONLY"),
        variable("IRCACHE_ON_MISS", functools.partial(parse_choice, get_args(OnMiss)), "compile"),
        parse_remote(remote, "remote=") if remote else variable("IRCACHE_REMOTE", parse_remote, ()),
        variable("IRCACHE_SECRET", lambda text, _: os.fsencode(text), None),
    )


def parse_remote(text: str, setting: str) -> tuple[str, ...]:
    """The checked URLs. A word such as `off` gives none."""
    return () if as_switch(text) is False else check_remote(text, setting)


# A relative path is resolved once, against the working folder at its first use.
_directory = functools.lru_cache(maxsize=16)(parse_folder)


def _default_directory() -> str:
    import platformdirs

    try:
        return platformdirs.user_cache_dir("ircache", appauthor=False)
    except RuntimeError:  # The user has no home, as in some containers.
        return "~/.cache/ircache"


def _max_size(text: str, setting: str) -> int:
    if size := parse_size(text, setting):
        return size
    raise ValueError(f"{setting} must be a size above zero, such as 500MB or 8 GiB, not {text!r}")
