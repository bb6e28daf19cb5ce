"""What earlier recordings in this process have learned.

A library hides reads behind caches of its own: its second call may read no file and run little
code. So what a package read once counts in each later recording that uses the package.
"""

import dataclasses
import weakref
from collections import defaultdict
from typing import Any

from ..key.bytecode import Chain
from ..key.origins import Origin
from .manifest import Read


@dataclasses.dataclass
class PackageHistory:
    """What one package's code has read. The user's code has the history of the package ""."""

    # Each is a module and a chain.
    settings: set[tuple[str, Chain]] = dataclasses.field(default_factory=set)
    packages: set[Origin] = dataclasses.field(default_factory=set)
    # These have the latest digest that it saw, of each variable and of each aspect of a path.
    variables: dict[str, str] = dataclasses.field(default_factory=dict)
    paths: dict[tuple[str, str], tuple[str, str]] = dataclasses.field(default_factory=dict)


of_package: defaultdict[str, PackageHistory] = defaultdict(PackageHistory)

# These are the leaves of each setting that a body has changed. Each has the digests that the
# library is known to give it, or None if it may have any.
changing: dict[tuple[str, Chain], dict[str, tuple[str, ...] | None]] = {}

# These are the modules that a body has imported, each with the leaves of its globals at that time.
imported: dict[str, dict[str, object]] = {}

# These are the keys of the results that a body has put into each `functools` cache.
filled: "weakref.WeakKeyDictionary[Any, set[str]]" = weakref.WeakKeyDictionary()

# This has the first digest of each of the user's globals, by the `id` of its module's globals.
first_digests: dict[tuple[int, Read], str] = {}


# These are the variables that a body has set, each with its digests before and after.
assigned: dict[Read, tuple[str, str]] = {}
