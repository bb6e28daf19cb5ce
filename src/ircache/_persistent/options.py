"""The options of a persistent cache."""

import dataclasses
import os
from collections.abc import Iterable
from typing import Any

from .._core.options import Keywords, Options, check_flag
from .._core.variables import clean, parse_folder
from .storage.settings import Settings, parse_remote, read_settings


class PersistentKeywords(Keywords, total=False):
    directory: str | os.PathLike[str] | None
    remote: str | None
    locations: bool
    host: bool


@dataclasses.dataclass(kw_only=True)
class PersistentOptions(Options):
    directory: str | os.PathLike[str] | None = None
    remote: str | None = dataclasses.field(default=None, repr=False)
    locations: bool = True
    host: bool = True
    ignored_paths: tuple[str, ...] = dataclasses.field(default=(), init=False)

    def __post_init__(self) -> None:
        # Here `ignore` also takes paths, beside the names of parameters, globals and variables.
        if isinstance(self.ignore, Iterable) and not isinstance(self.ignore, str):
            given: list[Any] = list(self.ignore)
            paths = (each for each in given if isinstance(each, os.PathLike))
            self.ignored_paths = tuple(os.path.abspath(os.path.expanduser(path)) for path in paths)
            self.ignore = [each for each in given if not isinstance(each, os.PathLike)]
        super().__post_init__()
        self.locations = check_flag("locations", self.locations)
        self.host = check_flag("host", self.host)
        path = self.directory
        path = os.fspath(path) if isinstance(path, os.PathLike) else path
        if not isinstance(path, str | None):
            raise TypeError(f"directory must be a path or None, not {type(path).__name__}")
        if not isinstance(self.remote, str | None):
            raise TypeError(f"remote must be a URL or None, not {type(self.remote).__name__}")
        self.directory = None if path is None else parse_folder(path, "directory")
        self.remote = clean(self.remote or "") or None
        if self.remote:
            parse_remote(self.remote, "remote=")  # A bad one is an error before the first call.

    def settings(self) -> Settings:
        """Complete the options from the environment as it is now."""
        return read_settings(os.fspath(self.directory or ""), self.remote)
