"""Bounded type names and symbols for Numba.

Numba builds a type's name from the names of its parts, and copies it into symbols, pickles and
cache files. `install()` bounds the name where it is set, so that nesting cannot multiply it, and
bounds a symbol's argument list, where many names add up.
"""

import functools
import os
import pkgutil
from collections.abc import Callable, Iterable
from typing import Any

from .._core.names import short_name
from ._extras import require

__all__ = ["install"]

# Destructors' symbols hold a type's name unescaped, at up to four bytes a character.
_TYPE_NAME_LIMIT = 240
# Half of a 1 kB symbol. The rest is for the function's own name, its tags and wrappers' prefixes.
_ARGUMENTS_LIMIT = 512
# Cache files hold shortened names. If the limits or the spelling change, so must this.
_SALT = "ircache1"
_FILE_NAMES = ("_index_path", "_data_name_pattern")

# What `install()` relies on: each of these functions in `numba.core` must use the name beside it.
_LAYOUT = (
    ("types.abstract:Type.__init__", "name"),
    ("types.abstract:_TypeMetaclass._intern", "_typecache"),
    ("itanium_mangler:mangle", "mangle_args"),
    ("environment:lookup_environment", "_memo"),
    ("caching:IndexDataCacheFile._load_index", "_index_path"),
    ("caching:IndexDataCacheFile._save_index", "_index_path"),
    ("caching:IndexDataCacheFile._data_name", "_data_name_pattern"),
    ("compiler_lock:require_global_compiler_lock", "global_compiler_lock"),
)


def install() -> None:
    """Shorten Numba's long type names and symbols for the rest of this process.

    Call it before making types or compiling. A second call does nothing.

    Raises:
        RuntimeError: Numba's internals are not the expected ones, or it has already made a name
            that would be shortened. Nothing is patched.
        ModuleNotFoundError: Numba is not installed.

    Example:
        >>> from ircache.integrations import numba
        >>> numba.install()
        >>> from numba import types
        >>> len(types.Tuple([types.float64, types.int64] * 100).name) <= 240
        True
    """
    require("numba", package="numba", extra="numba")
    _check_layout()

    from numba.core import caching, compiler_lock, itanium_mangler, types

    # A compilation in another thread must not see two spellings of one name.
    with compiler_lock.global_compiler_lock:
        if isinstance(vars(types.Type).get("name"), _ShortTypeName):
            return
        if "name" in vars(types.Type):
            raise _layout_error("Type.name to be a plain attribute")
        _check_no_long_names()
        for owner, attribute, patch in (
            (types.Type, "name", _ShortTypeName()),
            (itanium_mangler, "mangle_args", _shorten_arguments(itanium_mangler.mangle_args)),
            *((caching.IndexDataCacheFile, name, _SaltedFileName(name)) for name in _FILE_NAMES),
        ):
            setattr(owner, attribute, patch)


class _ShortTypeName:
    """Shortens `Type.name` on assignment, which some types do outside `Type.__init__`.

    With no `__get__`, reads go straight to the instance. Numba hashes types by name all the time.
    """

    def __set__(self, numba_type: object, name: object) -> None:
        if isinstance(name, str):
            name = short_name(name, _TYPE_NAME_LIMIT)
        vars(numba_type)["name"] = name


class _SaltedFileName:
    """Puts the salt before the extension of a cache file's name.

    A salted key in a shared index would not do: every lookup unpickles the whole index, long
    names included. Salting on each read also covers functions decorated before `install()`.
    """

    def __init__(self, attribute: str) -> None:
        self._attribute = attribute

    def __set__(self, cache_file: object, name: str) -> None:
        vars(cache_file)[self._attribute] = name

    def __get__(self, cache_file: object, owner: type | None = None) -> Any:
        if cache_file is None:
            return self
        stem, extension = os.path.splitext(vars(cache_file)[self._attribute])
        return f"{stem}.{_SALT}{extension}"


def _shorten_arguments(mangle_args: Callable[[Iterable[object]], str]) -> Callable[..., str]:
    @functools.wraps(mangle_args)
    def mangle_short_args(argtys: Iterable[object]) -> str:
        mangled = mangle_args(argtys)
        if len(mangled) <= _ARGUMENTS_LIMIT:
            return mangled
        # To a demangler, a length and an identifier are one argument of a class type.
        name = short_name(mangled)
        return f"{len(name)}{name}"

    return mangle_short_args


def _check_layout() -> None:
    for function, name in _LAYOUT:
        try:
            names = pkgutil.resolve_name(f"numba.core.{function}").__code__.co_names
        except (ImportError, AttributeError):
            names = ()
        if name not in names:
            raise _layout_error(f"numba.core.{function} to use {name}")


def _layout_error(expected: str) -> RuntimeError:
    import numba

    return RuntimeError(
        f"ircache knows the layout of Numba 0.68, and this Numba {numba.__version__} differs: "
        f"expected {expected}. Nothing was patched."
    )


def _check_no_long_names() -> None:
    """Refuse to go on if Numba holds a name that it would spell differently from now on.

    An older type would be unequal to the same type made later, and a recursive call, which
    mangles its target's name anew, would not find an older symbol.
    """
    from numba.core.environment import Environment
    from numba.core.types import abstract

    live_types = [reference() for reference in list(vars(abstract)["_typecache"])]
    type_names = [getattr(live_type, "name", None) for live_type in live_types]
    for kind, names, limit in (
        ("type name", type_names, _TYPE_NAME_LIMIT),
        ("symbol", list(Environment._memo), _ARGUMENTS_LIMIT),
    ):
        for name in names:
            if isinstance(name, str) and len(name) > limit:
                raise RuntimeError(
                    f"ircache.integrations.numba.install() came too late: Numba already has a "
                    f"{kind} of {len(name):,} characters, {name[:80]}... Call it before making "
                    f"types or compiling. Nothing was patched."
                )
