"""From the code that a trace runs to the globals, classes and methods that it rests on."""

import builtins
import inspect
import os
import re
import sys
from collections.abc import Iterable, Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

from ..._core.contents import attributes_of
from ..._core.function import CachedFunction
from ..key.bytecode import Chain, Names, names_of, nested
from ..key.definitions import MISSING, annotations, behind_wrappers, members, quoted_code
from ..key.origins import OURS, STANDARD, USER, Origin, module_name, namespace_of
from ..key.syntax import code_of
from ..key.values import LRU_CACHE, is_atom
from ..reads.code import PATH_NAMES, CodeLog, Sink
from ..reads.manifest import Read, Refusal
from ..reads.packages import is_outdated
from .members import MemberLog
from .observer import StrictObserver
from .purity import REFLECTION, is_pure
from .spelling import functions_in, is_definition


class StrictCodeLog(CodeLog):
    """Counts what the code that runs names, whether that is the user's code or a library's.

    Attributes:
        users_reads: Where the user's code names each of its reads.
    """

    def __init__(self, sink: Sink, observer: StrictObserver, seen: dict[int, CodeType]) -> None:
        super().__init__(sink, observer, ())
        self.users_reads: dict[Read, str] = {}
        self._seen, self._dsl = seen, observer.encoder.dsl
        self._members = MemberLog(observer)
        self._words: set[str] = set()
        self._users_names: set[str] = set()
        self._place = ""
        # These four are keyed by `id`, and hold the object so that no other takes it.
        self._held_modules: dict[int, dict[str, Any]] = {}
        self._held_by_user: dict[int, dict[str, Any]] = {}
        # Code that runs in these globals only defines a function, for the rewriter.
        self._scratch_globals: dict[int, dict[str, Any]] = {}
        # This has the code that has been followed, also as a part of the code around it.
        self._covered = {id(code): code for code in self._dsl.always_runs}
        self._assumed: set[int] = set()

    def ran(
        self, code: CodeType, namespace: dict[str, Any], origin: Origin, is_importing: bool
    ) -> None:
        self.use(origin)
        if id(code) in self._covered:
            return
        function = self._dsl.rewritten.get(id(code))
        if code.co_name == "<module>" and not module_name(namespace):
            self._scratch_globals[id(namespace)] = namespace
        if id(namespace) in self._scratch_globals:
            self._account_for(code)
            return
        if not origin.is_library:
            self._users_code.append((code, namespace))
        self._covered.update({id(inner): inner for inner in nested(code)})
        if function and function.__code__ is code:
            self._follow_rewritten(function)
        else:
            self._follow(code, namespace, origin)
        if origin.is_library and (owner := code.co_qualname.partition(".")[0]) in namespace:
            self._chain(namespace, (owner,), origin)

    def _follow_rewritten(self, function: FunctionType) -> None:
        """The rewriter adds only calls into the DSL, through modules that the new code imports."""
        code, namespace = code_of(function), function.__globals__
        origin = self._origins.of(namespace)
        if not origin.is_library and is_outdated(code):
            raise Refusal(f"{code.co_filename} has changed since it was imported")
        self._follow(code, namespace, origin)
        words = {word for inner in nested(function.__code__) for word in inner.co_names}
        self._words |= words
        for word in words:
            if word.startswith(self._dsl.package) and (imported := namespace_of(word)):
                self.whole(imported)
        # The DSL evaluates the annotations of local variables, which bytecode leaves out.
        for word in words & namespace.keys():
            if word not in names_of(code).words:
                self._chain(namespace, (word,), origin)

    def use(self, origin: Origin, user: Origin = USER) -> None:
        if origin.package and origin not in self.packages:
            self.packages.add(origin)
            self._sink.uses(origin)

    def reach(self, objects: Iterable[Any]) -> None:
        for obj in objects:
            if id(obj) not in self._followed:
                self._followed[id(obj)] = obj
                self._reach(obj)

    def _reach(self, obj: Any) -> None:
        cls = type(obj)
        if cls is FunctionType:
            if not self._is_librarys(obj):
                self._account_for(obj.__code__)
                self._retries.append(
                    lambda: self._account_for(obj.__code__)
                )  # It may be rewritten.
        elif issubclass(cls, ModuleType):
            self.whole(attributes_of(obj))
        elif issubclass(cls, type) and (read := self._members.add(obj)):
            self.hold(self._members.observe(obj))
            self._sink.note(read)
            if not self._is_librarys(obj):
                self._follow_annotations(obj)
        elif (cls is LRU_CACHE and obj.cache_info().currsize) or issubclass(cls, CachedFunction):
            self._assume(obj.__wrapped__)

    def _follow_annotations(self, cls: type) -> None:
        """`typing.get_type_hints` evaluates their text, with the module's globals as its locals."""
        for code in quoted_code(annotations(cls).values()):
            for chain in names_of(code).globals:
                self._chain(namespace_of(cls.__module__) or {}, chain, USER)

    def _assume(self, definition: Any) -> None:
        """Count code whose work has been kept from before the trace, with all that it can call."""
        if id(definition := behind_wrappers(definition)) in self._assumed:
            return
        self._assumed.add(id(definition))
        if issubclass(type(definition), type):
            self.reach([definition])
            for member in members(definition).values():
                for function in functions_in(member):
                    self._assume(function)
        elif type(definition) is FunctionType:
            code, namespace = code_of(definition), definition.__globals__
            if (origin := self._origins.of(namespace)) is STANDARD:
                return
            self._follow(code, namespace, origin)
            for chain in names_of(code).globals:
                callee: Any = namespace.get(chain[0])
                for name in chain[1:]:
                    if type(callee) is ModuleType:
                        callee = vars(callee).get(name)
                is_class = issubclass(type(callee), type)
                for each in [callee] if is_class else functions_in(callee):
                    is_near = each.__module__ == definition.__module__
                    if is_near or not (origin.is_library and self._is_librarys(each)):
                        self._assume(each)

    def _is_librarys(self, definition: Any) -> bool:
        return self._origins.of_definition(definition).is_library

    def whole(self, namespace: dict[str, Any], words: Iterable[str] = ()) -> None:
        """A module that is held as an object counts by the names that any code has."""
        if (module := self._module_of(namespace)) is None or module.startswith(OURS):
            return
        if (origin := self._origins.of(namespace)).package:
            self._held_modules[id(namespace)] = namespace
        elif not origin.is_library:
            super().whole(namespace, words)

    def _follow(self, code: CodeType, namespace: dict[str, Any], origin: Origin) -> None:
        names = names_of(code)
        self._words.update(names.words, names.texts)
        if not origin.is_library:
            self._users_names.update(names.words, names.texts)
            if names.imports:
                self._retries.append(lambda: self._hold_imports(code))
        outer = self._place
        self._place = f"{os.path.basename(code.co_filename)}:{code.co_firstlineno}"
        super()._follow(code, namespace, origin)
        if not origin.is_library and (found := names.words & REFLECTION):
            raise Refusal(f"the code at {self._place} uses {min(found)}")
        for name in () if origin.is_library else names.assigned:
            self._chain(namespace, (name,), origin)  # A hit would not assign it.
        self._place = outer

    def _follow_dynamic(
        self, code: CodeType, names: Names, namespace: dict[str, Any], origin: Origin
    ) -> None:
        """The user's code is refused instead, and the DSL's reads only what counts anyway."""

    def _chain(
        self,
        namespace: dict[str, Any],
        chain: Chain,
        user: Origin,
        words: Iterable[str] = (),
        is_whole: bool = False,
    ) -> None:
        reader = f"{user.package or user.is_library} {is_whole}"
        name, key = chain[0], (id(namespace), (reader, *chain))
        if key in self._chains or name in PATH_NAMES or name == "__builtins__":
            return
        self._chains.add(key)
        module, value = self._module_of(namespace), namespace.get(name, MISSING)
        is_standard = self._origins.of(namespace) is STANDARD
        is_module = issubclass(type(value), ModuleType) and module_name(attributes_of(value))
        if module is not None and module.startswith(OURS):
            return
        if value is MISSING and name in vars(builtins) and namespace is not vars(builtins):
            self._chain(vars(builtins), chain, user)
        elif value is MISSING and len(chain) > 1:
            self._retries.append(lambda: self._retry(key, namespace, chain, user))
        is_code = is_module or value is MISSING or is_definition(behind_wrappers(value))
        # What libraries read of the standard library's data is its caches, and the process's state.
        is_state = is_standard and user.is_library and not (user.package and is_atom(value))
        if module is not None and (is_code or not is_state):
            is_short = user.is_library or issubclass(type(value), type)
            read = "global", module, chain[:1] if is_short else self._readable(value, chain, USER)
            if not user.is_library:
                self.users_reads.setdefault(read, self._place)
            self._sink.note(read)
        if is_module and len(chain) > 1:
            self._chain(attributes_of(value), chain[1:], user, words)
        elif is_module and not user.is_library and not is_whole:
            self._hold(attributes_of(value), words)
        elif is_module and not (is_whole or user is STANDARD):
            self.whole(attributes_of(value), words)

    def _hold(self, namespace: dict[str, Any], words: Iterable[str]) -> None:
        """The user's code may compute the name of anything in a module that it holds."""
        origin, module = self._origins.of(namespace), module_name(namespace) or OURS
        if origin is STANDARD and not (is_pure(f"{module}.") or module.startswith(OURS)):
            raise Refusal(f"module {module} is used as a value, and is not known to be pure")
        self.whole(namespace, words)
        self._held_by_user[id(namespace)] = namespace
        for name in list(namespace) if origin.is_library else ():
            if not name.startswith("_"):
                self._chain(namespace, (name,), USER, is_whole=True)

    def hold(self, objects: Iterable[Any]) -> None:
        """Count the modules among the objects that a value of the user's leads to."""
        for module in (obj for obj in objects if issubclass(type(obj), ModuleType)):
            namespace = attributes_of(module)
            if self._origins.of(namespace) is STANDARD:
                self._hold(namespace, ())
            else:
                self.whole(namespace)
                self._held_by_user[id(namespace)] = namespace

    def _follow_held(self, namespace: dict[str, Any]) -> None:
        """Count what the user's code may name in a module that it holds, and in those inside."""
        is_library = self._origins.of(namespace).is_library
        for name in self._users_names & namespace.keys():
            self._chain(namespace, (name,), USER, is_whole=True)
            if issubclass(type(module := namespace[name]), ModuleType):
                inner = attributes_of(module)
                is_own = str(inner.get("__name__")).startswith(f"{namespace.get('__name__')}.")
                if is_own or not (is_library and self._origins.of(inner) is STANDARD):
                    self._held_by_user[id(inner)] = inner

    def _hold_imports(self, code: CodeType) -> None:
        """A module that a function imports and then passes on is in no global."""
        for inner in (each for each in nested(code) if each.co_flags & inspect.CO_OPTIMIZED):
            for statement in names_of(inner).imports:
                if not all(statement.chains):
                    self.hold([sys.modules.get(statement.module.partition(".")[0])])

    def finish(self) -> Iterator[tuple[str | None, str]]:
        """Count the methods that were used, now that it is known which. No source is yielded."""
        for cls in self._dsl.rewriters:
            self._assume(cls)
        self._follow_native_code()
        size: list[int] = []
        growing = self._followed, self._words, self._users_names, self._chains, self._held_by_user
        while size != (size := list(map(len, growing))):
            for retry in self._retries.copy():
                retry()
            for namespace in list(self._held_modules.values()):
                for name in self._words & namespace.keys():
                    self._chain(namespace, (name,), self._origins.of(namespace), is_whole=True)
            for namespace in list(self._held_by_user.values()):
                self._follow_held(namespace)
            for read in self._members.take_used(self._words, self._has_run):
                self._sink.note(read)
        list(super().finish())  # It refuses code that nothing leads to.
        return iter(())

    def _follow_native_code(self) -> None:
        ran = {code.co_qualname.partition(".")[0] for code in self._seen.copy().values()}
        for module, pattern in self._dsl.named_by_native_code.items():
            namespace = namespace_of(module) or {}
            for name in {*filter(re.compile(pattern).fullmatch, namespace), *ran} & {*namespace}:
                self._chain(namespace, (name,), self._origins.of(namespace))

    def _has_run(self, function: FunctionType) -> bool:
        code = function.__code__
        has_run = id(code) in self._seen or id(function) in self._assumed
        return has_run and not any(code is each for each in self._dsl.always_runs)

    def users_sources(self) -> Iterator[tuple[str | None, str]]:
        """The module and file of the user's code that ran. A DSL reads such source again."""
        for code, namespace in self._users_code:
            module, file = self._module_of(namespace), code.co_filename
            if module is not None and os.path.isfile(file):
                yield module if namespace.get("__file__") == file else None, file
