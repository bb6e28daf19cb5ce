"""The time that each cache has saved, and what the report says below its table."""

import sys
from collections.abc import Iterator
from typing import NamedTuple

from .._core.metrics import Cause, Total, has_forked
from .._core.records import BypassReason, EvictionCause
from .._core.switches import is_checking
from .text import duration, plural

# Below these, a rate or a time says little.
_ENOUGH_MISSES = 20
_ENOUGH_SECONDS = 0.001
_DOUBTFUL_SECONDS = 0.05
_MOST_MISSES_SHOWN = 3

_REMEDIES: dict[str, str] = {
    BypassReason.DISABLED: "IRCACHE_DISABLE and ircache.disabled() do that.",
    BypassReason.UNKEYABLE: "Teach it with register_key(), or leave it out with ignore= or key=.",
    BypassReason.SCOPE_TOO_WIDE: "It can be cached only inside the `with` of that IR.",
    BypassReason.BUILT_ELSEWHERE: "Pass that insertion point as ip=, or enter it around the call.",
    BypassReason.SIDE_EFFECT: "If one run can stand for all, as for a pure call, give pure=True.",
    BypassReason.EDITING: "Keep edits and passes out of cached calls, and the reverse.",
    BypassReason.MUTABLE_ARGUMENT: "Have the body work on a copy.",
    BypassReason.ONE_SHOT: "Return something that can be used twice, such as a tuple.",
    BypassReason.TOO_LARGE: "Return less, or give the policy a larger maxsize.",
}
_PERSISTENT_REMEDIES = _REMEDIES | {
    # The details of these three already say what to do.
    BypassReason.UNKEYABLE: "",
    BypassReason.UNVERIFIABLE: "",
    BypassReason.UNSTORABLE: "",
    BypassReason.DISABLED: "IRCACHE_DISABLE, ircache.disabled() and a compiler's dumps do that.",
    BypassReason.TOO_LARGE: "Return a smaller result, or raise that limit if it is a setting.",
}

STOCK_CUTE = (
    "CuTe DSL was imported without ircache's integration, so it used its own cache. Use "
    "`ircache run --cute`, or call ircache.integrations.cute.install() before the import."
)
CHECK_MODE = "Check mode ran the body on each hit too. It slows lookups, so the time saved is low."
_CUTE_DECORATOR = "cutlass._mlir_helpers.lru_cache_ir"


class Savings(NamedTuple):
    """In seconds: the work that hits avoided, and ircache's own time."""

    avoided: float
    overhead: float

    @property
    def net(self) -> float:
        return self.avoided - self.overhead


def savings(total: Total) -> Savings:
    avoided, overhead = total.least_avoided, total.overhead_seconds
    if storage := total.stats.storage:  # Caches of both kinds may share a name.
        avoided += storage.saved_seconds
        overhead += storage.saved_seconds - storage.net_seconds
    return Savings(avoided, overhead)


def advise(total: Total) -> list[str]:
    """Sentences about one cache, each to follow its name and a colon."""
    if total.stats.storage:
        return [*_on_storage(total), *_on_causes(total)]
    causes = [*_on_bypasses(total), *_on_edits(total), *_on_misses(total)]
    if total.unchecked:
        hits = plural(total.unchecked, "hit", "hits")
        causes.append(f"check mode passed over {hits}, since the body moves or frees IR.")
    return [*causes, *_on_overhead(total)]


def _on_bypasses(total: Total) -> Iterator[str]:
    stats = total.stats
    for reason, remedy in _REMEDIES.items():
        if count := stats.bypasses[reason]:
            yield (
                f"{count:,} of {stats.calls:,} calls skipped the cache; "
                f"in the last, {total.details.get(reason, reason).removesuffix('.')}. {remedy}"
            ).rstrip()


def causes_of(total: Total) -> list[Cause]:
    """The different causes of a persistent cache's latest misses and bypasses, as text."""
    return [*{cause._replace(detail=str(cause.detail)): None for cause in total.causes}]


def _on_causes(total: Total) -> Iterator[str]:
    stats, causes = total.stats, causes_of(total)
    for kind, count in {"miss": stats.misses, **stats.bypasses}.items():
        alike = [cause for cause in causes if cause.kind == kind]
        shown = alike[-_MOST_MISSES_SHOWN:] if kind == "miss" else alike
        if count:
            verb = "missed" if kind == "miss" else "skipped the cache"
            yield " ".join(
                [
                    f"{count:,} of {stats.calls:,} calls {verb}.",
                    *(f"At {place}, {str(text).removesuffix('.')}." for _, text, place in shown),
                    _PERSISTENT_REMEDIES.get(kind, ""),
                ]
            ).rstrip()


