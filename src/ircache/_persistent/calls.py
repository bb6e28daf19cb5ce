"""The step that a call of a decorated function is: its arguments, its body and its result."""

import functools
from collections.abc import Sequence
from typing import Any

from .._core.arguments import Args, Kwargs, Parameters
from .._core.records import Bypass, BypassReason
from .cache import PersistentCache, Run, Step
from .handles import PrivateCopies, context_for
from .key.parts import Part, result_of
from .results import decode, encode
from .storage.entry import TooLarge


class Call:
    def __init__(
        self, cache: PersistentCache, parameters: Parameters, args: Args, kwargs: Kwargs
    ) -> None:
        self._cache, self._parameters, self._args, self._kwargs = cache, parameters, args, kwargs
        self._arguments = (*args, *kwargs.values())
        self._copied: list[object] = []

    def step(self) -> Step[Any]:
        return Step(self._parts, self._make, self._load, self._arguments, self._copied.copy)

    def _parts(self) -> list[Part]:
        """Name the arguments, so that `f(1)` and `f(x=1)` have one key."""
        args, kwargs = self._args, self._kwargs
        if stand_in := self._cache.options.key:
            return [result_of("key=", functools.partial(stand_in, *args, **kwargs))]
        parameters = self._parameters
        taken = parameters.positional[: len(args)]
        # Python refuses an argument that is passed twice, and so a hit must not accept it.
        twice = {name: kwargs[name] for name in taken if name in kwargs}
        args, kwargs = parameters.keyed(args, kwargs)
        parts = [
            Part(parameters.label(index), value, parameters.name_at(index) or "")
            for index, value in enumerate(args)
        ]
        ordered = []
        for name, value in (kwargs | twice).items():
            is_parameter = name in parameters.keywords and name not in taken
            parts.append(
                Part(f"{'parameter' if is_parameter else 'keyword'} {name!r}", value, name)
            )
            if not is_parameter or parameters.are_borrowed:
                ordered.append(name)
        if ordered:  # The body sees these in a dict, and so it sees their order.
            parts.append(Part("the order of the keywords", tuple(ordered)))
        return sorted(parts, key=lambda part: part.label)

    def _make(self, run: Run) -> tuple[Any, list[bytes] | Bypass]:
        with self._cache.timing("write_seconds"):
            copies = PrivateCopies(self._arguments, self._with_records())
        self._copied += copies.originals
        try:
            result = run(copies.bind(self._cache.function, self._args, self._kwargs))
        finally:
            copies.pass_changes_back()
        with self._cache.timing("write_seconds"):
            try:
                payload = encode(result)
            except TooLarge as error:
                return result, Bypass(BypassReason.TOO_LARGE, str(error))
            # The round trip makes a miss return just what a hit would.
            return self._load(payload), payload

    def _load(self, payload: Sequence[bytes | memoryview]) -> Any:
        return decode(payload, lambda binding: context_for(binding, self._arguments))

    def _with_records(self) -> Sequence[object]:
        """The arguments whose dataclasses may be copied: neither `self` nor those that are ignored."""
        args, kwargs = self._parameters.keyed(self._args, self._kwargs)
        return (*args[self._parameters.name_at(0) == "self" :], *kwargs.values())
