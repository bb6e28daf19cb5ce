"""The key of one step: a digest of each part that is known before it runs."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from types import ModuleType
from typing import Any

from ..._ir.binding import is_module
from ..._ir.fingerprint import fingerprint, joint_digests
from . import host
from .definitions import class_of_receiver, innermost
from .parts import Opaque, Part
from .values import Encoder, Named

# Raise it whenever two calls that differ could otherwise share a key with an earlier release's.
_RECIPE = b"ircache key 2"
_BARE = ", without locations"
SHARING = "which objects several arguments share"


class Key:
    """Digests the parts of a step, the function that makes it, and the machine.

    Attributes:
        digests: The digest of each part, by its label.
        hex: The SHA-256 of them all.
        reached: The objects with an identity that the parts lead to.

    Raises:
        Unkeyable: Something that the step rests on cannot be keyed.
        ValueError: IR among the arguments does not verify.
    """

    def __init__(self, encoder: Encoder, parts: Iterable[Part]) -> None:
        self.encoder = encoder
        self.digests: dict[str, str] = {}
        found = []
        for label, value, name in parts:
            try:
                found.append(encoder.digest(value, name))
            except Opaque as problem:
                raise problem.explained(label, name) from problem.__cause__
            self.digests[label] = found[-1].hex
        self.reached = [obj for digest in found for obj in digest.reached]
        shared = sharing(self.reached), joint_digests(encoder.ir)
        if any(shared):
            self.digests[SHARING] = encoder.digest(shared).hex
        self.hex = hashlib.sha256(
            _RECIPE + ascii(sorted(self.digests.items())).encode()
        ).hexdigest()

    def without_locations(self, parts: Iterable[Part]) -> dict[str, str]:
        """A second digest of each Module among the parts, which only explains a miss."""
        modules = (part for part in parts if self.encoder.locations and is_module(part.value))
        return {label + _BARE: fingerprint(module) for label, module, _ in modules}


def differences(
    digests: Mapping[str, str], differing: Sequence[tuple[str, object, object]]
) -> list[str]:
    """Say how each part differs from an entry's. `differing` has its label and both digests."""
    changed = {label for label, _, _ in differing}
    texts = []
    for label, ours, theirs in differing:
        if label.endswith(_BARE) or (label == SHARING and len(differing) > 1):
            continue
        if not (ours and theirs):
            label += " (which it lacks)" if ours else " (which only it has)"
        elif label + _BARE in digests.keys() - changed:
            label += " (only in its locations, which locations=False leaves out)"
        texts.append(label)
    return texts


def surroundings(function: Any, arguments: Sequence[object], with_cpu: bool) -> list[Part]:
    """The parts that every key of `function` has besides its step's own."""
    body = innermost(function)
    parts = [Part("python", host.python()), Part("platform", host.system())]
    if with_cpu:
        parts.append(Part("cpu", host.cpu()))
    name = getattr(body, "__name__", type(body).__name__)
    parts.append(Part(f"function {name}", function))
    # A method calls its class's other methods, even if `self` is left out of the key.
    if arguments and (cls := class_of_receiver(body, arguments[0])):
        parts.append(Part("the class of self", cls))
    return parts


def sharing(reached: Iterable[object]) -> tuple[tuple[int, int], ...]:
    """Each position at which an object comes again, with its first. Definitions are left out."""
    firsts: dict[int, int] = {}
    data = (obj for obj in reached if not (callable(obj) or type(obj) in (Named, ModuleType)))
    places = [(at, firsts.setdefault(id(obj), at)) for at, obj in enumerate(data)]
    return tuple(place for place in places if place[0] != place[1])
