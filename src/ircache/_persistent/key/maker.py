"""Putting a key together."""

import hashlib
import os
import sys
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, NamedTuple

from ..handles import is_copied
from . import host as machine
from .definitions import class_of_receiver, innermost
from .files import Memo
from .packages import Package, note_loaded_modules
from .parts import Opaque, Part, Unkeyable
from .values import is_atom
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

    def key(
        self,
        values: Iterable[Part],
        memo: Memo | None = None,
        arguments: Sequence[object] = (),
    ) -> StableKey:
        """The key of a call, given the program's state as it is now.

        Args:
            values: What stands for the call.
            memo: Saves later processes from hashing large files that no RECORD vouches for.
            arguments: The call's own arguments. Only an operation among these is surely alive.

        Raises:
            Unkeyable: If something that the call rests on cannot be keyed.
            ValueError: If IR among the arguments does not verify.
        """
        given = [Part("python", machine.python()), Part("platform", machine.system()), *values]
        if self._host:
            given.append(Part("cpu", machine.cpu()))
        given.append(Part("callable", self._function))
        # A method calls its class's other methods, even if `self` is left out of the key.
        if arguments and (cls := class_of_receiver(innermost(self._function), arguments[0])):
            given.append(Part("the class of self", cls))
        for _ in range(2):  # Importing runs code, which may change what was read before it.
            walk = Walk(self._function, self._ignore, self._locations, arguments)
            parts = walk.digests(given)
            if not walk.has_imported:
                break
        parts = dict(sorted((parts | _package_parts(walk.packages, memo)).items()))
        note_loaded_modules()
        return StableKey(hashlib.sha256(_RECIPE + ascii(parts).encode()).hexdigest(), parts)

    def snapshots(self, parts: list[Part], arguments: Sequence[object]) -> dict[str, bytes | None]:
        """A digest of each part that a body could change, by its label."""
        changeable = (part for part in parts if not (is_atom(part.value) or is_copied(part.value)))
        return {part.label: self._snapshot(part.value, arguments) for part in changeable}

    def _snapshot(self, value: object, arguments: Sequence[object]) -> bytes | None:
        """A digest that changes when `value` does, or None if it has no key.

        It leaves out the code that `value` leads to, and what a `cached_property` fills in.
        """
        walk = Walk(self._function, self._ignore, self._locations, arguments)
        walk.skips_caches = True
        try:
            return walk.encode(value)
        except Exception:  # Reading may run the user's code.
            return None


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
