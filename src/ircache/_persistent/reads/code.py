"""From the code that a body runs to the globals, settings and packages that the code names."""

import builtins
import contextlib
import importlib.util
import os
import re
import sys
from collections.abc import Callable, Collection, Iterable, Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any, Protocol

from ..._core.classes import shape_of
from ..._core.contents import attributes_of
from ..._core.traversal import OBJECT_DEPTH, OverBudget, walk
from ..key.bytecode import Chain, Import, Names, names_of, nested
from ..key.definitions import MISSING, annotations, plain_attribute, quoted_code
from ..key.origins import OURS, STANDARD, USER, Origin, module_name, namespace_of
from ..key.syntax import code_of, syntax_of
from ..key.values import Named, is_atom
from . import history
from .ambient import is_fixed_table
from .manifest import Read, Refusal
from .observer import Observer, data_names, native_attribute
from .packages import is_outdated
from .settings import behind_descriptor

# Code with one of these words can read a function's source, and so what the function names.
_INSPECTS = frozenset(
    ("__code__", "__globals__", "getsource", "getsourcelines", "get_type_hints", "getclosurevars")
)
# Code with one of these can read a global by a name that is only text.
_READS_GLOBALS = frozenset(("f_globals", "__globals__"))
_DYNAMIC = _INSPECTS | _READS_GLOBALS | {"__subclasses__", "globals", "modules"}
_LONGEST_TEXT = 100_000
PATH_NAMES = ("__file__", "__path__", "__cached__", "__spec__", "__loader__")


class Sink(Protocol):
    """The recording that a `CodeLog` reports to."""

    def note(self, read: Read) -> None: ...

    def uses(self, package: Origin) -> None: ...

    def may_name(self, texts: Iterable[str], code: CodeType | None) -> None: ...


