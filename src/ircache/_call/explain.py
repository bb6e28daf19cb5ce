"""Saying what a call would do."""

from collections.abc import Callable

from .._base import Entry
from .._keys import Argument, Key, arguments, describe
from .._observe import Bypass, EvictionCause, Explanation
from .._scopes import Scope
from .._stores import Store
from .base import BaseCache

Label = Callable[[int | str], str]

_NEAREST_OF = 256  # Only this many of the most recent entries are compared.


def explain_bypass(bypass: Bypass) -> Explanation:
    return Explanation("bypass", bypass.detail, bypass.reason)


def explain_in(
    cache: BaseCache, stores: dict[Scope, Store], scope: Scope, key: Key, label: Label
) -> Explanation:
    store = stores.pop(scope, None)
    if store and store.find(key):
        text = describe(key.tokens, key.objects)
        return Explanation("hit", f"this {scope.kind} scope has an entry for {text}")
    entries = store.table.entries()[-_NEAREST_OF:] if store else []
    if cache.options.maxsize == 0:
        text = "maxsize is 0"
    elif any(other.table.candidates(key.tokens) for other in stores.values()):
        text = f"the entry for these arguments is in another scope than this {scope.kind} scope"
    elif cache.metrics.ended_unused(key.tokens):
        text = (
            "the entry for these arguments ended unused, with a scope that was too short; enter "
            "one insertion point for many calls, pass it as ip=, or choose a wider scope="
        )
    elif entries:
        text = _nearest(entries, key, label)
    else:
        text = f"this {scope.kind} scope has no entries"
    if edit := cache.metrics.details.get(EvictionCause.INVALIDATED):
        text += f". The last edit to end entries of this cache was {edit}"
    return Explanation("miss", text)


def _nearest(entries: list[Entry], key: Key, label: Label) -> str:
    mine = {argument.position: argument for argument in arguments(key.tokens, key.objects)}
    nearest = min((_differences(mine, entry, label) for entry in reversed(entries)), key=len)
    if not nearest:
        return "the nearest entry differs inside a large container, or only by an argument's =="
    return "; ".join(nearest[:3])


def _differences(mine: dict[int | str, Argument], entry: Entry, label: Label) -> list[str]:
    theirs = {argument.position: argument for argument in arguments(entry.tokens, entry.objects)}
    found = []
    for position in mine | theirs:
        here, there = mine.get(position), theirs.get(position)
        if not (here and there and here.tokens == there.tokens):
            found.append(
                f"{label(position)} is {here.text if here else 'not passed that way'}, "
                f"but {there.text if there else 'not passed that way'} in the nearest entry"
            )
    return found
