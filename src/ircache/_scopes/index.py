"""Finding the entries that hold a Value or an operation, without touching their IR."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from .._base import Entry, Table, state_of
from .._keys import BY_IDENTITY, MAX_PARTS, OBJECT_DEPTH, OverBudget, Weak, rule_for, walk
from .._mlir import handle_address

# An entry that is listed under this may hold any IR.
_ANY = 0


class AddressIndex:
    """It is made when an edit first needs it, so a miss pays nothing for it."""

    def __init__(self, table: Table) -> None:
        self.table = table
        self._tokens: defaultdict[int, set[tuple[Any, ...]]] = defaultdict(set)
        self._indexed = self._size = 0
        # For each module that was searched, how many entries had been added by then.
        self.searched: dict[int, int] = {}

    def entries_holding(self, addresses: set[int], *, or_unknown: bool) -> list[Entry]:
        """`or_unknown` adds the entries with parts that cannot be looked into."""
        if self._indexed != self.table.additions:
            self._update()
        wanted = addresses & self._tokens.keys()
        if or_unknown and _ANY in self._tokens:
            wanted.add(_ANY)
        found = {tokens for address in wanted for tokens in self._tokens[address]}
        return [entry for tokens in found for entry in self.table.candidates(tokens)]

    def _update(self) -> None:
        additions = self.table.additions
        if self._size > 2 * len(self.table):  # Most of what it lists has been evicted.
            self._tokens.clear()
            self._indexed = self._size = 0
        for entry in self.table.added_since(self._indexed):
            self._size += 1
            for address in _addresses_in(entry):
                self._tokens[address].add(entry.tokens)
        self._indexed = additions


def _addresses_in(entry: Entry) -> Iterator[int]:
    objects = [_strong(obj) for obj in entry.objects]
    by_identity = [obj for obj in objects if rule_for(type(obj)).kind in BY_IDENTITY]
    in_result = list(_addresses_in_result(_strong(entry.result), set(map(id, by_identity))))
    if not in_result:
        # The result may have been read from the IR that such an argument wraps.
        wrappers = [obj for obj in by_identity if rule_for(type(obj)).is_searched]
        objects += [part for obj in wrappers for part in state_of(obj, MAX_PARTS).values()]
    yield from in_result
    yield from filter(None, (handle_address(obj) for obj in objects if rule_for(type(obj)).is_ir))


def _addresses_in_result(result: object, arguments: set[int]) -> Iterator[int]:
    try:
        for obj, rule, depth in walk(result, skipped=arguments):
            if rule.is_ir:
                yield handle_address(obj) or _ANY
            elif id(obj) not in arguments and (
                rule.hides_parts or (rule.is_searched and depth == OBJECT_DEPTH)
            ):
                yield _ANY
    except OverBudget:
        yield _ANY


def _strong(obj: Any) -> Any:
    return obj() if type(obj) is Weak else obj
