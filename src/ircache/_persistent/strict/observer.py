"""The reads of a strict recording: globals, classes, and all those of one library's module."""

from types import FunctionType, ModuleType
from typing import Any

from ..._core.contents import items_of, state_of
from ..key.bytecode import Chain
from ..key.definitions import MISSING, plain_attribute, usual_name
from ..key.keys import Key
from ..reads.digests import short_digest
from ..reads.manifest import Read
from ..reads.observer import NOT_LOADED, UNBOUND, Observer, is_unbound
from ..reads.snapshots import Snapshot, dict_of
from ..storage.memo import DiskMemo
from .spelling import Spelling
from .values import StrictEncoder, marshalled_digest

_CACHE_DEPTH = 3


class _Known:
    """The digests of one library module's reads, which are kept while its snapshot is current."""

    def __init__(self, namespace: dict[str, Any]) -> None:
        self.namespace, self.snapshot = namespace, Snapshot()
        # This has what `_examine` gave for each read, by the read's name.
        self.reads: dict[str, tuple[Any, ...]] = {}
        self.groups: dict[str, str] = {}

    def watch(self, chain: Chain) -> bool:
        """Add a global, or a member of a class, to the snapshot. Other chains cannot be added."""
        namespace = self.namespace
        for name in chain[:-1]:
            owner: Any = namespace.get(name)
            if not issubclass(type(owner), type):
                return False
            self.snapshot.add_name(namespace, name)
            namespace = dict_of(owner)
        self.snapshot.add_name(namespace, chain[-1])
        return True


class StrictObserver(Observer):
    encoder: StrictEncoder

    def __init__(self, key: Key, memo: DiskMemo) -> None:
        super().__init__(key, memo)
        self._modules: dict[str, _Known | None] = {}

    def value(self, module: str, chain: Chain) -> Any:
        """A member of a class is given as the class holds it."""
        namespace: Any = self.namespace(module)
        value = namespace.get(chain[0], MISSING)
        for name in chain[1:]:
            is_member = issubclass(type(value), type) and name in vars(value)
            value = vars(value)[name] if is_member else plain_attribute(value, name)
        return value

    def read_global(self, module: str, chain: Chain) -> str:
        return self._read("global", module, chain)

    def read_class(self, module: str, chain: Chain) -> str:
        """A class's bases and data, and which methods it has. Each method counts apart."""
        return self._read("class", module, chain)

    def read_group(self, module: str, names: str) -> str:
        """The globals and classes of a library's module, as `group_of` has named them."""
        if not (known := self._known(module)):
            return NOT_LOADED
        if names in known.groups:
            return known.groups[names]
        each_name, reads = names.split(), known.reads
        found = [reads.get(name) or self._examine(module, name, known) for name in each_name]
        digest = short_digest(" ".join([each[0] for each in found]))
        if all(map(reads.__contains__, each_name)):
            known.groups[names] = digest
        return digest

    def _read(self, *read: Any) -> str:
        if self.namespace(module := read[1]) is None:
            return NOT_LOADED
        known, name = self._known(module), _name_of(read)
        found = (known and known.reads.get(name)) or self._examine(module, name, known)
        digest, *self.reached[read] = found
        return str(digest)

    def _known(self, module: str) -> _Known | None:
        """None for a module that is the user's, or is not loaded."""
        if known := self._modules.get(module):
            return known
        namespace = self.namespace(module)
        if namespace is None or namespace is self.origins.home:
            return None
        key = self.places.project, module
        known = self._kept.get(key)
        if not (known and known.namespace is namespace and known.snapshot.is_current()):
            if not self.origins.of(namespace).is_library:
                return None
            known = self._kept[key] = _Known(namespace)
        self._modules[module] = known
        return known

    def _examine(self, module: str, name: str, known: _Known | None) -> tuple[Any, ...]:
        """The digest of a read, and then the objects that it reached."""
        path = name.rstrip(":")
        chain, spelling = tuple(path.split(".")), Spelling(self.encoder, path)
        value = self.value(module, chain)
        if known and self.encoder.dsl.caches.fullmatch(f"{module}.{path}"):
            value, known = self._users_part(value) or MISSING, None
        if is_unbound(value, module, chain):
            digest = UNBOUND
        elif path != name:
            digest = marshalled_digest(spelling.of_class(value, f"{module}.{path}")).hex()
        else:
            value = usual_name(value) if path == "__name__" else value
            digest = marshalled_digest(spelling.of(value)).hex()
        found = digest, *spelling.reached
        if known and spelling.holders is not None and known.watch(chain):
            known.snapshot.add(spelling.holders)
            known.reads[name] = found
        return found

    def _users_part(self, value: Any, depth: int = _CACHE_DEPTH) -> tuple[Any, ...]:
        """The user's functions and the modules in a value, each after its key or name."""
        cls = type(value)
        if cls is FunctionType or cls is ModuleType:
            is_counted = cls is ModuleType or not self.origins.of_definition(value).is_library
            return (value,) if is_counted else ()
        if not depth or issubclass(cls, type):
            return ()
        items = value.copy() if cls is dict else dict(enumerate(items_of(value))) | state_of(value)
        if cls is classmethod:
            items = {"": value.__func__}
        inner = ((key, self._users_part(item, depth - 1)) for key, item in items.items())
        return tuple(pair for pair in inner if pair[1])


def group_of(module: str, reads: list[Read]) -> Read:
    """The one read that stands for these, which are of one module."""
    return "group", module, " ".join(sorted(map(_name_of, reads)))


def _name_of(read: Read) -> str:
    """A class's read is told from that of its name by a colon."""
    return ".".join(read[2]) + (":" if read[0] == "class" else "")
