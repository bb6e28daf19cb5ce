"""Saying how two keys differ, for `cache_explain()`, or two results, for check mode."""

import itertools
import reprlib
from collections.abc import Iterable, Mapping
from typing import Any

from .._call import Args, Kwargs
from .._keys import fingerprint
from .._mlir import Handle
from .handles import is_module
from .results import encode

_MOST_NAMED = 5
_LINE_WIDTH = 200


def key_difference(mine: Mapping[str, str], stored: Iterable[Mapping[str, str]]) -> str | None:
    """Name the parts that differ from the nearest of the stored keys. None if there is no key."""
    nearest = min((_differing(mine, theirs) for theirs in stored), key=len, default=None)
    if nearest is None:
        return None
    if not nearest:
        return "the nearest entry has the same parts, but its key was made by another recipe"
    if len(nearest) > _MOST_NAMED:
        nearest[_MOST_NAMED:] = [f"{len(nearest) - _MOST_NAMED} more"]
    return f"the nearest entry differs in {', '.join(nearest)}"


def _differing(mine: Mapping[str, str], theirs: Mapping[str, str]) -> list[str]:
    changed = [label for label in mine if label in theirs and mine[label] != theirs[label]]
    added = [f"{label} (which it lacks)" for label in mine if label not in theirs]
    return (
        changed + added + [f"{label} (which only it has)" for label in theirs if label not in mine]
    )


def describe_call(args: Args, kwargs: Kwargs) -> str:
    """The arguments as a call might be written. Only plain ones are printed."""

    def describe(value: object) -> str:
        if type(value) in (type(None), bool, float, str, bytes) or (
            type(value) is int and value.bit_length() < 1000
        ):
            return reprlib.repr(value)
        return f"<{type(value).__name__}>"

    named = (f"{name}={describe(value)}" for name, value in kwargs.items())
    return f"({', '.join([*map(describe, args), *named])})"


def result_difference(stored: Any, fresh: Any, place: str = "the result") -> str | None:
    """Describe the first difference between a decoded result and a new one, or return None."""
    cls = type(stored)
    if cls is not type(fresh):
        return f"{place} had type {cls.__name__}, and now has type {type(fresh).__name__}"
    if cls in (tuple, list, dict):
        if len(stored) != len(fresh):
            return f"{place} had {len(stored)} items, and now has {len(fresh)}"
        if cls is dict and (found := result_difference([*stored], [*fresh], f"{place}'s keys")):
            return found
        names = map(reprlib.repr, stored) if cls is dict else range(len(stored))
        olds, news = (stored.values(), fresh.values()) if cls is dict else (stored, fresh)
        for name, old, new in zip(names, olds, news, strict=True):
            if found := result_difference(old, new, f"{place}[{name}]"):
                return found
        return None
    if is_module(stored):
        return _module_difference(stored, fresh, place)
    if encode(stored) == encode(fresh):  # Unlike `==`, this compares the bits of a float.
        return None
    if cls in (bytes, str) and max(len(stored), len(fresh)) > 24:
        pairs = enumerate(itertools.zip_longest(stored, fresh))
        start = max(next(index for index, (old, new) in pairs if old != new) - 4, 0)
        stored, fresh = stored[start : start + 24], fresh[start : start + 24]
        place += f"[{start}:{start + 24}]"
    elif cls is int and max(stored.bit_length(), fresh.bit_length()) > 1000:
        return f"{place} is another int"  # Python refuses to print a very long one.
    return f"{place} was {stored!r}, and is now {fresh!r}"


def _module_difference(stored: Handle, fresh: Handle, place: str) -> str | None:
    if fingerprint(stored) == fingerprint(fresh):
        return None
    texts = [module.operation.get_asm(print_generic_op_form=True) for module in (stored, fresh)]
    for old, new in itertools.zip_longest(*map(str.splitlines, texts), fillvalue=""):
        if old != new:
            old, new = old.strip()[:_LINE_WIDTH], new.strip()[:_LINE_WIDTH]
            return f"{place} had the line `{old}`, and now has `{new}`"
    return f"{place} is a module with another fingerprint"
