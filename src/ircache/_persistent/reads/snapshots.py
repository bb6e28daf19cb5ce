"""Telling quickly whether objects still hold what they did, so that their digests can be kept."""

import gc
import itertools
import operator
import weakref
from collections import OrderedDict, defaultdict, deque
from collections.abc import Sequence
from typing import Any

_SIZED = set(map(id, (dict, list, set, defaultdict, OrderedDict, deque)))
_UNBOUND = object()


class Snapshot:
    """What some names are bound to, and what some objects hold as the collector sees it."""

    def __init__(self, holders: Sequence[Any] = ()) -> None:
        self._holders: list[Any] = []
        self._held: list[Any] = []
        # The collector is not shown a dict's keys if they are all text, so these are iterated too.
        self._sized: list[Any] = []
        self._sizes: list[int] = []
        self._keys: list[Any] = []
        self._namespaces: list[dict[str, Any]] = []
        self._names: list[str] = []
        self._values: list[Any] = []
        self.add(holders)

    def add(self, holders: Sequence[Any]) -> None:
        self._holders += holders
        self._held += gc.get_referents(*holders)
        for holder in holders:
            if id(type(holder)) in _SIZED and holder:
                self._sized.append(holder)
                self._sizes.append(len(holder))
                self._keys += holder

    def add_name(self, namespace: dict[str, Any], name: str) -> None:
        self._namespaces.append(namespace)
        self._names.append(name)
        self._values.append(namespace.get(name, _UNBOUND))

    def is_current(self) -> bool:
        values = map(dict.get, self._namespaces, self._names, itertools.repeat(_UNBOUND))
        held = gc.get_referents(*self._holders)
        return (
            len(held) == len(self._held)
            and list(map(len, self._sized)) == self._sizes
            and all(map(operator.is_, held, self._held))
            and all(map(operator.is_, values, self._values))
            and all(map(operator.is_, itertools.chain.from_iterable(self._sized), self._keys))
        )


def dict_of(cls: type) -> dict[str, Any]:
    """The dict that `vars` shows a view of."""
    members: dict[str, Any] = gc.get_referents(vars(cls))[0]
    return members


class _Table(dict[object, Any]):
    """It holds itself, so that only the collector frees it."""

    def __init__(self) -> None:
        self._cycle = self


_table = weakref.ref(_Table())


def kept() -> dict[object, Any]:
    """The digests that one call keeps for the next, each with its snapshot.

    A full collection frees them unless they are in use, and with them what a library has dropped.
    """
    global _table
    if (table := _table()) is None:
        _table = weakref.ref(table := _Table())
    return table
