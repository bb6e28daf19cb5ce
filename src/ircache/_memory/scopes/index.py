"""Finding the entries that hold a Value or an operation, without touching their IR."""

import contextlib
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, TypeAlias

from ..._core.traversal import OverBudget, walk
from ..._ir.binding import is_value_list
from ..._ir.uses import handle_address, uncast
from ..keys.key import Weak
from ..keys.rules import BY_IDENTITY, Kind, Rule, rule_for
from ..table import Entry, Table

# An entry that is listed under this may hold any IR.
_ANY = 0
_DEPTH = 4
# A longer list inside an object is taken to be a builder's log of what it has emitted.
LONGEST = 64

# An entry is listed by its tokens and serial number, since holding it would keep its IR alive.
_Listing: TypeAlias = defaultdict[int, set[tuple[tuple[Any, ...], int]]]


class AddressIndex:
    """It is made when an edit first needs it, so a miss pays nothing for it."""

    def __init__(self, table: Table) -> None:
        self.table = table
        self._held: _Listing = defaultdict(set)
        # This lists the IR inside arguments that are keyed by identity, such as a DSL's signals.
        self._wrapped: _Listing = defaultdict(set)
        self._indexed = self._size = 0
        # For each module that was searched, how many entries had been added by then.
        self.searched: dict[int, int] = {}

    def entries_holding(self, addresses: set[int]) -> list[Entry]:
        """They include the entries with parts that cannot be looked into."""
        self._update()
        return self._entries(self._held, addresses | {_ANY})

    def entries_wrapping(self, addresses: set[int]) -> list[Entry]:
        self._update()
        return self._entries(self._wrapped, addresses)

    def may_list(self, addresses: set[int]) -> bool:
        """A quick test before either of those, since most edits end no entry."""
        self._update()
        held, wrapped = self._held.keys(), self._wrapped.keys()
        return _ANY in held or not (held.isdisjoint(addresses) and wrapped.isdisjoint(addresses))

    def has_wrappers(self) -> bool:
        self._update()
        return bool(self._wrapped)

    def _entries(self, listing: _Listing, addresses: set[int]) -> list[Entry]:
        found = {name for address in addresses & listing.keys() for name in listing[address]}
        candidates = self.table.candidates
        return [e for tokens, serial in found for e in candidates(tokens) if e.serial == serial]

    def _update(self) -> None:
        additions = self.table.additions
        if self._indexed == additions:
            return
        if self._size > 2 * len(self.table):  # Most of what it lists has been evicted.
            self._held.clear()
            self._wrapped.clear()
            self._indexed = self._size = 0
        for entry in self.table.added_since(self._indexed):
            self._size += 1
            self._add(entry)
        self._indexed = additions

    def _add(self, entry: Entry) -> None:
        name, objects = (entry.tokens, entry.serial), [_strong(obj) for obj in entry.objects]
        wrappers = [obj for obj in objects if rule_for(type(obj)).kind in BY_IDENTITY]
        in_result = list(_addresses_in_result(_strong(entry.result), set(map(id, wrappers))))
        for address in (*in_result, *addresses_in_key(entry)):
            self._held[address].add(name)
        for address in _addresses_in_wrappers(wrappers):
            self._wrapped[address].add(name)
            if not in_result:  # Such a result was most likely read from that IR.
                self._held[address].add(name)


def addresses_in_key(entry: Entry) -> set[int]:
    handles = (obj for obj in entry.objects if rule_for(type(obj)).is_ir)
    return set(filter(None, map(handle_address, handles)))


def _addresses_in_wrappers(wrappers: list[object]) -> Iterator[int]:
    for wrapper in wrappers:
        with contextlib.suppress(OverBudget):
            for obj, rule, _ in walk(wrapper, rule_for, longest=LONGEST):
                if rule.is_ir and (address := handle_address(obj)):
                    yield address


def _addresses_in_result(result: Any, arguments: set[int]) -> Iterator[int]:
    try:
        if rule_for(type(result)).is_ir and is_value_list(result):
            result = uncast(result)
        for obj, rule, depth in _parts(result, arguments):
            if rule.is_ir:
                # A block or a Module inside an object only says where that object's Values are.
                if address := handle_address(obj):
                    yield address
                elif depth == 0 or is_value_list(obj):
                    yield _ANY
            elif id(obj) not in arguments and _may_hide_ir(obj, rule, depth):
                yield _ANY
    except (OverBudget, RuntimeError):
        yield _ANY


def _parts(result: object, arguments: set[int]) -> Iterator[tuple[Any, Rule, int]]:
    """The result's own lists count at any length, but not those of the objects that it holds."""
    for obj, rule, depth in walk(result, rule_for, 1, skipped=arguments):
        if depth == 1 and rule.is_searched and not rule.is_container:
            for part, of, further in walk(
                obj, rule_for, _DEPTH - 1, skipped=arguments, longest=LONGEST
            ):
                yield part, of, 1 + further
        else:
            yield obj, rule, depth


def _may_hide_ir(obj: object, rule: Rule, depth: int) -> bool:
    if rule.hides_parts:  # A native value such as a NumPy dtype holds none, but an array may.
        return rule.kind is not Kind.OWN_EQUALITY or callable(obj) or type(obj).__hash__ is None
    return rule.is_searched and not rule.is_container and depth == _DEPTH


def _strong(obj: Any) -> Any:
    return obj() if type(obj) is Weak else obj
