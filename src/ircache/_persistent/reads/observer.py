"""The present digest of each kind of read. Recording and checking both ask here."""

import builtins
import contextlib
import functools
import inspect
import os
import stat
import sys
from collections.abc import Callable, Iterable, Sequence
from types import FunctionType, ModuleType
from typing import Any

from ..._core.contents import defines
from ..._ir.binding import binding_named, classify, context_settings, current_location
from ..._ir.fingerprint import fingerprint
from ..key.bytecode import Chain
from ..key.definitions import MISSING, own_name, plain_attribute, usual_name
from ..key.keys import Key, sharing
from ..key.origins import Origins, find_module, namespace_of, records_in
from ..key.parts import Opaque
from ..key.syntax import file_syntax
from ..key.values import LRU_CACHE, is_atom
from ..storage.memo import DiskMemo
from .ambient import NATIVE_SETTINGS, remembered
from .binaries import binary_digest
from .digests import file_digest, short_digest
from .manifest import Manifest, Read
from .packages import is_script, loaded_libraries, package_digest, package_with
from .places import Place, Places, package_root
from .settings import Leaves, leaves_of
from .snapshots import kept

# These stand in for a digest.
NOT_LOADED, UNBOUND, ABSENT, UNREADABLE = "not loaded", "unbound", "absent", "unreadable"
# A library's own caches are many and large, and one that holds a setting is small.
_LONGEST_LIBRARY_MEMO = 16


