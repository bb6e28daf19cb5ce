"""What inspection hands out. None of it holds an IR handle, so it is safe to keep and print."""

import enum
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias, TypeVar

ScopeKind: TypeAlias = Literal["insertion_point", "module", "context", "process", "disk"]
Outcome: TypeAlias = Literal["hit", "miss", "bypass"]
Source: TypeAlias = Literal["disk", "server"]

T = TypeVar("T")


def _loads_older_pickles(cls: type[T]) -> type[T]:
    """Give the fields that an older release's pickle lacks their defaults."""

    def set_state(self: Any, values: list[Any]) -> None:
        cls.__init__(self, *values)

    cls.__setstate__ = set_state  # type: ignore[attr-defined]
    return cls


class EvictionCause(enum.StrEnum):
    """Why an entry left its cache. Each member is also a str, such as `"size"`."""

    SIZE = "size"
    EXPIRED = "expired"
    COLLECTED = "collected"
    SCOPE_CLOSED = "scope_closed"
    INVALIDATED = "invalidated"
    CLEARED = "cleared"


class BypassReason(enum.StrEnum):
    """Why a call skipped the cache. Each member is also a str, such as `"unkeyable"`."""

    DISABLED = "disabled"
    EDITING = "editing"
    UNKEYABLE = "unkeyable"
    SCOPE_TOO_WIDE = "scope_too_wide"
    MUTABLE_ARGUMENT = "mutable_argument"
    ONE_SHOT = "one_shot"
    TOO_LARGE = "too_large"
    REENTRANT = "reentrant"


class Bypass(NamedTuple):
    """The reason that one call skips the cache, and its cause in words."""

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
class StorageStats:
    """What a persistent cache counts besides, as `cache_stats().storage`.

    Attributes:
        disk_hits: Hits that were read from the folder.
        server_hits: Hits that were read from the server.
        waits: Calls that waited while another thread, process or machine ran the body.
        disk_errors: Failed uses of the folder, and files that did not verify.
        server_errors: Failed uses of the server, and values that did not verify.
        too_large_to_share: Results that stayed on disk, since the server takes none so large.
        saved_seconds: The time that the body took when it made the entries that were hit.
        key_seconds: The time that ircache spent on keys.
        read_seconds: The time that it spent on looking up, verifying and decoding entries.
        write_seconds: The time that it spent on copying arguments, locking, storing and evicting.
        wait_seconds: The time that the waits took.
    """

    disk_hits: int = 0
    server_hits: int = 0
    waits: int = 0
    disk_errors: int = 0
    server_errors: int = 0
    too_large_to_share: int = 0
    saved_seconds: float = 0.0
    key_seconds: float = 0.0
    read_seconds: float = 0.0
    write_seconds: float = 0.0
    wait_seconds: float = 0.0

    @property
    def net_seconds(self) -> float:
        """The time saved, less the waits and ircache's own time. It is negative when cold."""
        spent = self.key_seconds + self.read_seconds + self.write_seconds + self.wait_seconds
        return self.saved_seconds - spent


@_loads_older_pickles
@dataclass(frozen=True, slots=True)
class CacheStats:
    """What `cache_stats()` returns: totals since decoration, which `cache_clear()` does not reset.

    `bypasses` counts by `BypassReason`, and `evictions` by `EvictionCause`. `size` is the number
    of entries in all `scopes`. `storage` is None unless the cache is persistent.
    """

    name: str
    hits: int
    misses: int
    bypasses: Mapping[str, int]
    evictions: Mapping[str, int]
    size: int
    scopes: int
    body_seconds: float
    storage: StorageStats | None = None

    @property
    def calls(self) -> int:
        """Hits, misses and bypasses together."""
        return self.hits + self.misses + sum(self.bypasses.values())


@dataclass(frozen=True, slots=True)
class EntryInfo:
    """One entry, as `cache_entries()` lists it. `key` describes it, and `age` is in seconds."""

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


@_loads_older_pickles
@dataclass(frozen=True, slots=True)
class CallEvent:
    """A hit, miss or bypass. `detail` describes the key, or the cause of a bypass.

    A persistent cache also gives the `source` of a hit, whether the call `waited` for another
    caller's result, and the number of `storage_errors` that it met.
    """

    cache: str
    kind: Outcome
    detail: str
    reason: BypassReason | None = None
    source: Source | None = None
    waited: bool = False
    storage_errors: int = 0


@dataclass(frozen=True, slots=True)
class EvictionEvent:
    """An entry has left `cache`, after `hits` hits and `age` seconds. `key` describes it."""

    cache: str
    cause: EvictionCause
    scope: ScopeKind
    key: str
    hits: int
    age: float
    kind: Literal["eviction"] = "eviction"
