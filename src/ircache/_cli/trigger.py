"""Loads ircache in a process under `ircache run`, just before its first DSL or cache.

Every Python process of the run executes this file, so it imports next to nothing.
"""

import os
import sys
from importlib.machinery import ModuleSpec

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from types import ModuleType
    from typing import Any

_FOLDER, _FLAGS = os.environ["IRCACHE_RUN_COUNTS"], os.environ.get("IRCACHE_RUN_FLAGS", "").split()
# This has each module that is waited for, and the flag for its integration, if any.
# Prometheus's is among them, since it would otherwise move the counts to a folder of its own.
_waiting = {
    "cutlass": "--cute",
    "ircache._core.function": "",
    "ircache.integrations.prometheus": "",
}
if "--iree" in _FLAGS:
    _waiting["iree.compiler"] = "--iree"


class _Finder:
    def find_spec(
        self, name: str, path: "Sequence[str] | None" = None, target: "ModuleType | None" = None
    ) -> ModuleSpec | None:
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :] if name in _waiting else ():
            if spec := hasattr(finder, "find_spec") and finder.find_spec(name, path, target):
                if hasattr(spec.loader, "exec_module"):
                    spec.loader = _Loader(spec.loader)  # type: ignore[assignment]
                return spec
        return None


class _Loader:
    """A finder must not import, since it holds the global import lock. So the loader does that."""

    def __init__(self, loader: "Any") -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> "Any":
        return getattr(self._loader, name)

    def create_module(self, spec: ModuleSpec) -> "Any":
        from importlib.util import find_spec

        if (flag := _waiting.pop(spec.name, None)) is not None:
            _start(flag)
        # The module is found again, since the integration may have a finder that waits for it.
        if spec.name not in sys.modules and (found := find_spec(spec.name)):
            spec.__dict__, self._loader = found.__dict__, found.loader
        return self._loader.create_module(spec)


def _start(flag: str) -> None:
    if _has_this_ircache():
        __import__("ircache._cli.worker", fromlist=["start"]).start(_FOLDER, flag, _FLAGS)
    elif flag in _FLAGS or not flag:
        import contextlib
        import json

        note = f"{sys.executable} lacks this release of ircache, so its processes are left out."
        with contextlib.suppress(OSError), open(f"{_FOLDER}/log", "a") as log:
            log.write(json.dumps(["note", note]) + "\n")


def _has_this_ircache() -> bool:
    """Compare the files that have the version. To import another release could change a binding."""
    from importlib.util import find_spec

    ours = os.path.dirname(os.path.dirname(__file__)) + "/__init__.py"
    theirs = getattr(find_spec("ircache"), "origin", None) or ""
    if ours == theirs:
        return True
    try:
        with open(ours, "rb") as one, open(theirs, "rb") as other:
            return one.read() == other.read()
    except OSError:
        return False


sys.meta_path.insert(0, _Finder())