class Observer:
    """Looks at the process as it is at one moment. It reads each thing once, and imports nothing.

    Attributes:
        reached: The objects with an identity that the digest of each global has covered.
    """

    def __init__(self, key: Key, memo: DiskMemo) -> None:
        self.encoder, self.origins, self.memo = key.encoder, key.encoder.origins, memo
        self.places = Places(self.origins.home)
        self.reached: dict[Read, list[Any]] = {(): key.reached}
        self.encoder.respell = self.places.respell
        self._digests: dict[Read, str] = {}
        self._kept = kept()
        self._leaves: dict[Read, Leaves] = {}
        self._leaves_by_value: dict[int, Leaves] = {}
        # Leaves depend on these too, since they decide what is the user's.
        self._viewer = id(self.origins.home), self.places.project
        self._memos: dict[int, dict[str, str]] = {}
        self._native: dict[str, dict[str, object]] = {}

    def observe(self, read: Read) -> str:
        """The digest of a read now. Raises `Opaque` for a global of the user's that has none."""
        if (digest := self._digests.get(read)) is None:
            try:
                digest = getattr(self, f"read_{read[0]}")(*read[1:])
            except Opaque:
                raise
            except Exception:  # The read comes from an entry, and may be of anything.
                digest = UNREADABLE
            self._digests[read] = digest
        return digest

    def failures(self, manifest: Manifest) -> dict[Read, str]:
        """The reads that do not hold, with their present digests."""
        found = {}
        for read, accepted in manifest.reads.items():
            try:
                digest = self.observe(read)
            except Opaque:
                digest = UNREADABLE
            if digest not in accepted:
                found[read] = digest
        return found

    def namespace(self, module: str) -> dict[str, Any] | None:
        """A module's globals. The cached function's own module has no name here."""
        return namespace_of(module) if module else self.origins.home

    def value(self, module: str, chain: Chain) -> Any:
        """Raises `TypeError` if the module is not loaded."""
        namespace: Any = self.namespace(module)
        value = (
            namespace[chain[0]] if chain[0] in namespace else vars(builtins).get(chain[0], MISSING)
        )
        for name in chain[1:]:
            value = plain_attribute(value, name)
        return value

    def read_global(self, module: str, chain: Chain) -> str:
        """A global of the user's, or one of the standard library's that the user's code names."""
        if self.namespace(module) is None:
            return NOT_LOADED
        value = self.value(module, chain)
        if is_unbound(value, module, chain):
            return UNBOUND
        digest = self.encoder.digest(
            usual_name(value) if chain == ("__name__",) else value, ".".join(chain)
        )
        self.reached["global", module, chain] = digest.reached
        return digest.hex

    def leaves(self, module: str, chain: Chain) -> Leaves | None:
        """The leaves of a library's global, or None if its module is not loaded."""
        read = "setting", module, chain
        if (leaves := self._leaves.get(read)) is None:
            if (namespace := namespace_of(module)) is None:
                return None
            value = namespace.get(chain[0], MISSING)
            for name in chain[1:]:
                value = found if is_atom(found := native_attribute(value, name)) else MISSING
            value = MISSING if is_unbound(value, module, chain) else value
            # The body may change an object under one name before its code has named the next.
            if not (leaves := self._leaves_by_value.get(id(value))):
                leaves = leaves_of((self._viewer, read), value, self.encoder, self._kept)
            self._leaves[read] = self._leaves_by_value[id(value)] = leaves
            self.reached[read] = leaves.reached
        return leaves

    def texts(self, module: str, chain: Chain) -> dict[str, str]:
        leaves = self.leaves(module, chain)
        return leaves.texts if leaves else {}

    def read_setting(self, module: str, chain: Chain, left_out: tuple[str, ...] = ()) -> str:
        if not (leaves := self.leaves(module, chain)):
            return NOT_LOADED
        return UNBOUND if leaves.value is MISSING and not left_out else leaves.digest(left_out)

    def read_leaf(self, module: str, chain: Chain, path: str) -> str:
        """One leaf that the library changes by itself, between a few known values."""
        texts = self.texts(module, chain)
        return short_digest(texts[path]) if path in texts else ABSENT

    def read_names(self, module: str) -> str:
        """Which globals a module has, where code uses it whole."""
        if (namespace := self.namespace(module)) is None:
            return NOT_LOADED
        return short_digest(repr(sorted(data_names(namespace, self.origins))))

    def memos(self, holder: Read) -> list[Any]:
        """The `functools` caches that a global holds, or that the key does if `holder` is empty."""
        if holder and holder[0] == "global":
            self.observe(holder)
        elif holder:
            self.leaves(*holder[1:])
        return [obj for obj in self.reached.get(holder, ()) if type(obj) is LRU_CACHE]

    def home_of(self, memo: Any) -> tuple[Read, int] | None:
        """Where a library defines a `functools` cache. That is loaded whenever the cache exists."""
        found = own_name(memo)
        if found and self.origins.of_name(found[0]).is_library and "." not in found[1]:
            return ("setting", found[0], (found[1],)), 0
        return None

    def memo_items(self, memo: Any) -> dict[str, str]:
        """The digest of each result that a `functools` cache holds, by that of its arguments."""
        if (items := self._memos.get(id(memo))) is None:
            items = self._memos[id(memo)] = {}
            is_users = not self.origins.of_name(memo.__module__).is_library
            is_read = is_users or memo.cache_info().currsize <= _LONGEST_LIBRARY_MEMO
            for key, result in remembered(memo).items() if is_read else ():
                pair = tuple(key) if isinstance(key, list) else key, result
                if is_users or all(map(_is_plain, pair)):
                    with contextlib.suppress(Opaque):
                        items[self.encoder.digest(pair[0]).hex] = self.encoder.digest(result).hex
        return items

    def read_memo(self, holder: Read, index: int, key: str, name: str) -> str:
        if holder and self.namespace(holder[1]) is None:
            return NOT_LOADED
        memos = self.memos(holder)
        return self.memo_items(memos[index]).get(key, ABSENT) if index < len(memos) else ABSENT

    def read_sharing(self, *globals_: Read) -> str:
        """Which of the objects in the key and in these globals are one object."""
        for read in globals_:
            self.observe(read)
        reached = (obj for read in ((), *globals_) for obj in self.reached.get(read, ()))
        return short_digest(repr(sharing(reached)))

    def read_subclasses(self, *bases: tuple[str, str]) -> str:
        """The user's subclasses of these classes, which a library can find without their names."""
        found = [self.value(module, (name,)) for module, name in bases if self.namespace(module)]
        found = [cls for cls in found if isinstance(cls, type)]
        for cls in found:
            found += type.__subclasses__(cls)
        # A binding has thousands of classes in a few modules.
        modules = {cls.__module__ for cls in found}
        others = {module for module in modules if not self.origins.of_name(module).is_library}
        found = [cls for cls in found if cls.__module__ in others]
        users = [cls for cls in found if not self.origins.of_definition(cls).is_library]
        digest = self.encoder.digest(tuple(users), "__subclasses__()")
        self.reached["subclasses", *bases] = digest.reached
        return digest.hex

    def read_native(self, module: str, name: str) -> str:
        if module not in sys.modules:
            return NOT_LOADED
        value = self.native_settings(module)[name]
        return leaves_of((self._viewer, module, name), value, self.encoder, self._kept).digest(())

    def native_settings(self, module: str) -> dict[str, object]:
        if module not in self._native:
            self._native[module] = NATIVE_SETTINGS[module](sys.modules[module])
        return self._native[module]

    def read_logger(self, name: str) -> str:
        logger = sys.modules["logging"].getLogger(name)
        return short_digest(
            repr((logger.getEffectiveLevel(), logger.manager.disable, logger.disabled))
        )

    def read_context(self, name: str) -> str:
        binding = binding_named(name)
        return short_digest(repr(context_settings(binding and binding.Context.current)))

    def read_location(self, name: str) -> str:
        binding = binding_named(name)
        return (
            fingerprint(location) if binding and (location := current_location(binding)) else ABSENT
        )

    def read_variable(self, name: str) -> str:
        return variable_digest(os.environ.get(name))

    def read_variables(self, start: str) -> str:
        return names_digest(os.environ, start)

    def read_folder(self, anchor: str) -> str:
        """Where an anchor is, which counts if the result names it."""
        return short_digest(self.places.folder(anchor))

    def _at(self, place: Place, read: Callable[[str], str]) -> str:
        digests = set(map(read, self.places.paths(place)))
        return digests.pop() if len(digests) == 1 else short_digest(repr(sorted(digests)))

    def read_kind(self, place: Place) -> str:
        return self._at(place, functools.partial(self.aspect_at, "kind"))

    def read_link(self, place: Place) -> str:
        return self._at(place, functools.partial(self.aspect_at, "link"))

    def read_listing(self, place: Place) -> str:
        return self._at(place, listing_at)

    def read_content(self, place: Place) -> str:
        return self._at(place, self.content_at)

    def read_output(self, place: Place) -> str:
        return self.content_at(self.places.paths(place)[0])

    def aspect_at(self, aspect: str, path: str) -> str:
        """The digest of a path's "content", "listing", "link" or "kind"."""
        if aspect == "link":
            is_link = os.path.islink(path)
            return short_digest(self.places.respell(os.readlink(path))) if is_link else ABSENT
        if aspect == "kind":
            kind = kind_at(path)
            return "program" if kind == "file" and os.access(path, os.X_OK) else kind
        return listing_at(path) if aspect == "listing" else self.content_at(path)

    def content_at(self, path: str) -> str:
        kind = kind_at(path)
        return file_digest(path, self.memo) if kind == "file" else kind

    def read_program(self, name: str) -> str:
        import shutil

        if not (path := shutil.which(name)):
            return ABSENT
        # A script's package counts in its place, since the script has the path of its Python.
        is_installed = is_script(path) and package_with(path)
        return "script" if is_installed else binary_digest(path, self.memo)

    def read_plugins(self) -> str:
        """The entry points of all installed distributions."""
        records = (record for folder in sys.path for record in records_in(folder or ".").values())
        files = (os.path.join(os.path.dirname(record), "entry_points.txt") for record in records)
        return short_digest(repr(sorted({self.content_at(file) for file in files})))

    def read_module(self, name: str) -> str:
        """Whether an import that failed would fail again."""
        return ABSENT if find_module(name) is None else "found"

    def _file_of(self, module: str | None, place: Place) -> str:
        found = (
            self.origins.home.get("__file__") if module == "" else module and find_module(module)
        )
        return found or self.places.paths(place)[0]

    def read_source(self, module: str | None, place: Place) -> str:
        """A module of the user's, without its comments."""
        return file_syntax(self._file_of(module, place))[:32]

    def read_lines(self, module: str | None, place: Place) -> str:
        """The same with its comments, since the result has the numbers of its lines."""
        return self.content_at(self._file_of(module, place))

    def read_package(self, package: str, distributions: Sequence[str], files: Sequence[str]) -> str:
        root = package_root(package)
        return package_digest(root, distributions, files, self.memo) if root else ABSENT

    @functools.cached_property
    def libraries(self) -> dict[str, bool]:
        return loaded_libraries()

    def read_library(self, place: Place) -> str:
        """The shared library of this name that is loaded, or else the one that was."""
        path = self.places.paths(place)[0]
        if path not in self.libraries:
            name = os.path.basename(path)
            path = next((each for each in self.libraries if os.path.basename(each) == name), path)
        if self.libraries.get(path):
            return UNREADABLE
        return binary_digest(path, self.memo)


