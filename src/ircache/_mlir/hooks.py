"""Every method of a binding that ircache wraps. docs/hooks.md says why each one is.

No probe of a cached handle is safe once its IR may be gone, so the cache has to hear of edits
before they happen. Each wrapper calls whatever it replaced, which may be another's wrapper.
"""

import enum
import functools
import sys
import threading
from collections.abc import Callable, Sequence, Sized
from types import FrameType, ModuleType
from typing import Any, NamedTuple

from .binding import Binding, Handle, discover
from .imports import AfterImport


class Reach(enum.IntEnum):
    """What an edit can make stale. Each level includes those before it."""

    VALUES = 1
    SYMBOLS = 2
    TYPES = 3


class Observer(NamedTuple):
    """Whom the wrappers tell."""

    entered: Callable[[Binding, Handle], None]
    exited: Callable[[Binding, Handle], None]
    module_made: Callable[[Handle], None]
    # Takes a name such as "Operation.erase", the edit's arguments and its reach. It makes the
    # edit by calling the last parameter.
    edit: Callable[[str, Sequence[Any], Reach, Callable[[], Any]], Any]
    # Empty while no context has entries.
    contexts: Sized
    # Makes a quicker wrapper that does the work of `entered` or `exited`, if there is one.
    frame_hook: Callable[[Any, Binding, bool, bool], Any] | None


# The names below start with the last part of a native module's name.
FRAMES = ("ir.Context", "ir.Location", "ir.InsertionPoint")
MODULE_MAKERS = ("ir.Module.create", "ir.Module.parse", "ir.Module.parseFile")

# These may call back into Python, so they are announced even while nothing is cached.
DRIVERS = (
    "passmanager.PassManager.run",
    "rewrite.apply_patterns_and_fold_greedily",
    "rewrite.walk_and_apply_patterns",
    "rewrite.apply_partial_conversion",
    "rewrite.apply_full_conversion",
    "_mlirTransformInterpreter.apply_named_sequence",
)
EDITS = {
    **dict.fromkeys(
        (
            "ir.InsertionPoint.insert",
            "ir.SymbolTable.insert",
            "ir.SymbolTable.set_visibility",
        ),
        Reach.VALUES,
    ),
    **dict.fromkeys(
        (
            *DRIVERS,
            "ir._OperationBase.erase",
            "ir._OperationBase.detach_from_parent",
            "ir._OperationBase.move_before",
            "ir._OperationBase.move_after",
            "ir.Operation.replace_uses_of_with",
            "ir.Operation._set_invalid",
            "ir.OpView._set_invalid",
            "ir.Module._clear_mlir_module",
            "ir.Block.append",
            "ir.Block.append_to",
            "ir.Block.erase_argument",
            "ir.Value.set_type",
            "ir.Value.replace_all_uses_with",
            "ir.Value.replace_all_uses_except",
            "ir.BlockArgument.set_type",
            "ir.OpAttributeMap.__setitem__",
            "ir.OpAttributeMap.__delitem__",
            "ir.OpOperandList.__setitem__",
            "ir.OpSuccessors.__setitem__",
            "ir.SymbolTable.erase",
            "ir.SymbolTable.__delitem__",
            "ir.SymbolTable.set_symbol_name",
            "ir.SymbolTable.replace_all_symbol_uses",
            "ir.Context._clear_live_operations",
            "ir.Context._clear_live_operations_inside",
            "rewrite.PatternRewriter.erase_op",
            "rewrite.PatternRewriter.replace_op",
            "rewrite.ConversionPatternRewriter.convert_region_types",
            "_mlirTransformInterpreter.copy_symbols_and_merge_into",
            "_mlirExecutionEngine.ExecutionEngine.__init__",
            "_mlirDialectsLLVM.translate_module_to_llvmir",
            "_aot_support.export_module_to_bytes",
            "_stablehlo.eval_module",
            "_stablehlo.serialize_portable_artifact",
            "_thunky_ext.mlir_module_to_gpu_executable_proto",
            "_tpu_ext.private_set_arg_attr",
        ),
        Reach.SYMBOLS,
    ),
    "ir.Context.end_transient_scope": Reach.TYPES,
}

_Function = Callable[..., Any]


