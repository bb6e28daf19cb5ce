"""The lock and small containers, which know nothing else of ircache."""

from .environment import IS_FREE_THREADED, env_flag
from .frames import Origin, caller, file_and_line, origin
from .lock import guard
from .objects import (
    CONTAINERS,
    attributes_of,
    cells,
    contents,
    defines,
    has_native_state,
    hides_dict,
    items_of,
    last_item,
    length_of,
    pairs,
    slots_of,
    state_of,
)
from .signatures import signature
from .table import Counters, Entry, Table
from .threads import Thread, advance, all_threads, epoch, local

__all__ = [
    "CONTAINERS",
    "IS_FREE_THREADED",
    "Counters",
    "Entry",
    "Origin",
    "Table",
    "Thread",
    "advance",
    "all_threads",
    "attributes_of",
    "caller",
    "cells",
    "contents",
    "defines",
    "env_flag",
    "epoch",
    "file_and_line",
    "guard",
    "has_native_state",
    "hides_dict",
    "items_of",
    "last_item",
    "length_of",
    "local",
    "origin",
    "pairs",
    "signature",
    "slots_of",
    "state_of",
]
