"""Choosing between pickling a cached function by name and by value."""

import operator
import sys
from types import FrameType
from typing import Any


def pickles_by_name(function: Any, pickler: FrameType | None) -> bool:
    """Whether the pickler that runs in this frame would store a plain function by its name."""
    try:
        found = operator.attrgetter(function.__qualname__)(sys.modules[function.__module__])
    except (AttributeError, KeyError):
        return False
    if found is not function:
        return False
    parts = function.__module__.split(".")
    packages = {".".join(parts[:count]) for count in range(1, len(parts) + 1)}
    return packages.isdisjoint(_sent_by_value(pickler))


def _sent_by_value(pickler: FrameType | None) -> set[str]:
    """The modules whose functions this pickler sends by value.

    `__reduce__` is not told who calls it, and Ray, joblib and PySpark each have a copy of
    cloudpickle under another name, so the calling frame is the only way to know.
    """
    package = str(pickler and pickler.f_globals.get("__package__"))
    if package.rpartition(".")[2] != "cloudpickle":
        return set()
    registered = getattr(
        sys.modules.get(f"{package}.cloudpickle"), "list_registry_pickle_by_value", set
    )
    return {"__main__", *registered()}
