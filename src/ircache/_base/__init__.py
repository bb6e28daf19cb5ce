"""The lock and small containers, which know nothing else of ircache."""

from .frames import caller
from .lock import Guard, guard
from .objects import CONTAINERS, contents, defines, has_native_state, pairs, slots_of, state_of
from .table import Counters, Entry, Table, env_flag, speedups
from .threads import Thread, advance, current_contexts, epoch, local, pop, push

__all__ = [
    "CONTAINERS",
    "Counters",
    "Entry",
    "Guard",
    "Table",
    "Thread",
    "advance",
    "caller",
    "contents",
    "current_contexts",
    "defines",
    "env_flag",
    "epoch",
    "guard",
    "has_native_state",
    "local",
    "pairs",
    "pop",
    "push",
    "slots_of",
    "speedups",
    "state_of",
]
