"""The wrappers around a binding's native functions. docs/hooks.md says why each one is needed.

No probe of a cached handle is safe once its IR may be gone, so the cache must be told of
edits before they happen. Each wrapper calls whatever it replaced, which may be another's wrapper.
"""

import functools
import os
import sys
import threading
import weakref
from collections.abc import Callable, Sequence, Sized
from dataclasses import dataclass
from types import FrameType, ModuleType
from typing import Any, NamedTuple

from ..._core.arguments import Args, Kwargs
from ..._core.imports import after_import
from ..._ir.binding import Binding, Handle, Role, classify, discover, ir_of, is_live, owner_of
from ..._ir.editors import INDIRECT_EDITORS, IndirectEditors, Reach, may_move, reach_of
from ..._ir.effects import KEEPS_OPS
from ..._ir.natives import (
    INLINERS,
    MODULE_MAKERS,
    OP_CREATORS,
    Native,
    is_extension,
    is_in_libraries,
    natives_of,
    unwrap,
)
from .attribute_maps import owner_of_attributes, watch_attribute_maps
from .building import note_edit, note_free
from .effects import note_attribute, note_op, note_unseen_ops
from .patching import Function, MakeWrapper, Patcher
from .threads import local


class Observer(NamedTuple):
    """Callbacks that run when a wrapped function is called."""

    # Takes a Module that ircache has not seen before, and whether it has just been made.
    module_made: Callable[[Handle, bool], None]
    # Takes a name such as "Operation.erase", the edit's arguments and its reach. It makes the
    # edit by calling the last parameter.
    edit: Callable[[str, Sequence[Any], Reach, Callable[[], Any]], Any]
    # Takes such a name, the binding, the operation, the attribute's name and whether it is new.
    set_attribute: Callable[[str, Binding, Handle, str, bool], None]
    # Empty while no context has entries.
    contexts: Sized


class Wrappers(NamedTuple):
    """These make the wrappers that are called most often, and so may be the accelerator's."""

    enter: Callable[[Function, Binding, bool], Function]
    exit: Callable[[Function, Binding, bool], Function]
    create: Callable[[Function, Binding], Function]


@dataclass
class Editor:
    """A function that has been wrapped as an edit."""

    name: str
    function: Function
    reach: Reach
    is_harmless: bool = False


