"""Recording one run of a body, and making its manifest."""

import contextlib
import functools
import os
import re
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import CodeType, FrameType, ModuleType
from typing import Any, TypeVar

from ..._core.arguments import Args, Kwargs
from ..._core.classes import shape_of
from ..._core.contents import contents
from ..._core.metrics import Metrics
from ..._core.records import Bypass, BypassReason
from ..._core.traversal import MAX_GROWABLE_ITEMS, OverBudget, walk
from ..._ir.binding import Role, classify, context_being_made, discover, ir_of, is_module
from ..._ir.scratch import values_of
from ..cache import Run
from ..handles import is_copied
from ..key.bytecode import names_of
from ..key.origins import OURS, STANDARD, USER, Origin, find_module, module_name, namespace_of
from ..key.parts import Opaque
from ..key.values import LRU_CACHE
from ..options import PersistentOptions
from ..overhead import overhead
from . import history, hooks, tracing
from .ambient import NATIVE_SETTINGS, generator_state, native_variables, shared_generators
from .calls import CallLog
from .code import CodeLog
from .files import FileLog
from .libraries import Imports, package_reads, settle_setting
from .manifest import Changed, Manifest, Read, Refusal, describe
from .messages import MessageLog
from .observer import ABSENT, NOT_LOADED, UNREADABLE, Observer
from .packages import is_outdated
from .settings import is_generator

# Checking more than this would take longer than most compiles.
MAX_READS = 50_000
T = TypeVar("T")
_CASTERS = ("Value", "Type", "Attribute", "OpView")


