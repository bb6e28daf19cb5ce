"""The decorator."""

from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar, Unpack, overload

from .._core.arguments import Args, Kwargs, Parameters
from .._core.function import CachedFunction, Decorator, decorate
from .._core.options import takes_options
from .cache import PersistentCache, Step
from .options import PersistentKeywords, PersistentOptions

P = ParamSpec("P")
R = TypeVar("R")


class FunctionCache(PersistentCache):
    """The cache behind `persistent_cache_ir`."""

    def __init__(self, function: Callable[..., Any], options: PersistentOptions) -> None:
        self._parameters = Parameters(function, options.ignore)
        super().__init__(function, options)

    def step(self, args: Args, kwargs: Kwargs) -> Step[Any]:
        from .calls import Call

        return Call(self, self._parameters, args, kwargs).step()


@overload
def persistent_cache_ir(
    function: Callable[P, R], /, **options: Unpack[PersistentKeywords]
) -> CachedFunction[P, R]: ...
@overload
def persistent_cache_ir(**options: Unpack[PersistentKeywords]) -> Decorator: ...
@takes_options(PersistentOptions, PersistentKeywords)
def persistent_cache_ir(function: Any = None, /, **options: Unpack[PersistentKeywords]) -> Any:
    """Keep a function's results on disk, and optionally on a server, for later processes.

    An entry is served only if the arguments, and all that the body read when it ran, are the same:
    code, globals, settings, variables, files, programs and packages. The body gets a private copy
    of each `Module` in its arguments. It may return plain data, records, arrays and `Module`s.

    Args:
        function: The function, when the decorator is used bare.
        directory: The store. By default it is `IRCACHE_DIR`, or else the user's cache folder.
        remote: The URLs of remote stores, or "off". By default it is `IRCACHE_REMOTE`.
        locations: Whether the locations in IR are in the key.
        host: Whether the CPU's features are in the key.
        ignore: What is not to count: the names of parameters and globals, "$NAME" for an
            environment variable, and a `Path` for a file or folder.
        on_evict: Called with an `EvictionEvent` for each entry that this process removes.
        key, depends_on, name: As for `lru_cache_ir`.

    Raises:
        TypeError: An option has the wrong type. A call raises it if the body changes a Module, and
            neither returns anything nor writes a file.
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
    return decorate(FunctionCache, PersistentOptions(**options), function)
