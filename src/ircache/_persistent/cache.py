"""One call of a persistent cache: make the key, look up, run the body, store."""

import contextlib
import functools
import threading
import time
import warnings
import weakref
from collections.abc import Callable, Iterator
from time import perf_counter
from typing import Any, NamedTuple

from .._base import caller
from .._call import Args, BaseCache, Kwargs, Options, is_checking, is_disabled, mismatch
from .._observe import (
    Bypass,
    BypassReason,
    CallEvent,
    EntryInfo,
    EvictionCause,
    EvictionEvent,
    Explanation,
    listeners,
    publish_call,
    publish_eviction,
)
from .differences import key_difference, result_difference
from .handles import context_for, with_private_copies
