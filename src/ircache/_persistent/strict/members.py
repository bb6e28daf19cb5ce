"""Which members of the classes that a trace has met need reads of their own.

A class cannot count whole, since a method that never runs may hold anything.
"""

import contextlib
from collections.abc import Callable, Collection, Iterator
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

from ..key.definitions import members
from ..key.origins import OURS
from ..key.parts import Opaque
from ..key.values import LRU_CACHE
from ..reads.manifest import Read
from .observer import StrictObserver
from .purity import is_pure
from .spelling import functions_in
from .values import full_name

_IS_IMMUTABLE = 1 << 8


class _Member(NamedTuple):
    value: object
    is_librarys: bool
    functions: list[FunctionType]


class MemberLog:
    """Holds the members of classes until they are found to be used."""

    def __init__(self, observer: StrictObserver) -> None:
        self._observer, self._origins = observer, observer.origins
        self._unused: dict[Read, _Member] = {}
        self._observed: set[int] = set()

    def add(self, cls: type) -> Read | None:
        """Return the class's own read, if it has a name and a program could change it."""
        if read := self._read_of(cls):
            is_librarys = self._origins.of_definition(cls).is_library
            for name, value in members(cls).items():
                functions = functions_in(value)
                if functions or not is_librarys:
                    self._unused[_member_read(read, name)] = _Member(value, is_librarys, functions)
        return read

    def _read_of(self, cls: type) -> Read | None:
        address = not cls.__flags__ & _IS_IMMUTABLE and self._observer.encoder.address(cls)
        is_foreign = not self._origins.of_definition(cls).is_library and is_pure(full_name(cls))
        if not address or is_foreign or cls.__module__.startswith(OURS):
            return None
        module, _, name = address.partition(":")
        return "class", module, tuple(name.split("."))

    def observe(self, cls: type) -> Iterator[ModuleType]:
        """Take the digests of a user's class now, since a method that runs may change its closure.

        It yields the modules that the class holds.
        """
        is_librarys = self._origins.of_definition(cls).is_library
        if is_librarys or id(cls) in self._observed or not (read := self._read_of(cls)):
            return
        self._observed.add(id(cls))
        for each in (read, *(_member_read(read, name) for name in members(cls))):
            with contextlib.suppress(Opaque):
                self._observer.observe(each)
            for obj in self._observer.reached.get(each, ()):
                if issubclass(type(obj), type):
                    yield from self.observe(obj)
                elif issubclass(type(obj), ModuleType):
                    yield obj
                elif type(obj) is LRU_CACHE:
                    self._observer.memo_items(obj)

    def take_used(
        self, words: Collection[str], has_run: Callable[[FunctionType], bool]
    ) -> list[Read]:
        """Return the reads of the members that have run, or that code with these words may read."""
        used = []
        for read, member in self._unused.items():
            ran, name = list(map(has_run, member.functions)), read[2][-1]
            is_named = name in words or name.startswith("__") or _is_filled_memo(member)
            if (ran and ran[-1]) or (is_named and (any(ran) or _can_be_read_unseen(member))):
                used.append(read)
        for read in used:
            del self._unused[read]
        return used


def _is_filled_memo(member: _Member) -> bool:
    """No code runs when such a member is used, and the user's code may compute its name."""
    memo: Any = member.value
    if type(memo) is staticmethod or type(memo) is classmethod:
        memo = memo.__func__
    return type(memo) is LRU_CACHE and not member.is_librarys and bool(memo.cache_info().currsize)


def _can_be_read_unseen(member: _Member) -> bool:
    """A library's data is in its class's own read, and a closure may hold a cache of kernels."""
    is_closure = member.functions and member.functions[0].__closure__
    return type(member.value) is LRU_CACHE or not (member.is_librarys or is_closure)


def _member_read(owner: Read, name: str) -> Read:
    return "global", owner[1], (*owner[2], name)
