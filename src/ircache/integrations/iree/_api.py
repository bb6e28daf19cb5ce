"""Stores the module that `Invocation.execute` lowers, for IREE's in-process API.

A hit puts that module in the place of the input. So all that follows works on the IR that it
would have had without a cache: IREE's serialiser, `output_ir`, and the caller's own handle.
"""

import contextlib
import ctypes
import dataclasses
import functools
import os
import sys
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ..._core.arguments import Args, Kwargs
from ..._core.function import decorate
from ..._core.records import Bypass, BypassReason
from ..._ir.fingerprint import exact_digest
from ..._ir.serialize import (
    bytecode_within,
    module_from_bytes,
    module_to_bytes,
    replace_contents,
    require_valid,
)
from ..._persistent.cache import PersistentCache, Run, Step
from ..._persistent.key.parts import Part, Unkeyable
from ..._persistent.storage.entry import MAX_ENTRY
from ..._persistent.storage.memo import DiskMemo
from . import _inputs

_API = "iree.compiler.api.ctypes_dl"
_TOO_LATE = "before ircache's integration was installed. Call install() earlier."
# A lowered module's weights are stored in hex, which doubles them and is slow to parse.
_LARGEST = MAX_ENTRY // 2
_BYTES_LOADED_IN_A_SECOND = 50_000_000
_TOO_LARGE = "the module's weights are too large for a hit to save time. Make them parameters."
# IREE prefers a linker that is beside the running program to its own.
_LINKERS = ("iree-lld", "lld", "ld.lld", "lld-link")


@dataclasses.dataclass
class _History:
    """What has been done with a session. `get_flags()` is no substitute for it.

    That lacks some values and changes during a compile. And IREE reads some flags only once, when
    the session first parses or first compiles, and ignores later changes.
    """

    # A session takes its defaults from the global flags, if those were set before it was made.
    follows_global_flags: bool = dataclasses.field(
        default_factory=lambda: bool(_Process.global_flags)
    )
    flags: list[str] = dataclasses.field(default_factory=list)
    # For each call of `set_flags`, this has the number of flags before it and the stage it met.
    stages: list[tuple[int, bool, bool]] = dataclasses.field(default_factory=list)
    # A context loads a transform library once, so the first digest of each file counts too.
    first_files: dict[str, object] = dataclasses.field(default_factory=dict)
    has_parsed: bool = False
    has_executed: bool = False
    has_compiled: bool = False


class _Process:
    # This is None if the flags were set unseen, or could not be read.
    global_flags: list[str] | None = []  # noqa: RUF012


_histories: "weakref.WeakKeyDictionary[Any, _History]" = weakref.WeakKeyDictionary()
# This says for each invocation that has asked for console diagnostics whether they are on.
# IREE turns them on when it next parses a source.
_consoles: "weakref.WeakKeyDictionary[Any, bool]" = weakref.WeakKeyDictionary()


class _Failed(Exception):
    """The passes failed, so there is nothing to store."""


def patch(api: Any, is_late: bool) -> None:
    if is_late and _has_global_flags(api):
        _Process.global_flags = None
    lower = decorate(_Modules, _inputs.options("iree.compiler.api.execute"), _lower)
    stock = api.Invocation.execute

    @functools.wraps(stock)
    def execute(self: Any, pipeline: Any = api.PipelineType.IREE_COMPILER_PIPELINE_STD) -> Any:
        history = _histories.get(self.session, _History()) if self.session else _History()

        def run() -> Any:
            history.has_compiled = True
            return stock(self, pipeline)

        with _module_of(self) as module:
            if module is None or module.name != "builtin.module":
                return run()
            try:
                if (lowered := lower(self, module, pipeline, run)) is not module:
                    replace_contents(module, lowered)
            except _Failed:
                return False
            finally:
                history.has_executed = True
        return True

    def before_set_flags(session: Any, *flags: str) -> None:
        if history := _histories.get(session):
            if history.has_executed and not history.has_compiled:
                _compile_nothing(session, stock)
            is_active = history.has_parsed or session._owned_context is not None
            history.stages.append((len(history.flags), is_active, history.has_executed))
            history.flags += map(str, flags)

    api.Invocation.execute = execute
    _precede(api.Session, "__init__", lambda session: _histories.setdefault(session, _History()))
    _precede(api.Session, "set_flags", before_set_flags)
    _precede(api.Invocation, "enable_console_diagnostics", lambda i: _consoles.setdefault(i, False))
    _precede(api.Invocation, "parse_source", _before_parse)
    # The native function is wrapped, since callers hold copies of `_initializeGlobalCL`.
    _precede(api._dylib, "ireeCompilerSetupGlobalCL", _before_global_flags)


def _precede(owner: Any, name: str, first: Callable[..., object]) -> None:
    stock = getattr(owner, name)

    @functools.wraps(stock)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        first(*args, **kwargs)
        return stock(*args, **kwargs)

    setattr(owner, name, wrapper)


def _before_parse(invocation: Any, source: Any) -> None:
    if invocation in _consoles:
        _consoles[invocation] = True
    if invocation.session and (history := _histories.get(invocation.session)):
        history.has_parsed = True


def _before_global_flags(count: int, words: Any, *_: object) -> None:
    _Process.global_flags = None
    with contextlib.suppress(OSError, ValueError):
        _Process.global_flags = list(_inputs.expand(map(os.fsdecode, words[1:count])))


