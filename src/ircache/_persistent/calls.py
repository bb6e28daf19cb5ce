"""The step that a call of a decorated function is: its arguments, its body and its result."""

import functools
from collections.abc import Callable
from typing import Any

from .._core.arguments import Args, Kwargs, Parameters
from .._core.records import Bypass, BypassReason
from .cache import Made, PersistentCache, Step
from .handles import PrivateCopies, context_for
from .key.parts import Part, result_of
from .options import PersistentOptions
from .results import decode, encode
from .storage.entry import TooLarge


class FunctionCache(PersistentCache):
    """The cache behind `persistent_cache_ir`."""

    def __init__(self, function: Callable[..., Any], options: PersistentOptions) -> None:
        self._parameters = Parameters(function, options.ignore)
        super().__init__(function, options)

    def step(self, args: Args, kwargs: Kwargs) -> Step[Any]:
        def load(payload: list[bytes] | list[memoryview]) -> Any:
            return decode(payload, lambda binding: context_for(binding, arguments))

        def make() -> Made[Any]:
            with self.timing("write_seconds"):
                copies = PrivateCopies(arguments)
            try:
                result, seconds = self.timed(copies.bind(self.function, args, kwargs))
            finally:
                copies.pass_changes_back()
            with self.timing("write_seconds"):
                try:
                    payload = encode(result)
                except TooLarge as error:
                    return Made(result, Bypass(BypassReason.TOO_LARGE, str(error)), seconds)
                # The round trip makes a miss return just what a hit would.
                return Made(load(payload), payload, seconds)

        arguments = (*args, *kwargs.values())
        return Step(lambda: self._parts(args, kwargs), make, load, arguments)

    def _parts(self, args: Args, kwargs: Kwargs) -> list[Part]:
        """Name the arguments, so that `f(1)` and `f(x=1)` have one key."""
        if stand_in := self.options.key:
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
