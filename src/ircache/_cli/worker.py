"""What the flags of `ircache run` do in each process that uses a DSL or a cache."""

import contextlib
import functools
import sys
from collections.abc import Collection

from .._report.run import RunCounts


def start(folder: str, flag: str, flags: Collection[str]) -> None:
    """Count this process in the run's folder, and install the integration of a flag that is set."""
    # A persistent body may be the first to import the DSL, and does not depend on this.
    tracing = sys.modules.get("ircache._persistent.reads.tracing")
    with getattr(tracing, "suspended", contextlib.nullcontext)():
        counts = _counts(folder)
        try:
            if flag in flags:
                install(flag, flags)
        except (ImportError, RuntimeError, ValueError) as error:
            counts.log("note", f"{flag} had no effect in {sys.executable}: {error}")


def install(flag: str, flags: Collection[str]) -> None:
    """Install the integration that `--cute` or `--iree` stands for."""
    if flag == "--iree":
        from ..integrations import iree

        iree.install()
    else:
        from ..integrations import cute

        options = {"--persistent": "persistent", "--skip-tracing": "skip_tracing"}
        cute.install(**{name: True for option, name in options.items() if option in flags})


@functools.cache
def _counts(folder: str) -> RunCounts:
    counts = RunCounts(folder)
    counts.start()
    return counts
