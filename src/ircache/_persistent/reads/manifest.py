"""A manifest: what a body read, each by a digest and never by value.

It is stored as JSON, `{"version": 1, "reads": [[read, digests], ...], "warnings": [...]}`. A read
is a list that starts with its kind, which `observer.py` has a method for. A read holds if it now
has one of its digests.
"""

import functools
import json
import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from ..storage.entry import Damaged

Read: TypeAlias = tuple[Any, ...]

_VERSION = 1


class Message(NamedTuple):
    """A warning that the body gave. One of MLIR's diagnostics has no `category`."""

    text: str
    # These are the module and name of its class, and then those of that class's bases.
    category: tuple[tuple[str, str], ...] = ()
    module: str = ""
    line: int = 0


class Manifest(NamedTuple):
    reads: Mapping[Read, Sequence[str]]
    warnings: Sequence[Message] = ()

    def dumps(self) -> str:
        data = {"version": _VERSION, "reads": [*self.reads.items()], "warnings": self.warnings}
        return json.dumps(data, separators=(",", ":"))


@functools.lru_cache(maxsize=16)
def loads(text: str) -> Manifest:
    """Raises `Damaged`."""
    try:
        data = json.loads(text)
        if data["version"] == _VERSION:
            reads = {_frozen(read): tuple(digests) for read, digests in data["reads"]}
            return Manifest(reads, [Message(*_frozen(warning)) for warning in data["warnings"]])
    except (ValueError, TypeError, KeyError, RecursionError):
        pass
    raise Damaged("has no manifest that this release can read")


def _frozen(items: list[Any]) -> tuple[Any, ...]:
    return tuple([_frozen(item) if type(item) is list else item for item in items])


def difference(failures: Mapping[Read, str]) -> str:
    """A text that stands for a state, given the digests that it has for the reads that fail."""
    # An entry that lacks only its output files is made again in its own place.
    return "".join(f"{read}{digest}" for read, digest in failures.items() if read[0] != "output")


def describe(read: Read) -> str:
    """How to speak of what was read."""
    match read:
        case ("global" | "setting" | "leaf", module, chain, *_):
            return f"global {'.'.join((module, *chain) if module else chain)}"
        case ("class", module, chain):
            return f"class {'.'.join((module, *chain) if module else chain)}"
        case ("group", module, _):
            return f"a definition in {module}"
        case ("variable", name):
            return f"variable {name}"
        case ("variables", start):
            return f"which variables start with {start}"
        case (
            "content" | "kind" | "output" | "listing" | "link" | "library",
            (anchor, rest, absolute),
        ):
            noun = {"listing": "folder", "link": "link", "library": "library"}.get(read[0], "file")
            return f"{noun} {absolute or os.path.normpath(os.path.join(anchor, rest))}"
        case ("memo", _, _, _, name):
            return f"what {name} remembers"
        case ("native", module, name):
            return f"{module}'s setting {name}"
        case ("package" | "program" | "module" | "logger", name, *_):
            return f"{read[0]} {name}"
        case ("source" | "lines", _, (_, rest, _)):
            return f"the source of {rest}"
        case ("names", module):
            return f"the names in module {module or 'of the function'}"
        case ("plugins",):
            return "the installed entry points"
        case ("subclasses", *_):
            return "the subclasses that your code defines"
        case ("location" | "context", _):
            return f"the current {read[0].capitalize()}"
        case ("folder", _):
            return "the folder that its result names"
    return "which globals are one object"


class Refusal(Exception):
    """What a body reads cannot be checked again. The message says why, and what to do."""


class Changed(Refusal):
    """An input changed while the body ran. It takes a label, and how `ignore=` would name it."""

    def __init__(self, label: str, ignored_as: str) -> None:
        super().__init__(
            f"{label} changed while the body ran. If the result does not depend on it, give "
            f"ignore=[{ignored_as}]"
        )
