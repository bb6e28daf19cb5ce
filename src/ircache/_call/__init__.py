"""One cached call: look up, run, admit and check."""

from .accelerator import IS_ACCELERATED, CallableBase, adopt, attach
from .admission import Admission
from .base import Args, BaseCache, Kwargs, Options
from .cache import Cache, Call, CallScope
from .check import CacheMismatch, check_all_threads, checking, is_checking, is_disabled, mismatch
from .comparison import compare_results
from .snapshot import Snapshot

__all__ = [
    "IS_ACCELERATED",
    "Admission",
    "Args",
    "BaseCache",
    "Cache",
    "CacheMismatch",
    "Call",
    "CallScope",
    "CallableBase",
    "Kwargs",
    "Options",
    "Snapshot",
    "adopt",
    "attach",
    "check_all_threads",
    "checking",
    "compare_results",
    "is_checking",
    "is_disabled",
    "mismatch",
]
