"""The step that a call of a decorated function is: its arguments, its body and its result."""

import functools
from collections.abc import Sequence
from typing import Any, TypeVar

from .._core.arguments import Args, Kwargs, Parameters
from .._core.classes import shape_of
from .._core.frames import warn
from .._core.records import Bypass, BypassReason
from .._ir.binding import Handle
from .._ir.fingerprint import exact_digest
from .cache import PersistentCache, Run, Step
from .handles import PrivateCopies, context_for, modules_in
from .key.parts import Part, result_of
from .records import Classes, Unstorable
from .results import Surroundings, decode, encode
from .storage.entry import NO_MEMORY, Damaged, TooLarge

T = TypeVar("T")


class Call:
    """One call, and the parts of the `Step` that it is."""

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
            shared = {id(module): (module, _state_of(module)) for module in copies.uncopied}
        self._copied += copies.originals
        body = copies.bind(self._cache.function, self._args, self._kwargs)
        try:
            result = run(lambda: self._checked(body(), copies, run))
        finally:
            copies.pass_changes_back()
        with self._cache.timing("write_seconds"):
            if any(_state_of(module) != state for module, state in shared.values()):
                return result, Bypass(
                    BypassReason.MUTABLE_ARGUMENT, "the body changed a Module that an object holds"
                )
            try:
                payload = encode(result, around := self._surroundings())
                # The round trip makes a miss return just what a hit would.
                return decode(payload, around), payload
            except TooLarge as error:
                bypass = Bypass(BypassReason.TOO_LARGE, str(error))
            except MemoryError:
                bypass = Bypass(BypassReason.TOO_LARGE, NO_MEMORY)
            except Unstorable as error:
                bypass = Bypass(BypassReason.UNSTORABLE, str(error))
            except (Damaged, ValueError) as error:
                bypass = Bypass(
                    BypassReason.UNSTORABLE, f"the result could not be read back: {error}"
                )
        copies.keep_alive()  # The result may point into them.
        return result, bypass

    def _checked(self, result: T, copies: PrivateCopies, run: Run) -> T:
        """Object to a body whose only effect was on a copy, which its caller will never see."""
        if result is None and any(_state_of(a) != _state_of(b) for a, b in copies.pairs()):
            text = (
                f"{self._cache.metrics.name} changed its private copy of a Module and returned "
                f"None, so the caller's Module is as it was. Have it return the module."
            )
            if not run.may_have_written():
                raise TypeError(text)
            warn(text)
        return result

    def _load(self, payload: Sequence[bytes | memoryview]) -> Any:
        return decode(payload, self._surroundings())

    def _surroundings(self) -> Surroundings:
        def keyed_modules() -> list[Handle]:
            """Only a Module that is in the key is known to be the same in another call."""
            return [module for part in self._parts() for module in modules_in(part.value, shape_of)]

        context_of = functools.cache(functools.partial(context_for, arguments=self._arguments))
        return Surroundings(
            context_of, keyed_modules, Classes(self._cache.function, self._arguments)
        )

    def _with_records(self) -> Sequence[object]:
        """The arguments whose dataclasses may be copied: all but `self` and the ignored ones."""
        args, kwargs = self._parameters.keyed(self._args, self._kwargs)
        return (*args[self._parameters.name_at(0) == "self" :], *kwargs.values())


def _state_of(module: Handle) -> str | None:
    try:
        return exact_digest(module, locations=True)
    except ValueError:  # It does not verify.
        return None
