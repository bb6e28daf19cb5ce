"""One cached call: look up, run, admit and check."""

from .admission import check_key, walk
from .base import Args, BaseCache, Kwargs, Options
from .cache import Cache, Site
from .callable import CallableBase, adopt, attach
from .check import CacheMismatch, is_checking, is_disabled, mismatch

__all__ = [
    "Args",
    "BaseCache",
    "Cache",
    "CacheMismatch",
    "CallableBase",
    "Kwargs",
    "Options",
    "Site",
    "adopt",
    "attach",
    "check_key",
    "is_checking",
    "is_disabled",
    "mismatch",
    "walk",
]
