"""The names under which classes print and pickle. They must outlast any move of the source."""

import sys
from types import ModuleType

from .._observe import Counts, Total

# Pickles made by 0.1.0 name these modules.
_FORMER_MODULES = (
    "_decorators",
    "_fingerprint",
    "_function",
    "_inspection",
    "_lifetimes",
    "_names",
    "_records",
    "_registry",
    "_report",
    "_rules",
)
# These classes are not public, but pickles of public ones contain them.
_PARTS = {Counts: "ircache._records", Total: "ircache._registry"}


def publish_names(package_name: str) -> None:
    """Name each public object after the package, and keep the former names loadable."""
    package = sys.modules[package_name]
    public = {name: getattr(package, name) for name in package.__all__}
    for obj, module in (dict.fromkeys(public.values(), package_name) | _PARTS).items():
        obj.__module__ = module
    for name in _FORMER_MODULES:
        former = ModuleType(f"{package_name}.{name}")
        vars(former).update(public, **{cls.__name__: cls for cls in _PARTS})
        sys.modules[former.__name__] = former
