"""Recording one trace. What is not understood is refused, since that costs only a trace."""

import gc
import os
import re
from collections import defaultdict
from collections.abc import Sequence
from types import FrameType
from typing import Any

from ..._core.records import BypassReason
from ..key.origins import STANDARD, Origin
from ..options import PersistentOptions
from ..reads.libraries import Imports
from ..reads.manifest import Read, Refusal, describe
from ..reads.observer import NOT_LOADED, Observer
from ..reads.recording import Recording
from . import purity
from .code import StrictCodeLog
from .observer import StrictObserver, group_of

_ADVICE = re.compile(r"\. [A-Z][^\n]*(ignore=|depends_on=).*")


class StrictRecording(Recording):
    code: StrictCodeLog
    _observer: StrictObserver

    def __init__(
        self,
        observer: Observer,
        options: PersistentOptions,
        arguments: Sequence[object],
        outer: Sequence[Recording],
    ) -> None:
        super().__init__(observer, options, arguments, outer)
        self.code = StrictCodeLog(self, self._observer, self.seen)

    def refuse(self, problem: str, reason: BypassReason = BypassReason.UNVERIFIABLE) -> None:
        """The advice after the first sentence is about the options of a decorator."""
        super().refuse(_ADVICE.sub(".", problem), reason)

    def started(self, frame: FrameType) -> None:
        """The collector's callbacks, of which JAX has one, are no part of a trace."""
        if self.origins.of(frame.f_globals).is_library or not _is_for_collector(frame):
            super().started(frame)

    def _is_followed(self, frame: FrameType, origin: Origin) -> bool:
        """A program can patch the standard library too."""
        if origin.is_library and self._is_importing(frame):
            return False
        module = str(frame.f_globals.get("__name__"))
        return origin is not STANDARD or ("." not in module and bool(purity.is_pure(f"{module}.")))

    def _reach(self, read: Read) -> None:
        super()._reach(read)
        if not self._is_librarys(read):
            self.code.hold(self._observer.reached.get(read, ()))

    def _check_interception(self, read: Read, reached: list[Any]) -> None:
        if not self._is_librarys(read):
            super()._check_interception(read, reached)

    def _is_librarys(self, read: Read) -> bool:
        return bool(read and read[1]) and self.origins.of_name(read[1]).is_library

    def _settle(self, read: Read, first: str, later: Observer, imports: Imports) -> list[str]:
        if read[0] not in ("global", "class"):
            return super()._settle(read, first, later, imports)
        digests = list(dict.fromkeys((first, later.observe(read))))
        is_new = imports.is_unchanged(read[1], read[2][:1])
        if len(digests) > 1 and not (is_new and read[1] in self.calls.imports):
            raise Refusal(f"the trace changes {describe(read)}")
        return [*digests, NOT_LOADED] if is_new else digests

    def _reads(
        self, later: Observer, result: object, payload: Sequence[bytes]
    ) -> dict[Read, Sequence[str]]:
        if len(self.threads) > 1:
            raise Refusal("the trace starts a thread")
        if name := next((n for n, by_library in self.calls.assigned.items() if not by_library), ""):
            raise Refusal(f"the trace sets variable {name}")
        self.held_modules.clear()  # A rewriter imports again all that a kernel's module does.
        reads = super()._reads(later, result, payload)
        groups: defaultdict[str, list[Read]] = defaultdict(list)
        encoder, reached = self._observer.encoder, self._observer.reached
        purity.check(reached[()], encoder, "an argument of the kernel", is_users=True)
        for read in self._first:
            if read[0] in ("global", "class"):
                is_librarys, line = self._is_librarys(read), self.code.users_reads.get(read)
                place = f"the code at {line}" if line else describe(read)
                is_users = line is not None or not is_librarys
                purity.check(reached.get(read, ()), encoder, place, is_users)
                if is_librarys and len(reads[read]) == 1:
                    groups[read[1]].append(read)
                    del reads[read]
        others = [group_of(module, grouped) for module, grouped in groups.items()]
        others += [
            ("lines", module, later.places.place(os.path.abspath(file)))
            for module, file in set(self.code.users_sources())
        ]
        return reads | {read: [later.observe(read)] for read in others}

    def _shared(self, reads: dict[Read, Sequence[str]]) -> list[Read]:
        return [read for read in super()._shared(reads) if read in self.code.users_reads]


def _is_for_collector(frame: FrameType | None) -> bool:
    callbacks = {id(getattr(each, "__code__", None)) for each in gc.callbacks}
    while frame and id(frame.f_code) not in callbacks:
        frame = frame.f_back
    return frame is not None
