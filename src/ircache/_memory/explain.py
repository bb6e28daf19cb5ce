"""Saying what a call would do."""

from collections.abc import Callable

from .._core.differences import nearest
from .._core.function import BaseCache
from .._core.records import EvictionCause, Explanation
from .keys.describe import Argument, arguments_in, describe
from .keys.key import Key
from .scopes.scopes import Scope
from .store import Store
from .table import Entry

Label = Callable[[int | str], str]

_NEAREST_OF = 256  # Only this many of the most recent entries are compared.


def explain_in(
    cache: BaseCache,
    stores: dict[Scope, Store],
    scope: Scope,
    key: Key,
    label: Label,
    change_since: Callable[[Entry], str | None],
) -> Explanation:
    store = stores.pop(scope, None)
    if store:
        store.expire()
    if store and (entry := store.find(key)):
        if change := change_since(entry):
            return Explanation("miss", f"the entry for these arguments is from before {change}")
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
    stored = (dict(arguments_in(entry.tokens, entry.objects)) for entry in reversed(entries))
    differing = nearest(dict(arguments_in(key.tokens, key.objects)), stored)
    if not differing:
        return "the nearest entry differs inside a large container, or only by an argument's =="
    return "; ".join(
        f"{label(position)} is {_text(here)}, but {_text(there)} in the nearest entry"
        for position, here, there in differing[:3]
    )


def _text(argument: Argument | None) -> str:
    return argument.text if argument else "not passed that way"
