"""Putting a key together."""

import hashlib
import os
import sys
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, NamedTuple

from . import host as machine
from .definitions import innermost
from .errors import Opaque, Unkeyable
from .files import Memo
from .packages import Package, note_loaded_modules
from .walk import Walk

# Raise it whenever two calls that differ could otherwise share a key with an earlier release's.
_RECIPE = b"ircache key 1"


class StableKey(NamedTuple):
    """A SHA-256 in hex, and one for each part that went into it, under a readable label."""

    digest: str
    parts: dict[str, str]


class KeyMaker:
    """Makes the keys of one function's calls.

    Attributes:
        function_id: The function's module and name. A change to its code leaves this as it is.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        ignore: Collection[str] = (),
        locations: bool = True,
        host: bool = True,
    ) -> None:
        self.function_id = _name_of(innermost(function))
        self._function = function
        self._ignore = ignore
        self._locations = locations
        self._host = host
        note_loaded_modules()

    def key(self, values: Mapping[str, object], memo: Memo | None = None) -> StableKey:
        """The key of a call with these labelled values, given the program's state as it is now.

        `memo` saves later processes from hashing large files that no RECORD vouches for.

        Raises:
            Unkeyable: If something that the call rests on cannot be keyed.
            ValueError: If IR among the values does not verify.
        """
        walk = self._walk(values)
        if walk.has_imported:  # Importing runs code, which may have changed what was read before.
            walk = self._walk(values)
        parts = dict(sorted({**walk.parts, **_package_parts(walk.packages, memo)}.items()))
        note_loaded_modules()
        return StableKey(hashlib.sha256(_RECIPE + ascii(parts).encode()).hexdigest(), parts)

    def _walk(self, values: Mapping[str, object]) -> Walk:
        walk = Walk(self._function, self._ignore, self._locations)
        walk.live.update(_passed_directly(values.values()))
        given = {"python": machine.python(), "platform": machine.system(), **values}
        if self._host:
            given["cpu"] = machine.cpu()
        given["callable"] = self._function
        for label, value in given.items():
            name = label.removeprefix("argument ") if label.startswith("argument ") else ""
            walk.add(label, label, lambda value=value: value, name)  # type: ignore[misc]
        walk.finish()
        return walk


def _passed_directly(values: Any, depth: int = 2) -> Iterator[int]:
    """The `id` of each value, and of the items of `*args`, `**kwargs` and what `key=` returns."""
    for value in values:
        yield id(value)
        if depth and any(type(value) is cls for cls in (tuple, list, dict)):
            yield from _passed_directly(value.values() if type(value) is dict else value, 0)


def _package_parts(packages: set[Package], memo: Memo | None) -> dict[str, str]:
    digests: dict[str, list[bytes]] = {}
    for package in packages:
        label = f"package {package.name}"
        try:
            digests.setdefault(label, []).append(package.digest(memo))
        except Opaque as problem:
            raise Unkeyable(f"{label} {problem}. Restart the process.") from None
        except (OSError, ValueError) as error:
            raise Unkeyable(f"{label} cannot be read: {error}. Reinstall it.") from None
    return {
        label: hashlib.sha256(b"".join(sorted(found))).hexdigest()
        for label, found in digests.items()
    }


def _name_of(function: Any) -> str:
    named = function if hasattr(function, "__qualname__") else type(function)
    module = getattr(named, "__module__", None)
    if module in ("__main__", "__mp_main__"):
        # Scripts are told apart by the name that they would be imported by.
        namespace = getattr(function, "__globals__", None) or vars(sys.modules[module])
        script = os.path.splitext(os.path.basename(namespace.get("__file__") or "__main__"))[0]
        module = getattr(namespace.get("__spec__"), "name", script)
    return f"{module}.{named.__qualname__}"