def _has_global_flags(api: Any) -> bool:
    """Whether `_initializeGlobalCL` has run, which IREE has no function to tell.

    It gives LLVM the program's name, and LLVM starts its complaint about a bad flag with that.
    """
    with contextlib.ExitStack() as stack:
        session = stack.enter_context(api.Session())
        reader, writer, stderr = *os.pipe(), os.dup(2)
        for descriptor in (reader, writer, stderr):
            stack.callback(os.close, descriptor)
        stack.callback(os.dup2, stderr, 2)
        os.dup2(writer, 2)
        with contextlib.suppress(ValueError):
            session.set_flags("--iree-vm-target-index-bits=none")
        os.write(writer, b"\n")  # The read must not wait if there was no complaint.
        return not os.read(reader, 4096).startswith(b": for the --iree-vm-target-index-bits")


def _compile_nothing(session: Any, execute: Callable[[Any], Any]) -> None:
    """Have a session read its targets' flags, as it would have done in a compile that was a hit."""
    _histories[session].has_compiled = True
    module = sys.modules["iree.compiler.ir"].Module.parse("", session.context)
    with session.context.attach_diagnostic_handler(lambda _: True), session.invocation() as empty:
        empty.import_module(module.operation)
        execute(empty)


@contextlib.contextmanager
def _module_of(invocation: Any) -> Iterator[Any]:
    """Give the module of an invocation, or None if it has none."""
    if invocation._retained_module_op is not None or not invocation.session:
        yield invocation._retained_module_op and invocation._retained_module_op.operation
        return
    api, pointer = sys.modules[_API], ctypes.c_void_p
    if not (address := api._dylib.ireeCompilerInvocationExportStealModule(invocation._inv_p)):
        yield None
        return
    # Python would never free the module, so the invocation gets it back at once.
    give_back = ctypes.CFUNCTYPE(ctypes.c_bool, pointer, pointer)
    give_back(("ireeCompilerInvocationImportStealModule", api._dylib))(invocation._inv_p, address)
    _ = invocation.session.context  # The handle below must not become the context's owner.
    capsule = api.PyCapsule_New(address, api.MLIR_PYTHON_CAPSULE_OPERATION, None)
    yield sys.modules["iree.compiler.ir"].Operation._CAPICreate(capsule).operation


def _lower(invocation: Any, module: Any, pipeline: int, run: Callable[[], bool]) -> Any:
    """Lower `module` in place, and return it. A hit returns a stored module instead."""
    if not run():
        raise _Failed
    return module


class _Modules(PersistentCache):
    def call(self, args: Args, kwargs: Kwargs) -> Any:
        history = _histories.get(args[0].session, _History())
        if bypass := _inputs.Flags([*(_Process.global_flags or ()), *history.flags]).bypass():
            return _inputs.skip(self, bypass, lambda: _lower(*args))
        return super().call(args, kwargs)

    def step(self, args: Args, kwargs: Kwargs) -> Step[Any]:
        invocation, module, pipeline, _ = args
        context = module.context

        @functools.cache  # It is taken once, before the module is lowered.
        def source() -> tuple[str | None, set[str]]:
            require_valid(module)
            if (ir := bytecode_within(module, _LARGEST)) is None:
                raise Unkeyable(_TOO_LARGE)
            return exact_digest(module, locations=True), _inputs.texts_of(ir)

        def parts() -> list[Part]:
            try:
                digest, texts = source()
                others = _parts(invocation.session, texts, DiskMemo(self.options.settings()))
            except (OSError, ValueError) as error:
                raise Unkeyable(f"{error}.") from None
            return [Part("the IR", digest), Part("the pipeline", int(pipeline)), *others]

        def make(run: Run) -> tuple[Any, list[bytes] | Bypass]:
            run(lambda: _lower(*args))
            limit = min(_LARGEST, _BYTES_LOADED_IN_A_SECOND * max(run.seconds, 1))
            with self.timing("write_seconds"):
                if bytecode_within(module, limit) is None:
                    return module, Bypass(BypassReason.TOO_LARGE, _TOO_LARGE)
                try:
                    return module, [module_to_bytes(module)]
                except ValueError as error:
                    return module, Bypass(BypassReason.UNSTORABLE, f"{error}.")

        def load(payload: Sequence[bytes | memoryview]) -> Any:
            return module_from_bytes(bytes(payload[0]), context)

        def show_diagnostic(text: str) -> None:
            if _consoles.get(invocation):
                os.write(2, f"warning: {text}\n".encode())

        return Step(parts, make, load, (context,), show_diagnostic=show_diagnostic)


def _parts(session: Any, texts: set[str], memo: DiskMemo) -> list[Part]:
    if (history := _histories.get(session)) is None:
        raise Unkeyable(f"its Session was made {_TOO_LATE}")
    if _Process.global_flags is None:
        raise Unkeyable(f"IREE's global flags were set {_TOO_LATE}")
    folder = os.path.dirname(os.path.realpath(sys.executable))
    flags = _inputs.Flags([*_Process.global_flags, *history.flags])
    parts = flags.parts(texts | {os.path.join(folder, name) for name in _LINKERS}, memo)
    files = {part.label: part.value for part in parts if part.label.startswith("file ")}
    first = {label: history.first_files.setdefault(label, files[label]) for label in files}
    order = len(_Process.global_flags), history.follows_global_flags
    return [
        *parts,
        Part("when the flags were set", (*order, *history.stages)),
        Part("the files that the session has read before", first != files and first),
    ]
