"""What a strict recording has to be told about a DSL."""

import re
from collections.abc import Collection, Mapping, Sequence
from types import CodeType, FunctionType
from typing import Any, NamedTuple

from ..key.origins import STANDARD, USER, Origin, Origins


class Dsl(NamedTuple):
    package: str
    # The DSL works through these packages, which count as the standard library does.
    dependencies: Collection[str]
    # It matches the full name of each global or class member that the DSL fills by itself. Only
    # the user's code in one of these counts.
    caches: re.Pattern[str]
    # It matches the full name of each native function that asks a device.
    queries: re.Pattern[str]
    # This has the modules in which the DSL's native code looks things up. Each has a pattern for
    # the names that count besides those of the functions that ran.
    named_by_native_code: Mapping[str, str]
    # The DSL keeps the work of these classes between traces, so all their methods count.
    rewriters: Sequence[type]
    # This has each function that the DSL has rewritten, by the `id` of its new code.
    rewritten: Mapping[int, FunctionType]
    # The instances of these count by their class alone, since the key has their settings.
    keyed_apart: tuple[type, ...]
    # This code runs on a hit as it does on a miss, so what it names does not count.
    always_runs: Sequence[CodeType]


class StrictOrigins(Origins):
    """Every package is the user's, except the standard library, the DSL and its dependencies."""

    def __init__(self, function: object, dsl: Dsl) -> None:
        super().__init__(function)
        self._dsl, self._own = dsl, USER
        # The namespaces are held, so that no other takes their `id`.
        self._known: dict[int, tuple[Origin, object]] = {}

    def of(self, namespace: Mapping[str, Any]) -> Origin:
        if (known := self._known.get(id(namespace))) is None:
            origin = super().of(namespace)
            if (package := origin.package.partition(".")[0]) in self._dsl.dependencies:
                origin = STANDARD
            elif package and package != self._dsl.package:
                origin = USER
            known = self._known[id(namespace)] = origin, namespace
        return known[0]