class Hooks:
    """Wraps each native module, whether it was imported before this or is imported later."""

    def __init__(self, observer: Observer) -> None:
        self._observer = observer
        self._lock = threading.RLock()
        if hasattr(os, "register_at_fork"):
            # A child must inherit neither a held lock nor a module that is half wrapped.
            release = self._lock.release
            os.register_at_fork(
                before=self._lock.acquire, after_in_parent=release, after_in_child=release
            )
        self._wrappers: Wrappers | None = None
        self._scanned: set[str] = set()
        self._wrapped_bindings: set[Binding] = set()
        self._modules: weakref.WeakValueDictionary[int, Handle] = weakref.WeakValueDictionary()
        # These two are keyed by the `id` of the function that is under every wrapper.
        self.natives: dict[int, Native] = {}
        self.editors: dict[int, Editor] = {}
        # An integration may vouch that an edit, made from some frame, touches nothing cached.
        self.exemptions: list[Callable[[FrameType | None, Reach], bool]] = []

    def install(self, connect: Callable[[], Wrappers]) -> None:
        """Start to wrap, unless that has been done. Another thread waits until it is."""
        with self._lock:
            if self._wrappers is None:
                self._wrappers = connect()
                after_import(lambda n: is_in_libraries(n) or n in INDIRECT_EDITORS, self.scan)
                self.scan()

    def scan(self, imported: ModuleType | None = None) -> None:
        """Wrap what has appeared since the last scan. `imported` is a module that has just run."""
        with self._lock:
            if imported:
                # An earlier scan may have seen it, or its submodules, while it was still running.
                self._scanned -= {n for n in self._scanned if n.startswith(imported.__name__)}
            patcher = Patcher()
            new = {
                name: module
                for name, module in sys.modules.copy().items()
                if is_in_libraries(name) and name not in self._scanned and is_extension(module)
            }
            for name, module in new.items():
                self._scanned.add(name)
                for native in natives_of(name, module):
                    self._wrap_native(native, patcher)
            for name, indirect in INDIRECT_EDITORS.items():
                if cls := getattr(sys.modules.get(name), indirect.cls, None):
                    self._wrap_indirect(cls, indirect, patcher)
            for binding in discover():
                if binding not in self._wrapped_bindings:
                    self._wrapped_bindings.add(binding)
                    self._wrap_binding(binding, patcher)
            # Nothing can have copied from a module that its importer has not seen yet.
            if not (imported and all(name.startswith(imported.__name__) for name in new)):
                patcher.rebind_copies()

    def mark_harmless(self, function: Function) -> None:
        if editor := self.editors.get(id(unwrap(function))):
            editor.is_harmless = True

    def mark_editor(self, function: Function) -> Function:
        """Treat each call as an edit, and return the function that reports it."""
        with self._lock:
            innermost, patcher = unwrap(function), Patcher()
            native, editor = self.natives.get(id(innermost)), self.editors.get(id(innermost))
            if editor:
                editor.is_harmless = False
            if native:
                if not editor:
                    self._wrap_editor(native, Reach.SYMBOLS, patcher)
                wrapper: Function = getattr(native.owner, native.name)
            else:
                name = getattr(function, "__name__", type(function).__name__)
                module = getattr(function, "__module__", type(function).__module__)
                editor = editor or Editor(f"{module}.{name}", innermost, Reach.SYMBOLS)
                self.editors[id(innermost)] = editor
                wrapper = patcher.wrap(function, functools.partial(self._edit, editor, name))
            patcher.rebind_copies()
            return wrapper

    def _wrap_binding(self, binding: Binding, patcher: Patcher) -> None:
        binding.hide_frames(sys.modules["ircache"].__path__[0] + os.sep)
        assert self._wrappers
        enter, exit, create = self._wrappers
        for cls in (binding.Context, binding.ir.Location, binding.InsertionPoint):
            is_ip = cls is binding.InsertionPoint
            # In this order, no other thread can open a block whose end goes unseen.
            for name, wrap in (("__exit__", exit), ("__enter__", enter)):
                patcher.replace(cls, name, _with_arguments(wrap, binding, is_ip))
        for owner, name in OP_CREATORS:
            patcher.replace(getattr(binding.ir, owner), name, _with_arguments(create, binding))
        watch_attribute_maps(binding, patcher)
        for name in MODULE_MAKERS:
            patcher.replace(binding.ir.Module, name, self._module_maker)
        for module in binding.live_modules():
            self._watch(module)
        # A Module may come from a function that is not wrapped.
        for name in ("body", "operation"):
            patcher.replace_getter(binding.ir.Module, name, self._module_getter)

    def _wrap_native(self, native: Native, patcher: Patcher) -> None:
        if self.natives.setdefault(id(native.function), native) is not native:
            return
        if reach := reach_of(native):
            self._wrap_editor(native, reach, patcher)
        if native.short_name in INLINERS:
            patcher.replace(native.owner, native.name, _inliner)
        if not native.short_name.startswith("ir.") and native.returns_module():
            patcher.replace(native.owner, native.name, self._module_maker)

    def _wrap_editor(self, native: Native, reach: Reach, patcher: Patcher) -> None:
        editor = Editor(native.full_name, native.function, reach)
        self.editors[id(native.function)] = editor
        make = functools.partial(self._edit, editor, native.short_name)
        # Another library may have wrapped the function already, and kept the original.
        patcher.wrap(native.function, make)
        patcher.replace(native.owner, native.name, make)

    def _wrap_indirect(self, cls: type, indirect: IndirectEditors, patcher: Patcher) -> None:
        def wrap(editor: Editor, path: str, original: Function) -> Function:
            announce = self._edit(editor, path, lambda module, call: call())

            def edit(holder: Any, /, *args: Any, **kwargs: Any) -> Any:
                call = functools.partial(original, holder, *args, **kwargs)
                module = getattr(holder, indirect.attribute, None)
                return call() if module is None else announce(module, call)

            return edit

        for name in vars(cls).keys() & indirect.methods:
            if id(function := unwrap(vars(cls)[name])) not in self.editors:
                path = f"api.{cls.__name__}.{name}"
                editor = Editor(f"{cls.__module__}.{cls.__name__}.{name}", function, Reach.SYMBOLS)
                self.editors[id(function)] = editor
                patcher.replace(cls, name, functools.partial(wrap, editor, path))

    def _module_maker(self, original: Function) -> Function:
        def make_module(*args: Any, **kwargs: Any) -> Any:
            result = original(*args, **kwargs)
            for item in result if isinstance(result, list | tuple) else [result]:
                if any(isinstance(item, b.ir.Module) for b in tuple(self._wrapped_bindings)):
                    self._watch(item, is_new=True)
            return result

        return make_module

    def _module_getter(self, original: Function) -> Function:
        def get(module: Handle) -> Any:
            result = original(module)
            self._watch(module)
            return result

        return get

    def _watch(self, module: Handle, is_new: bool = False) -> None:
        if id(module) not in self._modules:
            self._modules[id(module)] = module
            self._observer.module_made(module, is_new)

    def _edit(self, editor: Editor, path: str, original: Function) -> Function:
        observer, method = self._observer, path.partition(".")[2] or path
        # Any other may call back into Python, so it is announced even while nothing is cached.
        is_leaf = path.startswith("ir.")
        is_attribute, deletes = path.startswith("ir.OpAttributeMap."), path.endswith("__delitem__")
        keeps_ops = path.startswith(KEEPS_OPS)

        def edit(*args: Any, **kwargs: Any) -> Any:
            if editor.is_harmless:
                return original(*args, **kwargs)
            is_announced = not is_leaf or bool(observer.contexts)
            if not is_attribute:
                note_edit(is_announced, keeps_ops)
            if not is_announced:
                return original(*args, **kwargs)
            subjects, reach, owner = (*args, *kwargs.values()), editor.reach, None
            if is_attribute:
                try:
                    if deletes:
                        subjects = (args[0], args[0][args[1]])
                    elif args[1] not in args[0]:
                        reach = Reach.VALUES  # A new attribute leaves a symbol what it was.
                    owner = owner_of_attributes(args[0])
                except (LookupError, RuntimeError, TypeError):
                    pass  # The call is a bad one, and the binding has the better message.
                if owner and local.thread.footprints:
                    note_attribute(*owner)
            for is_exempt in self.exemptions:
                if is_exempt(sys._getframe().f_back, reach):
                    if reach > Reach.VALUES and local.thread.footprints:
                        note_free(None)
                    return original(*args, **kwargs)
            if owner:
                observer.set_attribute(method, *owner, args[1], reach is Reach.VALUES)
                return original(*args, **kwargs)
            apply = functools.partial(original, *args, **kwargs)
            return observer.edit(method, subjects, reach, apply)

        return _inserter(edit) if may_move(path) else edit


def _inserter(edit: Function) -> Function:
    """To put an op in a block is to emit it, even if it is parsed, or older than the body."""

    def insert(*args: Any, **kwargs: Any) -> Any:
        result = edit(*args, **kwargs)
        if local.thread.footprints:
            op = _first_op(args, kwargs)
            if op is not None and is_live(op):
                note_op(op, is_moved=True)
        return result

    return insert


def _inliner(original: Function) -> Function:
    def inline(*args: Any, **kwargs: Any) -> Any:
        if local.thread.footprints and (callee := _first_op(args, kwargs)) is not None:
            note_unseen_ops(original.__name__, owner_of(ir_of(callee).InsertionPoint.current))
        return original(*args, **kwargs)

    return inline


def _first_op(args: Args, kwargs: Kwargs) -> Handle | None:
    kinds = ((arg, classify(type(arg))) for arg in (*args, *kwargs.values()))
    return next((arg for arg, kind in kinds if kind and kind.role is Role.OPERATION), None)


def _with_arguments(wrap: Callable[..., Function], *args: object) -> MakeWrapper:
    return lambda original: wrap(original, *args)
