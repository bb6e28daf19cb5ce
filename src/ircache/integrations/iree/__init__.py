"""Keeps what IREE compiles in the persistent store, with no edit to IREE or to its callers."""

import functools
import importlib
import sys
import threading
import warnings
from types import ModuleType

from ..._core.imports import after_import
from .._extras import require

__all__ = ["install"]

# Which flags read or write files depends on the release, so only these are trusted.
_RELEASES = [f"3.{minor}" for minor in range(15)]
# This has the module of ircache's that patches each of IREE's.
_PATCHES = {"iree.compiler.tools.core": "._tool", "iree.compiler.api.ctypes_dl": "._api"}
_once = threading.Lock()


def install() -> None:
    """Store the results of `compile_str`, `compile_file` and `Invocation.execute`.

    Call it before or after importing IREE, which it does not import. A later call does nothing.
    A release of IREE that is not known gets one warning, and compiles as usual.

    Raises:
        ModuleNotFoundError: IREE is not installed.

    Example:
        >>> from ircache.integrations import iree
        >>> iree.install()
    """
    require("iree", package="iree-base-compiler", extra="iree")
    if _once.acquire(blocking=False):
        after_import(_PATCHES.__contains__, _patch)
        for name in _PATCHES.keys() & sys.modules.keys():
            _patch(importlib.import_module(name), is_late=True)


def _patch(module: ModuleType, is_late: bool = False) -> None:
    if _is_known_release():
        importlib.import_module(_PATCHES[module.__name__], __name__).patch(module, is_late)


@functools.cache
def _is_known_release() -> bool:
    try:
        version = importlib.import_module("iree.compiler.version").VERSION
    except ImportError:
        version = "a development build"
    if ".".join(version.split(".")[:2]) in _RELEASES:
        return True
    warnings.warn(
        f"ircache knows IREE {_RELEASES[0]} to {_RELEASES[-1]}, and this is {version}. "
        f"It compiles as usual, and nothing is stored.",
        RuntimeWarning,
        stacklevel=1,
    )
    return False
