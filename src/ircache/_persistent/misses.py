"""Why a step has to run, and what `IRCACHE_ON_MISS` does about it."""

import contextlib
import functools
import sys
import time
from collections.abc import Iterator, Mapping, Sequence

from .._core.differences import nearest
from .._core.records import CacheMiss
from .key.keys import differences
from .reads.manifest import Read, describe
from .storage.neighbours import keys_near
from .storage.settings import OnMiss, Settings

_MOST_NAMED = 5
_INFO = 20


class Miss:
    """Its `str()` is the reason for a miss. No other entry is read until that is asked for.

    It holds only digests and names, so the report may keep it.

    Args:
        name: The name of the entry that was looked for.
        digests: The digest of each part of the key, by its label.
        failures: The reads that no longer hold, for each entry of this key.
        damage: What is wrong with the entry, if one was found that cannot be used.
        unusable: The kinds of store that failed, such as "server".
    """

    def __init__(
        self,
        settings: Settings,
        name: str,
        digests: Mapping[str, str],
        failures: Sequence[Mapping[Read, str]],
        damage: str | None,
        unusable: Sequence[str],
    ) -> None:
        self._settings, self._name, self._digests = settings, name, digests
        self._changed = list(min(failures, key=len, default=()))
        self._damage, self._unusable = damage, unusable
        self._time = time.time()

    def __str__(self) -> str:
        return self._reason

    @functools.cached_property
    def _reason(self) -> str:
        failed = (f"the {kind} could not be used" for kind in self._unusable)
        return self._damage or ", and ".join([self._difference(), *failed])

    def _difference(self) -> str:
        labels = list(dict.fromkeys(map(describe, self._changed))) or self._changed_parts()
        if labels is None:
            also = ", and none was found in a remote store" if self._settings.remotes else ""
            return f"{self._settings.directory} has no entries for this function{also}"
        if not labels:
            return "the nearest entry has the same parts, but its key was made by another recipe"
        if len(labels) > _MOST_NAMED:
            labels[_MOST_NAMED:] = [f"{len(labels) - _MOST_NAMED} more"]
        return f"the nearest entry differs in {', '.join(labels)}"

    def _changed_parts(self) -> list[str] | None:
        """How the nearest key differs. None if the function has no entries."""
        now, best = time.time(), None
        for keys in keys_near(self._settings, self._name):
            # An entry that was made since, as by this very call, explains nothing.
            earlier = [key for key in keys if not self._time <= key.created <= now]
            # The oldest wins a tie, since a newer one may have missed for the same cause.
            earlier.sort(key=lambda key: key.created)
            if (differing := nearest(self._digests, (key.parts for key in earlier))) is not None:
                labels = differences(self._digests, differing)
                best = labels if best is None else min(best, labels, key=len)
                if len(best) <= 1:  # The next store has none that is nearer.
                    break
        return best


def tell(on_miss: OnMiss, what: str, reason: object) -> None:
    """Log what a call did, and why. `reason` is read only if somebody is listening."""
    # A program that has not imported `logging` has no handler.
    if get_logger := getattr(sys.modules.get("logging"), "getLogger", None):
        logger = get_logger("ircache")
        if logger.isEnabledFor(_INFO):
            logger.info("%s: %s", what, str(reason))
    if on_miss == "explain":
        # The stream may be closed or missing. One write keeps the lines of two workers apart.
        with contextlib.suppress(OSError, ValueError, AttributeError):
            sys.stderr.write(f"ircache: {what}: {reason}\n")
            sys.stderr.flush()


@contextlib.contextmanager
def leading_to(what: str, reason: object) -> Iterator[None]:
    """Add the reason for running a step to a `CacheMiss` from a compile inside it."""
    try:
        yield
    except CacheMiss as error:
        error.args = (f"{str(error).removesuffix('.')}. Before that, {what}: {reason}",)
        raise