def is_unbound(value: object, module: str, chain: Chain) -> bool:
    """A submodule counts as unbound, since its package gains it whenever it is imported."""
    return value is MISSING or value is sys.modules.get(f"{module}.{chain[0]}", MISSING)


def variable_digest(value: str | None) -> str:
    return ABSENT if value is None else short_digest(value)


def names_digest(environment: Iterable[str], start: str) -> str:
    return short_digest(repr(sorted(name for name in environment if name.startswith(start))))


def kind_at(path: str) -> str:
    try:
        mode = os.stat(path).st_mode
    except (FileNotFoundError, NotADirectoryError):
        return ABSENT
    return "file" if stat.S_ISREG(mode) else "folder" if stat.S_ISDIR(mode) else "device"


def listing_at(path: str) -> str:
    if (kind := kind_at(path)) != "folder":
        return kind
    with os.scandir(path) as entries:
        names = sorted((e.name, e.is_dir()) for e in entries if e.name != "__pycache__")
    return short_digest(repr(names))


def data_names(namespace: dict[str, Any], origins: Origins) -> list[str]:
    """The globals that count where a module is used whole. Of a library's, only its data does."""
    names = [name for name in namespace.copy() if not name.startswith("__")]
    if origins.of(namespace).is_library:
        return [
            n for n in names if not (callable(namespace[n]) or type(namespace[n]) is ModuleType)
        ]
    return names


def native_attribute(owner: object, name: str) -> Any:
    """A property of a library's native object, such as the `value` of one of its options."""
    descriptor = inspect.getattr_static(type(owner), name, None)
    getter = descriptor.fget if type(descriptor) is property else descriptor
    is_native = defines(type(descriptor), "__set__") and type(getter) is not FunctionType
    if is_native and not (classify(type(owner)) or issubclass(type(owner), type)):
        with contextlib.suppress(Exception):
            return descriptor.__get__(owner)
    return MISSING


def _is_plain(value: object) -> bool:
    return is_atom(value) or (type(value) is tuple and all(map(_is_plain, value)))