class Recording:
    """Takes the digest of each thing when the body first touches it, and again at the end.

    Attributes:
        problem: The reason that the result cannot be stored, once there is one.
        outer: The recordings of the persistent calls that this one is inside.
        threads: The threads whose work counts.
        held_modules: The modules that code has imported by a name that it computed.
    """

    def __init__(
        self,
        observer: Observer,
        options: PersistentOptions,
        arguments: Sequence[object],
        outer: Sequence["Recording"],
    ) -> None:
        self.problem: Bypass | None = None
        self.seen: dict[int, CodeType] = {}
        self.outer, self.threads = outer, {threading.current_thread()}
        self.held_modules: set[str] = set()
        self.origins, self._observer, self._options = observer.origins, observer, options
        self.files = FileLog(observer, options.ignored_paths)
        self.code = CodeLog(self, observer, tuple(options.ignore))
        self.calls = CallLog(self, options)
        self.messages = MessageLog()
        self._arguments = arguments
        self._first: dict[Read, str] = {}
        self._adopted: dict[Read, Sequence[str]] = {}
        self._modules: set[int] = set()
        self._unseen_texts: list[str] = []
        self._memos: dict[int, tuple[Read, int, Any]] = {}
        self._generators: dict[int, tuple[str, Any, object]] = {}
        self._base: FrameType | None = None
        # The threads of one body report at the same time.
        self._lock = threading.RLock()

    def run(self, body: Callable[[], T]) -> T:
        self._base = sys._getframe()
        try:
            self._guarded(self._begin)
            with hooks.recorded(self):
                return body()
        finally:
            self._base = None
            self.messages.close()

    def _begin(self) -> None:
        for name, generator in shared_generators().items():
            self._watch_generator(name, generator)
        for text in _texts_in(self._arguments):
            self.files.may_name(text, is_argument=True)
            self.code.add_text(os.fspath(text))
        contexts = [handle.context for handle in self._observer.encoder.ir]
        contexts += [binding.Context.current for binding in discover()]
        contexts += [
            a for a in self._arguments if (k := classify(type(a))) and k.role is Role.CONTEXT
        ]
        for context in filter(None, contexts):
            self.messages.listen(context, is_callers=True)
        if self._options.ignore or self._options.key:
            for value in (self.origins.function, *self._arguments):
                self.code.excuse(value)
        self._reach(())

    def refuse(self, problem: str, reason: BypassReason = BypassReason.UNVERIFIABLE) -> None:
        self.problem = self.problem or Bypass(reason, problem)

    def _guarded(self, step: Callable[..., object], /, *args: Any, **kwargs: Any) -> None:
        """Take one step of recording. Whatever goes wrong, the body goes on as without a cache."""
        if error := self._attempt(step, *args, **kwargs):
            self.refuse(error)

    def _attempt(self, step: Callable[..., object], /, *args: Any, **kwargs: Any) -> str | None:
        """Return the text of an unforeseen error. Once there is a problem, no step is needed."""
        if self.problem:
            return None
        try:
            with self._lock:
                step(*args, **kwargs)
        except Opaque as problem:
            name = re.split(r"[.[]", problem.path)[0]
            detail = problem.explained(f"global {name}", name) if name else problem
            self.refuse(str(detail), BypassReason.UNKEYABLE)
        except Refusal as problem:
            self.refuse(f"{problem}.")
        except Exception as error:
            return f"what the body read could not be recorded: {error!r}."
        if len(self._first) + len(self.files) > MAX_READS:
            self.refuse(
                f"the body reads more than {MAX_READS:,} things. Leave some out with ignore=."
            )
        return None

    @overhead
    def started(self, frame: FrameType) -> None:
        """Note that some code is about to run for the first time in this recording."""
        code, namespace, caller = frame.f_code, frame.f_globals, frame.f_back
        if caller and (context := context_being_made(caller)) is not None:
            self.messages.listen(context, is_callers=False)
        else:
            self.seen[id(code)] = code
        if id(namespace) not in self._modules and not self.problem:
            self._modules.add(id(namespace))
            if (module := module_name(namespace)) and not module.startswith(OURS):
                hooks.entered(module)
        origin = self.origins.of(namespace)
        if self._is_followed(frame, origin):
            self._guarded(self._ran, frame, origin)

    def _is_followed(self, frame: FrameType, origin: Origin) -> bool:
        return origin is not STANDARD

    def _ran(self, frame: FrameType, origin: Origin) -> None:
        code = frame.f_code
        if origin.package and origin not in self.code.packages and frame.f_back:
            self.code.use(origin, self.origins.of(frame.f_back.f_globals))
        if (
            origin.package
            and code.co_filename == frame.f_globals.get("__file__")
            and is_outdated(code)
        ):
            raise Refusal(
                f"{code.co_filename} has changed since it was imported. Restart the process"
            )
        self.code.ran(
            code, frame.f_globals, origin, not origin.is_library and self._is_importing(frame)
        )

    def _is_importing(self, frame: FrameType | None) -> bool:
        while frame and frame is not self._base:
            if (
                frame.f_code.co_name == "<module>"
                and frame.f_globals.get("__name__") in self.calls.imports
            ):
                return True
            frame = frame.f_back
        return False

    @overhead
    def intercept(
        self, method: str, frame: FrameType | None, args: Args, kwargs: Kwargs
    ) -> str | None:
        """Note a call of the standard library's. Return an error if that was not understood."""
        return self._attempt(getattr(self.calls, method), frame, *args, **kwargs)

    def note(self, read: Read) -> None:
        """Take the digest of a read now, unless it has one, and follow what it leads to."""
        if read not in self._first:
            self._first[read] = "" if read[0] == "setting" else self._observer.observe(read)
            value = self._observer.value(*read[1:]) if read[0] == "global" else None
            if isinstance(value, str | os.PathLike):
                self.may_name([os.fspath(value)], None)
                self.code.add_text(os.fspath(value))
            if not issubclass(type(value), ModuleType) or not module_name(vars(value)):
                self._reach(read)

    def _reach(self, read: Read) -> None:
        if reached := self._observer.reached.get(read):
            self._check_interception(read, reached)
            for index, memo in enumerate(obj for obj in reached if type(obj) is LRU_CACHE):
                place = self._observer.home_of(memo) or (read, index)
                if id(memo) not in self._memos:
                    self._memos[id(memo)] = *place, memo
                    self._observer.memo_items(memo)
            for generator in (
                obj for obj in reached if read and read[0] == "setting" and is_generator(type(obj))
            ):
                self._watch_generator(describe(read), generator)
            self.code.reach(reached)

    def _check_interception(self, read: Read, reached: list[Any]) -> None:
        """Only the functions that a module or a class has under a name can be replaced."""
        for function in filter(hooks.is_intercepted, reached[bool(read) :]):
            self.calls.unseen(f"the body can call {function.__name__} through another object")

    def _watch_generator(self, name: str, generator: Any) -> None:
        with contextlib.suppress(NotImplementedError):  # The system's own has no state.
            self._generators.setdefault(
                id(generator), (name, generator, generator_state(generator))
            )

    def uses(self, package: Origin) -> None:
        """Count what a library's native code reads, and what it read in earlier recordings."""
        name = package.package
        self.files.anchors.append(f"@{name}")
        self._carry(name)
        names = [b.ir.__name__ for b in discover() if self.origins.of(vars(b.ir)).package == name]
        for start in native_variables(name, has_binding=bool(names)):
            self.calls.add_variables(start)
        for binding in names:
            self.note(("context", binding))
            self.note(("subclasses", *((binding, base) for base in _CASTERS)))
            if self._options.locations:
                self.note(("location", binding))
        if name in NATIVE_SETTINGS and name not in self.calls.imports:
            self._note_native(name)

    def _note_native(self, module: str) -> None:
        for setting in self._observer.native_settings(module):
            self.note(("native", module, setting))

    def _carry(self, package: str) -> None:
        self.files.carry(package)
        self.calls.carry(package)

    def may_name(self, texts: Iterable[str], code: CodeType | None) -> None:
        """Note the texts of the user's code, which may name files or variables."""
        for text in texts:
            if " " not in text or os.sep in text:
                self.files.may_name(text)
        if code and id(code) not in self.seen and names_of(code).words & {"environ", "getenv"}:
            self._unseen_texts += texts

    def adopt(self, manifest: Manifest, inner: Observer) -> None:
        """Count the reads of a persistent call inside the body that was a hit."""
        self._guarded(self._adopt, manifest, inner)

    def _adopt(self, manifest: Manifest, inner: Observer) -> None:
        home = module_name(inner.origins.home)
        if inner.origins.home is self.origins.home:
            home = ""
        self.code.reach(inner.reached[()])
        for read, digests in manifest.reads.items():
            match read:
                case ("variable", name):
                    self.calls.add_variable(name, None)
                case ("variables", start):
                    self.calls.add_variables(start)
                case ("content" | "kind" | "listing" | "link" | "output" as aspect, place):
                    path = place[1] if place[0] == "." else inner.places.paths(place)[0]
                    if aspect == "output":
                        self.files.write(path, USER)
                    else:
                        self.files.read(aspect, path, USER)
                case ("global" | "names" | "source" | "lines" as kind, "", *rest):
                    if home is not None:
                        self._adopted[kind, home, *rest] = [
                            self._observer.observe((kind, home, *rest))
                        ]
                case ("memo" | "sharing" | "folder", *_):
                    pass
                case _:
                    self._adopted[read] = [*digests, self._observer.observe(read)]

    def finish(
        self, later: Observer, result: object, payload: Sequence[bytes]
    ) -> Manifest | Bypass:
        """Return the manifest, or the reason that there is none. `later` sees the present state."""
        reads: dict[Read, Sequence[str]] = {}
        if error := self.messages.error:
            self.refuse(f"the body emitted the error diagnostic {error!r}.")
        self._guarded(lambda: reads.update(self._reads(later, result, payload)))
        return self.problem or Manifest(reads, self.messages.messages)

    def _reads(
        self, later: Observer, result: object, payload: Sequence[bytes]
    ) -> dict[Read, Sequence[str]]:
        for name, generator, state in self._generators.values():
            if generator_state(generator) != state:
                raise Refusal(
                    f"the body draws from the shared random generator of {name}. Have it make a "
                    f"generator of its own, from a seed that is an argument"
                )
        operations = (each for each in self._arguments if is_copied(each) and not is_module(each))
        if self.code.follows_values and any(values_of(ir_of(op), op).captures for op in operations):
            raise Refusal(
                "an operation has operands from outside itself, of which the key has only the "
                "types, and the code reads .owner or .uses. Pass the operation that holds both"
            )
        for module in self.held_modules:
            if namespace := namespace_of(module):
                origin = self.origins.of(namespace)
                self.code.use(origin) if origin.is_library else self.code.whole(namespace)
        sources = set(self.code.finish())
        imports = Imports(self.calls.imports, later)
        for package in self.code.packages:
            if package.package in NATIVE_SETTINGS:
                self._note_native(package.package)
        self.calls.may_name_variables(self._unseen_texts, self.code.users_words)
        reads: dict[Read, Sequence[str]] = dict(self._adopted)
        for read, first in self._first.items():
            if read[0] == "setting":
                reads |= settle_setting(read, self._observer, later, imports)
            else:
                reads[read] = self._settle(read, first, later, imports)
        shared = ("sharing", *self._shared(reads))
        reads[shared] = [later.observe(shared)]
        reads |= self._memo_reads(later, imports)
        lazy = [m for m in imports.used if not self.origins.of_name(m).is_library]
        if lazy:
            self._carry("")
        sources |= {(m, f) for m in lazy if (f := find_module(m)) and os.path.isfile(f)}
        reads |= self.calls.finish(later)
        reads |= {read: [digest] for read, digest in self.files.finish(_texts_in(result)).items()}
        others: list[Read] = [("module", name) for name in sorted(imports.failed)]
        others += [
            ("source", module, later.places.place(os.path.abspath(file)))
            for module, file in sources
        ]
        others += self._named_in(payload, later)
        others += package_reads(self.code.packages, later)
        for read in others:
            reads[read] = [later.observe(read)]
            if reads[read] == [UNREADABLE]:
                raise Refusal(
                    f"{describe(read)} cannot be read, or has changed since it was loaded. "
                    f"Restart the process"
                )
        return reads

    def _shared(self, reads: dict[Read, Sequence[str]]) -> list[Read]:
        """The globals for which it counts whether they hold the same objects."""
        settled = (read for read, digests in reads.items() if len(digests) == 1)
        return [r for r in settled if r[0] == "global" and self._observer.reached.get(r)]

    def _settle(self, read: Read, first: str, later: Observer, imports: Imports) -> list[str]:
        """The digests that a read may have in a later call. Raises `Changed`."""
        digests = list(dict.fromkeys((first, later.observe(read))))
        is_new = read[0] in ("global", "names", "native") and imports.is_unchanged(*read[1:])
        if read[0] == "global":
            value = later.value(*read[1:])
            if len(digests) > 1 and not (
                is_new
                or id(value) in self.code.while_importing
                or issubclass(type(value), ModuleType)
            ):
                raise Changed(describe(read), repr(read[2][-1]))
        elif len(digests) > 1 and read[0] in ("program", "plugins", "logger"):
            raise Changed(describe(read), "...")
        return [*digests, NOT_LOADED] if is_new else digests

    def _memo_reads(self, later: Observer, imports: Imports) -> dict[Read, list[str]]:
        """What a `functools` cache held before a body ran stands for reads that nobody saw."""
        home = id(self.origins.home)
        rebound = [
            read
            for read, digest in self._first.items()
            if read[0] == "global"
            and history.first_digests.setdefault((home * (not read[1]), read), digest) != digest
        ]
        reads = {}
        for holder, index, memo in self._memos.values():
            before, filled = self._observer.memo_items(memo), history.filled.setdefault(memo, set())
            is_users = not self.origins.of_name(memo.__module__).is_library
            if before and is_users:
                self._carry("")
            for key, digest in (later.memo_items(memo) | before).items():
                may_be_absent = key not in before or (key in filled and not (is_users and rebound))
                if key not in before:
                    filled.add(key)
                if is_users or not may_be_absent:
                    name = getattr(memo, "__qualname__", "a cache")
                    digests = [digest, ABSENT][: 1 + may_be_absent]
                    if holder and imports.is_unchanged(holder[1]):
                        digests.append(NOT_LOADED)
                    reads["memo", holder, index, key, name] = digests
        return reads

    def _named_in(self, payload: Sequence[bytes], later: Observer) -> Iterator[Read]:
        """A result that names the checkout, the home or a source file is right only there."""

        def holds(text: str) -> bool:
            return len(text) > 1 and any(os.fsencode(text) in piece for piece in payload)

        if self._options.locations:
            anchors = ["project", "~", *{"."}.intersection(self.files.anchors)]
            yield from (
                ("folder", anchor) for anchor in anchors if holds(later.places.folder(anchor))
            )
            for module, file in self.code.users_files():
                if holds(os.path.basename(file)):
                    yield "lines", module, later.places.place(os.path.abspath(file))


def _texts_in(value: object) -> Iterator[Any]:
    """The texts and paths in a value, or in its containers and records."""
    with contextlib.suppress(OverBudget):
        for holder, _, _ in walk([value], shape_of, 1, longest=MAX_GROWABLE_ITEMS):
            if not isinstance(holder, os.PathLike):
                yield from (
                    part for part in contents(holder) if isinstance(part, str | os.PathLike)
                )


class RecordedRun(Run):
    """Runs the work under a recording."""

    def __init__(self, metrics: Metrics, recording: Recording) -> None:
        super().__init__(metrics)
        self._recording = recording

    def __call__(self, body: Callable[[], T]) -> T:
        return self._recording.run(functools.partial(super().__call__, body))

    def may_have_written(self) -> bool:
        with tracing.suspended():
            return bool(self._recording.problem or self._recording.files.outputs(()))
