"""Which functions and classes are known to depend on nothing that a recording cannot see."""

import re
from collections.abc import Iterable
from types import FunctionType
from typing import Any

from ..._core.function import CachedFunction
from ..key.definitions import behind_wrappers, is_native_class
from ..key.origins import OURS
from ..key.values import LRU_CACHE
from ..reads.manifest import Refusal
from .values import StrictEncoder, full_name

# These are the modules and names that a kernel's own code may use, besides the DSL's. What they
# read of files and of the environment is recorded.
is_pure = re.compile(
    r"""
    (_?(abc|bisect|collections|contextvars|functools|hashlib|heapq|io|json|operator|string|struct
        |typing|warnings|weakref|blake2|md5|sha\w*|sre)
      |_collections_abc|ast|c?math|contextlib|copy|dataclasses|enum|fractions|itertools|keyword
      |logging|numbers|pathlib|re|reprlib|namedtuple_\w+|textwrap|types|typing_extensions|annotationlib|__future__)\..*
    |builtins\.(?!(__import__|breakpoint|compile|eval|exec|globals|input)$).*
    |inspect\.(signature|Signature|Parameter|_ParameterKind|_empty|is\w+|unwrap|getattr_static)
    |os\.(getenv|_Environ|PathLike)|posix\.(fspath|listdir)
    |(posix|generic)path\.(join|basename|dirname|split\w*|normpath|exists|isfile|isdir)
    |sys\.(version|float)_info
    |_thread\.(_local|lock|RLock|allocate_lock)
    |numpy\.(u?int\d+|float\d+|bool_?|generic|integer|floating|ndarray|ufunc|dtypes?\b.*)
    |torch\.(dtype|Size|Tensor|device)
    |cuda\.bindings\.\w+\.(CU|cuda)[a-zA-Z]\w*(?<!Get)
    """,
    re.VERBOSE,
).fullmatch

# Code with one of these attributes looks at frames, at all of a program's objects, at what the
# file system says besides contents, or at where the process runs.
REFLECTION = frozenset(
    (
        *("__globals__", "__subclasses__", "__builtins__", "f_back", "f_globals", "f_locals"),
        *("st_mtime", "st_mtime_ns", "st_ctime", "st_ctime_ns", "st_atime", "st_ino"),
        *("cwd", "absolute", "resolve", "home", "expanduser"),
    )
)


def check(objects: Iterable[Any], encoder: StrictEncoder, place: str, is_users: bool) -> None:
    """Raise `Refusal` for a function or class that the code at `place` may not use.

    Python code of the user's and the DSL's is recorded when it runs, so any code may use that.
    """
    origins = encoder.origins
    for obj in map(behind_wrappers, objects):
        cls = type(obj)
        is_wrapper = cls is staticmethod or cls is LRU_CACHE or issubclass(cls, CachedFunction)
        if is_wrapper or not callable(obj) or not hasattr(obj, "__name__"):
            continue
        if encoder.dsl.queries.fullmatch(name := full_name(obj)):
            raise Refusal(f"{place} asks the device, through {name}")
        if is_users and not (is_pure(name) or name.startswith(f"{OURS}.")):
            is_python = cls is FunctionType or (issubclass(cls, type) and not is_native_class(obj))
            origin = origins.of_definition(obj) if is_python else origins.of_name(name)
            if not (origin.package or (is_python and not origin.is_library)):
                raise Refusal(f"{place} uses {name}, which is not known to be pure")