class Hooks:
    """Wraps each native module once, whether it was imported before this or is imported later."""

    def __init__(self, observer: Observer) -> None:
        self._observer = observer
        self._done: set[str] = set()
        self._lock = threading.RLock()
        # An integration may vouch that an edit, made from some frame, touches nothing cached.
        self.exemptions: list[Callable[[FrameType | None, Reach], bool]] = []

    def install(self) -> None:
        sys.meta_path.insert(0, AfterImport(_is_native, lambda _: self.scan()))
        self.scan()

    def scan(self) -> None:
        with self._lock:
            by_module = {binding.ir.__name__: binding for binding in discover()}
            for name, module in sys.modules.copy().items():
                if _is_native(name) and name not in self._done and _has_content(module):
                    self._done.add(name)
                    self._wrap_module(module, by_module.get(name))

    def _wrap_module(self, module: ModuleType, binding: Binding | None) -> None:
        def wrap(path: str, make: Callable[[_Function], _Function]) -> None:
            module_name, *classes, name = path.split(".")
            if module.__name__.rpartition(".")[2] != module_name:
                return
            if not classes:
                _replace_function(module, name, make)
            elif binding and classes == ["Context"]:
                _replace_method(binding.Context, name, make)
            elif cls := getattr(module, classes[0], None):
                _replace_method(cls, name, make)

        for path, reach in EDITS.items():
            wrap(path, functools.partial(self._edit, path, reach))
        if binding:
            for path in FRAMES:
                for method in ("__enter__", "__exit__"):
                    wrap(f"{path}.{method}", functools.partial(self._frame, binding, path, method))
            for path in MODULE_MAKERS:
                wrap(path, self._module_maker)

    def _frame(self, binding: Binding, path: str, method: str, original: _Function) -> Any:
        observer, is_exit = self._observer, method == "__exit__"
        if observer.frame_hook:
            return observer.frame_hook(original, binding, path == "ir.InsertionPoint", is_exit)
        report = observer.exited if is_exit else observer.entered

        def frame_method(self: Handle, /, *args: Any, **kwargs: Any) -> Any:
            result = original(self, *args, **kwargs)
            report(binding, self)
            return result

        return frame_method

    def _module_maker(self, original: _Function) -> _Function:
        def make_module(*args: Any, **kwargs: Any) -> Any:
            module = original(*args, **kwargs)
            self._observer.module_made(module)
            return module

        return make_module

    def _edit(self, path: str, reach: Reach, original: _Function) -> _Function:
        observer, is_driver = self._observer, path in DRIVERS
        method = path.partition(".")[2].replace("_OperationBase", "Operation")
        deletes, sets_attribute = path.endswith("__delitem__"), path.endswith("Map.__setitem__")

        def edit(*args: Any, **kwargs: Any) -> Any:
            if not (is_driver or observer.contexts):
                return original(*args, **kwargs)
            subjects, actual = (*args, *kwargs.values()), reach
            try:
                if deletes:
                    subjects = (args[0][args[1]],)
                elif sets_attribute and args[1] not in args[0]:
                    actual = Reach.VALUES  # A new attribute leaves a symbol what it was.
            except Exception:
                pass  # A bad call. The binding has the better message.
            for is_exempt in self.exemptions:
                if is_exempt(sys._getframe().f_back, actual):
                    return original(*args, **kwargs)
            apply = functools.partial(original, *args, **kwargs)
            return observer.edit(method, subjects, actual, apply)

        return edit


def _is_native(name: str) -> bool:
    return "_mlir_libs" in name


def _has_content(module: object) -> bool:
    """False for an extension module that another thread has yet to run."""
    return isinstance(module, ModuleType) and any(name[:2] != "__" for name in list(vars(module)))


def _replace_method(cls: type, name: str, make: Callable[[_Function], _Function]) -> None:
    if (stored := vars(cls).get(name)) is None:
        return
    original = getattr(cls, name)
    wrapper = functools.wraps(original)(make(original))
    is_static = isinstance(stored, staticmethod) or not hasattr(type(stored), "__get__")
    setattr(cls, name, staticmethod(wrapper) if is_static else wrapper)


def _replace_function(home: ModuleType, name: str, make: Callable[[_Function], _Function]) -> None:
    if (original := vars(home).get(name)) is None:
        return
    wrapper = functools.wraps(original)(make(original))
    # `from ... import` has copied it into the public modules.
    for module in sys.modules.copy().values():
        if issubclass(type(module), ModuleType):
            namespace = object.__getattribute__(module, "__dict__")  # Wakes no lazy module.
            if namespace.get(name) is original:
                namespace[name] = wrapper
