"""The public function."""

import dataclasses
import functools
import os
from collections.abc import Callable, Iterable
from typing import Any, ParamSpec, TypedDict, TypeVar, Unpack, overload

from .._api import CachedFunction, Decorator, check_options, decorate
from .._observe import OnEvict

P = ParamSpec("P")
R = TypeVar("R")


class _Options(TypedDict, total=False):
    directory: str | os.PathLike[str] | None
    remote: str | None
    locations: bool
    host: bool
    depends_on: Callable[[], object] | None
    key: Callable[..., object] | None
    ignore: Iterable[str]
    name: str | None
    on_evict: OnEvict | None


@overload
def persistent_cache_ir(
    function: Callable[P, R], /, **options: Unpack[_Options]
) -> CachedFunction[P, R]: ...
@overload
def persistent_cache_ir(**options: Unpack[_Options]) -> Decorator: ...
def persistent_cache_ir(
    function: Any = None,
    /,
    *,
    directory: str | os.PathLike[str] | None = None,
    remote: str | None = None,
    locations: bool = True,
    host: bool = True,
    depends_on: Callable[[], object] | None = None,
    key: Callable[..., object] | None = None,
    ignore: Iterable[str] = (),
    name: str | None = None,
    on_evict: OnEvict | None = None,
) -> Any:
    """Keep a function's results on disk, and optionally on a server, for later processes.

    The key covers the arguments, the function's code, what that code names, and the installed
    packages that it reaches. The body gets a private copy of each `Module` or operation argument.
    It may return bytes, str, numbers, bools, `None` and `Module`s, in tuples, lists and dicts.

    Args:
        function: The function, when the decorator is used bare.
        directory: The store. By default it is `IRCACHE_DIR`, or else the user's cache folder.
        remote: The URL of a Valkey or Redis server. By default it is `IRCACHE_REMOTE`, if set.
        locations: Whether the locations in IR are in the key.
        host: Whether the CPU's features are in the key.
        depends_on: Called with no arguments at each call. Its result joins the key.
        key: Called with the call's arguments. Its result is keyed in place of them.
        ignore: The names of parameters and globals to leave out of the key.
        name: The cache's name in reports and metrics. By default it is `module.qualname`.
        on_evict: Called with an `EvictionEvent` for each entry that this process removes.

    Raises:
        TypeError: An option has the wrong type. A call raises it for a result of another type.
        ValueError: An option has a bad value. A call raises it for a bad environment variable.
        ImportError: A server is named, but `ircache[redis]` is not installed.

    Example:
        >>> @ircache.persistent_cache_ir
        ... def build(source, target):
        ...     return f"{source} for {target}".encode()
        >>> build("kernel", "cpu"), build("kernel", "cpu")
        (b'kernel for cpu', b'kernel for cpu')
        >>> build.cache_stats().storage.disk_hits
        1
    """
    # A program that has no persistent cache does not pay for these imports.
    from .cache import PersistentCache
    from .storage import check_directory, check_remote

    for option, flag in (("locations", locations), ("host", host)):
        if flag not in (True, False):
            raise TypeError(f"{option} must be True or False, not {flag!r}")
    path = os.fspath(directory) if isinstance(directory, os.PathLike) else directory
    if not isinstance(path, str | None):
        raise TypeError(f"directory must be a path or None, not {type(directory).__name__}")
    if path is not None and (not path.strip() or "\0" in path):
        raise ValueError(f"directory must be a path or None, not {path!r}")
    if not isinstance(remote, str | None):
        raise TypeError(f"remote must be a URL or None, not {type(remote).__name__}")
    # Here `ignore` also takes globals, so it can go with `key`.
    options = check_options(key=key, depends_on=depends_on, name=name, on_evict=on_evict)
    options = dataclasses.replace(options, ignore=check_options(ignore=ignore).ignore)
    cache = functools.partial(
        PersistentCache,
        directory=path and check_directory(path),
        remote=remote and check_remote(remote, "remote="),
        locations=bool(locations),
        host=bool(host),
    )
    return decorate(cache, options, function)
