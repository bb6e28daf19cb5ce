"""What inspection hands out. None of it holds an IR handle, so it is safe to keep and print."""

import enum
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

ScopeKind: TypeAlias = Literal["insertion_point", "module", "context", "process"]
Outcome: TypeAlias = Literal["hit", "miss", "bypass"]


class EvictionCause(enum.StrEnum):
    """Why an entry left."""

    SIZE = "size"
    EXPIRED = "expired"
    COLLECTED = "collected"
    SCOPE_CLOSED = "scope_closed"
    INVALIDATED = "invalidated"
    CLEARED = "cleared"


class BypassReason(enum.StrEnum):
    """Why a call skipped the cache."""

    DISABLED = "disabled"
    EDITING = "editing"
    UNKEYABLE = "unkeyable"
    SCOPE_TOO_WIDE = "scope_too_wide"
    MUTABLE_ARGUMENT = "mutable_argument"
    ONE_SHOT = "one_shot"
    TOO_LARGE = "too_large"
    REENTRANT = "reentrant"


class Bypass(NamedTuple):
    reason: BypassReason
    detail: str


class Counts(Mapping[str, int]):
    """Counts by name. A name that never came up is absent, and reads as 0."""

    def __init__(self, counts: Mapping[str, int]) -> None:
        self._counts = {str(name): count for name, count in counts.items() if count}

    def __getitem__(self, name: str) -> int:
        return self._counts.get(name, 0)

    def __contains__(self, name: object) -> bool:
        return name in self._counts

    def __iter__(self) -> Iterator[str]:
        return iter(self._counts)

    def __len__(self) -> int:
        return len(self._counts)

    def __repr__(self) -> str:
        return repr(self._counts)


class CacheInfo(NamedTuple):
    """As in `functools`. `currsize` sums the live scopes, and `maxsize` bounds each."""

    hits: int
    misses: int
    maxsize: int | None
    currsize: int


@dataclass(frozen=True, slots=True)
class CacheStats:
    """Totals since decoration, which `cache_clear()` does not reset."""

    name: str
    hits: int
    misses: int
    bypasses: Mapping[str, int]
    evictions: Mapping[str, int]
    size: int
    scopes: int
    body_seconds: float

    @property
    def calls(self) -> int:
        return self.hits + self.misses + sum(self.bypasses.values())


@dataclass(frozen=True, slots=True)
class EntryInfo:
    """One entry. `age` is in seconds."""

    scope: ScopeKind
    key: str
    hits: int
    age: float


@dataclass(frozen=True, slots=True)
class Explanation:
    """What a call would do, and why. `reason` is set for a bypass."""

    outcome: Outcome
    detail: str
    reason: BypassReason | None = None

    def __str__(self) -> str:
        return f"{self.outcome}: {self.detail}"


@dataclass(frozen=True, slots=True)
class CallEvent:
    """A hit, miss or bypass. `detail` describes the key, or the cause of a bypass."""

    cache: str
    kind: Outcome
    detail: str
    reason: BypassReason | None = None


@dataclass(frozen=True, slots=True)
class EvictionEvent:
    """An entry has left."""

    cache: str
    cause: EvictionCause
    scope: ScopeKind
    key: str
    hits: int
    age: float
    kind: Literal["eviction"] = "eviction"