def _mostly_misses(total: Total) -> bool:
    return total.stats.misses >= _ENOUGH_MISSES and total.stats.hits < total.stats.calls / 2


def _explains_the_misses(total: Total, cause: EvictionCause) -> bool:
    return _mostly_misses(total) and total.stats.evictions[cause] > total.stats.misses / 2


def _on_edits(total: Total) -> Iterator[str]:
    if count := total.stats.evictions[EvictionCause.INVALIDATED]:
        last = total.details.get(EvictionCause.INVALIDATED)
        text = f"edits ended {plural(count, 'entry', 'entries')}"
        text += f"; the last was {last}." if last else "."
        if _explains_the_misses(total, EvictionCause.INVALIDATED):
            text += " Make the edits after building, or use scope='context' for types."
        yield text


def _on_misses(total: Total) -> Iterator[str]:
    evictions = total.stats.evictions
    if not _mostly_misses(total) or _explains_the_misses(total, EvictionCause.INVALIDATED):
        return
    if _explains_the_misses(total, EvictionCause.SIZE):
        count = evictions[EvictionCause.SIZE]
        yield f"{count:,} entries were evicted for room. If calls repeat, maxsize is too small."
    elif _explains_the_misses(total, EvictionCause.EXPIRED):
        count = evictions[EvictionCause.EXPIRED]
        yield f"{count:,} entries expired. If calls repeat, ttl is too short."
    elif total.late_repeats > total.stats.misses / 4:
        yield (
            "its scopes are too short: calls repeat after their scope has closed. Where they "
            "build in one block, enter one InsertionPoint for many calls, or pass the same one as "
            "ip=. For types, give a wider scope=."
        )
    elif not total.stats.hits:
        yield "no call has hit. cache_explain() says why a call would miss."


def _on_overhead(total: Total) -> Iterator[str]:
    stats, (avoided, overhead) = total.stats, savings(total)
    if total.most_avoided > 2 * avoided + _DOUBTFUL_SECONDS:
        yield (
            "its body ran only once, or its runs took very different times, so it may have saved "
            "more than is shown. To find out, time a run with IRCACHE_DISABLE=1."
        )
    is_distorted = is_checking() or stats.bypasses[BypassReason.DISABLED] > stats.calls / 2
    if is_distorted or overhead < _ENOUGH_SECONDS or overhead < total.most_avoided / 2:
        return
    text = f"the cache took {duration(overhead)}, and its hits avoided {duration(avoided)}."
    if total.stats.hits >= total.stats.calls / 2:
        yield f"{text} For so quick a body, a plain dict is faster."
    elif overhead > total.most_avoided:
        yield f"{text} The program is faster without it."


def _on_storage(total: Total) -> Iterator[str]:
    storage = total.stats.storage
    assert storage
    avoided, overhead = savings(total)
    text = f"persistent, with {plural(storage.disk_hits, 'hit', 'hits')} on disk"
    if storage.server_hits:
        text += f" and {storage.server_hits:,} on the server"
    yield f"{text}. It avoided {duration(avoided)} of compiling, and took {duration(overhead)}."
    if storage.waits:
        calls = plural(storage.waits, "call", "calls")
        yield f"{calls} waited {duration(storage.wait_seconds)} for another caller's result."
    for count, place in ((storage.disk_errors, "folder"), (storage.server_errors, "server")):
        if count:
            yield (
                f"{plural(count, 'use', 'uses')} of the {place} failed, or found an entry that is "
                f"damaged or has another IRCACHE_SECRET."
            )
    if count := storage.too_large_to_share:
        yield f"{plural(count, 'result was', 'results were')} too large for the server."


def uses_stock_cute() -> bool:
    decorator = getattr(sys.modules.get(_CUTE_DECORATOR), "lru_cache_ir", None)
    return decorator is not None and not decorator.__module__.startswith("ircache")


def caveats() -> Iterator[str]:
    """What the counts of this process leave out."""
    if uses_stock_cute():
        yield STOCK_CUTE
    # multiprocessing and loky import a module named like this when they first start a process.
    if has_forked() or any(".popen_" in name for name in list(sys.modules)):
        yield "Calls in worker processes are left out. `ircache run` adds them up."
    if is_checking():
        yield CHECK_MODE
