"""What inspection hands out. None of it holds an IR handle, so it is safe to keep and print."""

import enum
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

from . import public

ScopeKind: TypeAlias = Literal["insertion_point", "module", "context", "process", "disk"]
Outcome: TypeAlias = Literal["hit", "miss", "bypass"]
Source: TypeAlias = Literal["disk", "server"]


@public
class EvictionCause(enum.StrEnum):
    """Why an entry left its cache. Each member is also a str, such as `"size"`.

    Example:
        >>> ircache.EvictionCause.SIZE == "size"
        True
    """

    SIZE = "size"
    EXPIRED = "expired"
    COLLECTED = "collected"
    SCOPE_CLOSED = "scope_closed"
    INVALIDATED = "invalidated"
    CLEARED = "cleared"


@public
class BypassReason(enum.StrEnum):
    """Why a call skipped the cache. Each member is also a str, such as `"unkeyable"`.

    Example:
        >>> ircache.BypassReason.UNKEYABLE == "unkeyable"
        True
    """

    DISABLED = "disabled"
    EDITING = "editing"
    UNKEYABLE = "unkeyable"
    SCOPE_TOO_WIDE = "scope_too_wide"
    MUTABLE_ARGUMENT = "mutable_argument"
    ONE_SHOT = "one_shot"
    TOO_LARGE = "too_large"
    REENTRANT = "reentrant"
    BUILT_ELSEWHERE = "built_elsewhere"
    UNVERIFIABLE = "unverifiable"
    UNSTORABLE = "unstorable"
    SIDE_EFFECT = "side_effect"


class Bypass(NamedTuple):
    """The reason that one call skips the cache, and its cause in words."""

    reason: BypassReason
    detail: str

    def explanation(self) -> "Explanation":
        return Explanation("bypass", self.detail, self.reason)


@public
class CacheMiss(Exception):
    """A persistent cache would have to compile, and `IRCACHE_ON_MISS=error` forbids that.

    The message names the cache, and gives the reason for the miss or the bypass.

    Example:
        >>> import os, unittest.mock
        >>> @ircache.persistent_cache_ir(name="build")
        ... def build(target):
        ...     return f"a kernel for {target}"
        >>> kernel = build("cpu")
        >>> with unittest.mock.patch.dict(os.environ, IRCACHE_ON_MISS="error"):
        ...     build("gpu")
        Traceback (most recent call last):
        ircache.CacheMiss: ...build missed: the nearest entry differs in parameter 'target'
    """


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


@public
class CacheInfo(NamedTuple):
    """The `hits` and `misses`, as in `functools`.

    `currsize` sums the live scopes, and `maxsize` bounds each.

    Example:
        >>> ircache.lru_cache_ir(abs).cache_info()
        CacheInfo(hits=0, misses=0, maxsize=128, currsize=0)
    """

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
        key_seconds: The time that ircache spent on keys, and on recording what bodies read.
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


@public
@dataclass(frozen=True, slots=True)
class CacheStats:
    """What `cache_stats()` returns: totals since decoration, which `cache_clear()` does not reset.

    Beside its `name`, `hits` and `misses`, a cache counts `bypasses` by `BypassReason`, and
    `evictions` by `EvictionCause`. `size` is the number of entries in all `scopes`, and
    `body_seconds` is the time that the body has run. `storage` is None unless it is persistent.

    Example:
        >>> cached = ircache.lru_cache_ir(name="abs")(abs)
        >>> cached(-1), cached(-1), cached.cache_stats().hits
        (1, 1, 1)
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


@public
@dataclass(frozen=True, slots=True)
class EntryInfo:
    """One entry, as `cache_entries()` lists it.

    `scope` is the kind of scope that it is in, and `key` describes its arguments. It has had
    `hits` hits in its `age` seconds.

    Example:
        >>> cached = ircache.lru_cache_ir(name="abs")(abs)
        >>> cached(-1), cached.cache_entries()[0].key
        (1, '(-1)')
    """

    scope: ScopeKind
    key: str
    hits: int
    age: float


@public
@dataclass(frozen=True, slots=True)
class Explanation:
    """The `outcome` that a call would have, with `detail` on why. A bypass also has a `reason`.

    Example:
        >>> print(ircache.lru_cache_ir(abs).cache_explain(-1))
        miss: this process scope has no entries
    """

    outcome: Outcome
    detail: str
    reason: BypassReason | None = None

    def __str__(self) -> str:
        return f"{self.outcome}: {self.detail}"


@public
@dataclass(frozen=True, slots=True)
class CallEvent:
    """A call of the named `cache`, whose `kind` is "hit", "miss" or "bypass".

    `detail` describes the key, or the cause of a bypass, which also has a `reason`.

    A persistent cache also gives the `source` of a hit, whether the call `waited` for another
    caller's result, the number of `storage_errors` that it met, and the `explanation` of a miss.

    Example:
        >>> cached = ircache.lru_cache_ir(name="abs")(abs)
        >>> with ircache.subscribe(lambda event: print(event.cache, event.kind, event.detail)):
        ...     result = cached(-1)
        abs miss (-1)
    """

    cache: str
    kind: Outcome
    detail: str
    reason: BypassReason | None = None
    source: Source | None = None
    waited: bool = False
    storage_errors: int = 0
    explanation: str | None = None


@public
@dataclass(frozen=True, slots=True)
class EvictionEvent:
    """An entry has left a `scope` of the named `cache`, after `hits` hits and `age` seconds.

    `key` describes it, and `cause` says why. `kind` tells this from a `CallEvent`.

    Example:
        >>> cached = ircache.lru_cache_ir(1, on_evict=lambda e: print(e.cause, e.key))(abs)
        >>> results = cached(-1), cached(-2)
        size (-1)
        >>> cached.cache_clear()
        cleared (-2)
    """

    cache: str
    cause: EvictionCause
    scope: ScopeKind
    key: str
    hits: int
    age: float
    kind: Literal["eviction"] = "eviction"