class CodeLog:
    """Follows the names in each code object, when that code is first run or first reached.

    Attributes:
        settings: The module and chain of each library's global that has been named.
        packages: The libraries that have been run or named.
        while_importing: The `id` of each object that code named while a module was being imported.
        users_words: The words in the texts of the user's code, globals and arguments.
        follows_values: Whether some code goes from a Value to its definition or its users.
    """

    def __init__(self, sink: Sink, observer: Observer, ignore: Collection[str]) -> None:
        self.settings: set[tuple[str, Chain]] = set()
        self.packages: set[Origin] = set()
        self.while_importing: set[int] = set()
        self.follows_values = False
        self._sink, self._observer, self._origins = sink, observer, observer.origins
        self._ignore = frozenset(ignore)
        self._chains: set[tuple[int, Chain]] = set()
        # These are keyed by `id`, and hold the object so that no other takes it.
        self._followed: dict[int, object] = {}
        self._accounted: dict[int, CodeType] = {}
        self._users_modules: dict[int, dict[str, Any]] = {
            id(self._origins.home): self._origins.home
        }
        self._users_code: list[tuple[CodeType, dict[str, Any]]] = []
        # Methods are followed when they run, or else once some code may read their source.
        self._methods: list[FunctionType] | None = []
        # These steps are repeated at the end, when the body has imported what they lead to.
        self._retries: list[Callable[[], None]] = []
        self.users_words: set[str] = set()
        self._dynamic_words: set[str] = set()
        self._reads_globals = False
        self._is_importing = False

    def ran(
        self, code: CodeType, namespace: dict[str, Any], origin: Origin, is_importing: bool
    ) -> None:
        """Follow code that is about to run."""
        if origin.is_library:
            self.use(origin)
        else:
            self._users_code.append((code, namespace))
        is_top_level = code.co_name == "<module>"
        files = (each.get("__file__") for each in self._users_modules.values())
        if is_top_level and (code.co_filename in files or not os.path.isfile(code.co_filename)):
            self._account_for(code)  # The body has made it from text, or from source that counts.
        if not (is_top_level and origin.is_library and module_name(namespace)):
            self._is_importing = is_importing
            self._follow(code, namespace, origin)
            self._is_importing = False
        owner = code.co_qualname.partition(".")[0]
        if origin.is_library and owner != code.co_name and owner in namespace:
            self._chain(namespace, (owner,), origin)  # A method may call any other of its class.

    def use(self, origin: Origin, user: Origin = USER) -> None:
        """Count a library, and all that it has read before."""
        if origin.package and user.package and origin != user:
            history.of_package[user.package].packages.add(origin)
        if origin.package and origin not in self.packages:
            self.packages.add(origin)
            self._sink.uses(origin)
            before = history.of_package[origin.package]
            for module, chain in before.settings.copy():
                self.setting(module, chain)
            for other in before.packages.copy():
                self.use(other)

    def reach(self, objects: Iterable[Any]) -> None:
        """Follow the functions, modules and libraries among the objects in a digest."""
        new = {id(obj): obj for obj in objects if id(obj) not in self._followed}
        self._followed.update(new)
        objects = new.values()
        classes = (obj for obj in objects if issubclass(type(obj), type))
        methods = {id(behind_descriptor(m)) for cls in classes for m in vars(cls).copy().values()}
        for obj in objects:
            cls = type(obj)
            if cls is Named:
                self.use(origin := self._origins.of_name(obj.module))
                if origin.package and (namespace := namespace_of(obj.module)):
                    self._chain(namespace, (obj.name.partition(".")[0],), USER)
            elif issubclass(cls, ModuleType):
                self.whole(attributes_of(obj))
            elif cls is FunctionType and not self._origins.of_definition(obj).is_library:
                self._account_for(obj.__code__)
                if id(obj) in methods and self._methods is not None:
                    self._methods.append(obj)
                else:
                    self._follow_function(obj)

    def whole(self, namespace: dict[str, Any], words: Iterable[str] = ()) -> None:
        """Count a module that code holds as an object, and so can read by any name."""
        origin, module = self._origins.of(namespace), self._module_of(namespace)
        if origin is STANDARD or module is None:
            return
        self.use(origin)
        if (id(namespace), ()) not in self._chains:
            self._chains.add((id(namespace), ()))
            self._sink.note(("names", module))
            words = (*words, *data_names(namespace, self._origins))
        for name in words:
            if name in namespace:
                self._chain(namespace, (name,), USER, is_whole=True)

    def setting(self, module: str, chain: Chain) -> None:
        if (module, chain) not in self.settings and not is_fixed_table(f"{module}.{chain[0]}"):
            self.settings.add((module, chain))
            self._observer.leaves(module, chain)
            self._sink.note(("setting", module, chain))

    def finish(self) -> Iterator[tuple[str | None, str]]:
        """Follow what is left. Yield the module and file of user code that nothing accounts for.

        Raises:
            Refusal: Such code has closure variables, or has no file.
        """
        for retry in self._retries.copy():
            retry()
        tokens = self.users_words if self._reads_globals else ()
        for namespace in list(self._users_modules.values()):
            for word in sorted({*self._dynamic_words, *(w for w in tokens if w in namespace)}):
                self._chain(namespace, (word,), USER)
        unknown = [each for each in self._users_code if id(each[0]) not in self._accounted]
        for code, namespace in unknown:
            # The function around a closure says nothing of the values that the closure holds.
            if (owner := code.co_qualname.partition(".")[0]) in namespace and not _is_closure(code):
                self._chain(namespace, (owner,), USER)
        for code, namespace in unknown:
            module, has_file = self._module_of(namespace), os.path.isfile(code.co_filename)
            if id(code) not in self._accounted and (_is_closure(code) or not has_file):
                if module is None and not has_file:
                    continue  # It was generated, as the constructor of a named tuple is.
                raise Refusal(
                    f"function {code.co_qualname} runs, but no argument or global leads to it, so "
                    f"it cannot be checked. Define it at the top level of a module"
                )
            if has_file:
                if is_outdated(code):
                    raise Refusal(f"{code.co_filename} has changed since it was imported")
                yield module, code.co_filename
            self._account_for(code)

    def excuse(self, value: object) -> None:
        """Let the functions in a value run, though the user may have left it out of the key."""
        with contextlib.suppress(OverBudget):
            for obj, _, _ in walk(value, shape_of, OBJECT_DEPTH, follows_functions=True):
                if type(obj) is FunctionType:
                    self._account_for(obj.__code__)

    def users_files(self) -> Iterator[tuple[str | None, str]]:
        """The module and file of all the user's code that has been followed."""
        for namespace in self._users_modules.values():
            if isinstance(file := namespace.get("__file__"), str) and os.path.isfile(file):
                yield self._module_of(namespace), file

    def _module_of(self, namespace: dict[str, Any]) -> str | None:
        return "" if namespace is self._origins.home else module_name(namespace)

    def _account_for(self, code: CodeType) -> None:
        self._accounted.update({id(inner): inner for inner in nested(code)})

    def _follow_function(self, function: FunctionType) -> None:
        """Follow a function that may never run. A DSL may compile its source and annotations."""
        syntax, code = syntax_of(function), code_of(function)
        self._follow(code, function.__globals__, USER)
        texts = (*annotations(function).values(), *(syntax.local_annotations if syntax else ()))
        for annotation in quoted_code(texts):
            for chain in names_of(annotation).globals:
                if chain[0] not in (*code.co_varnames, *code.co_cellvars, *code.co_freevars):
                    self._chain(function.__globals__, chain, USER)

    def _follow(self, code: CodeType, namespace: dict[str, Any], origin: Origin) -> None:
        names = names_of(code)
        self.follows_values |= not names.words.isdisjoint(("owner", "uses"))
        for chain in names.globals:
            self._chain(namespace, chain, origin, names.words)
        for statement in names.imports:
            self._import(statement, namespace, origin, names.words)
        if not origin.is_library:
            self._users_modules[id(namespace)] = namespace
            self.users_words.update(re.findall(r"[A-Za-z_]\w*", " ".join(names.texts)))
            self._sink.may_name(names.texts, code)
        if not names.words.isdisjoint(_DYNAMIC):
            self._follow_dynamic(code, names, namespace, origin)

    def _follow_dynamic(
        self, code: CodeType, names: Names, namespace: dict[str, Any], origin: Origin
    ) -> None:
        """Such code can reach what it does not name, so the text that it holds counts as names."""
        words = names.words
        if words & _INSPECTS and self._methods is not None:
            methods, self._methods = self._methods, None
            for method in methods:
                self._follow_function(method)
        if "__subclasses__" in words:
            heads = {code.co_qualname.partition(".")[0], *(chain[0] for chain in names.globals)}
            classes = (namespace.get(head) for head in sorted(heads))
            bases = [(cls.__module__, cls.__qualname__) for cls in classes if isinstance(cls, type)]
            home = self._origins.home.get("__name__")
            self._sink.note(("subclasses", *(("" if m == home else m, name) for m, name in bases)))
        texts = {text for text in names.texts if text.isidentifier() and text[:2] != "__"}
        if words & _READS_GLOBALS:
            self._reads_globals = True
            self._dynamic_words |= texts
        if not origin.is_library and words & {"globals", "modules", *_READS_GLOBALS}:
            self.whole(namespace)
        for text in names.texts if "modules" in words else ():
            if (other := namespace_of(text)) and not self._origins.of(other).is_library:
                for word in sorted((words | texts) & other.keys()):
                    self._chain(other, (word,), USER)

    def add_text(self, text: str) -> None:
        """Note a text whose words may be the names of globals or of variables."""
        if len(text) < _LONGEST_TEXT:
            self.users_words.update(re.findall(r"[A-Za-z_]\w*", text))

    def _import(
        self, statement: Import, namespace: dict[str, Any], user: Origin, words: frozenset[str]
    ) -> None:
        relative = "." * statement.level + statement.module
        try:
            name = importlib.util.resolve_name(relative, namespace.get("__package__"))
        except ImportError:
            return
        if statement.module in self._ignore:
            return
        if name not in sys.modules:
            self._retries.append(lambda: self._import(statement, namespace, user, words))
        elif imported := namespace_of(name if statement.is_from else name.partition(".")[0]):
            self.use(self._origins.of_name(name), user)
            for chain in statement.chains:
                if chain:
                    self._chain(imported, chain, user, words)
                else:
                    self.whole(imported, words)

    def _chain(
        self,
        namespace: dict[str, Any],
        chain: Chain,
        user: Origin,
        words: Iterable[str] = (),
        is_whole: bool = False,
    ) -> None:
        """Count what code of the origin `user` reads through a global and its attributes."""
        name = chain[0]
        key = id(namespace), (user.package, *chain)
        if key in self._chains and not self._is_importing:
            return
        self._chains.add(key)
        origin, module = self._origins.of(namespace), self._module_of(namespace)
        value = namespace.get(name, MISSING)
        if (
            name in PATH_NAMES
            or name in self._ignore
            or f"{namespace.get('__name__')}.{name}" in self._ignore
        ):
            return self.excuse(value)
        if value is MISSING and name in vars(builtins) and user.is_library:
            return
        if origin is STANDARD and (
            str(module).startswith(OURS) or (user.is_library and value is not sys.argv)
        ):
            return
        if value is MISSING and len(chain) > 1:
            self._retries.append(lambda: self._retry(key, namespace, chain, user))
        is_module = issubclass(type(value), ModuleType) and module_name(attributes_of(value))
        if self._is_importing:
            self.while_importing.add(id(value))
        is_standard = is_module and self._origins.of_name(is_module) is STANDARD
        if module is not None and not (is_standard and user.is_library):
            self._global(module, origin, self._readable(value, chain, origin), user)
        if is_module and len(chain) > 1:
            self._chain(attributes_of(value), chain[1:], user, words)
        elif is_module and not (is_whole and self._origins.of(attributes_of(value)).is_library):
            self.whole(attributes_of(value), words)

    def _retry(
        self, key: tuple[int, Chain], namespace: dict[str, Any], chain: Chain, user: Origin
    ) -> None:
        if chain[0] in namespace:
            self._chains.discard(key)
            self._chain(namespace, chain, user)

    def _readable(self, value: Any, chain: Chain, origin: Origin) -> Chain:
        """As much of the chain as can be read without running any code."""
        read = native_attribute if origin.is_library else plain_attribute
        length = 1
        while length < len(chain) and not issubclass(type(value), ModuleType):
            if (inner := read(value, chain[length])) is MISSING:
                break
            if (origin.is_library and not is_atom(inner)) or issubclass(type(inner), ModuleType):
                break
            value, length = inner, length + 1
        return chain[:length]

    def _global(self, module: str, origin: Origin, chain: Chain, user: Origin) -> None:
        if not origin.is_library:
            dotted = (".".join(chain[: at + 1]) for at in range(len(chain)))
            if self._ignore.isdisjoint((*chain, *dotted)):
                self._sink.note(("global", module, chain))
            return
        self.use(origin, user)
        if user.package:
            history.of_package[user.package].settings.add((module, chain))
        self.setting(module, chain)
        if module == "decimal":
            self._sink.note(("native", "decimal", "context"))


def _is_closure(code: CodeType) -> bool:
    return not set(code.co_freevars) <= {"__class__"}
