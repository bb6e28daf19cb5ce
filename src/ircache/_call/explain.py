"""What a call would do, worked out without making it."""

from .._base import Entry
from .._keys import Argument, Key, arguments, describe
from .._observe import Bypass, Explanation
from .._scopes import Scope, peek
from . import admission as _admission
from .base import Args, Kwargs
from .cache import Cache

_NEAREST_OF = 256  # The most recent entries that are compared.


def explain(cache: Cache, args: Args, kwargs: Kwargs) -> Explanation:
    options, split = cache.options, cache.arguments.split(args, kwargs)
    with peek(options.scope, options.binding, split.ip, split.context) as home:
        if isinstance(home, Bypass):
            return _bypass(home)
        scope = cache.scope_at(home)
        return _explain_in(scope, cache, cache.preview(args, kwargs, scope.context))


def _explain_in(scope: Scope, cache: Cache, key: Key | Bypass) -> Explanation:
    if isinstance(key, Bypass):
        return _bypass(key)
    if bypass := _admission.check_key(key, scope):
        return _bypass(bypass)
    store = cache.stores.reachable().get(scope)
    if store and store.find(key):
        text = describe(key.tokens, key.objects)
        return Explanation("hit", f"this {scope.kind} scope has an entry for {text}")
    return Explanation("miss", _why_missing(cache, scope, key))


def _bypass(bypass: Bypass) -> Explanation:
    return Explanation("bypass", bypass.detail, bypass.reason)


def _why_missing(cache: Cache, scope: Scope, key: Key) -> str:
    if cache.options.maxsize == 0:
        return "maxsize is 0"
    stores = cache.stores.reachable()
    store = stores.pop(scope, None)
    if any(other.candidates(key.tokens) for other in stores.values()):
        return f"the entry for these arguments is in another scope than this {scope.kind} scope"
    entries = store.entries()[-_NEAREST_OF:] if store else []
    if not entries:
        return f"this {scope.kind} scope has no entries"

    mine = {argument.position: argument for argument in arguments(key.tokens, key.objects)}
    nearest = min((_differences(cache, mine, entry) for entry in reversed(entries)), key=len)
    if not nearest:
        return "the nearest entry differs inside a large container, or only by an argument's =="
    return "; ".join(nearest[:3])


def _differences(cache: Cache, mine: dict[int | str, Argument], entry: Entry) -> list[str]:
    theirs = {argument.position: argument for argument in arguments(entry.tokens, entry.objects)}
    found = []
    for position in mine | theirs:
        here, there = mine.get(position), theirs.get(position)
        if not (here and there and here.tokens == there.tokens):
            found.append(
                f"{cache.label(position)} is {here.text if here else 'not passed that way'}, "
                f"but {there.text if there else 'not passed that way'} in the nearest entry"
            )
    return found
