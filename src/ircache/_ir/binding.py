"""One copy of MLIR's Python bindings, and the handles that it gives out."""

import enum
import gc
import sys
from collections.abc import Callable
from types import FrameType, ModuleType
from typing import Any, NamedTuple, TypeAlias

# Each binding has its own classes, so no static type covers them.
Handle: TypeAlias = Any

MODULE_OPS = ("builtin.module", "gpu.module")
_NATIVE_IR = "_mlir.ir"


class Role(enum.IntEnum):
    """What a handle refers to. Those before `VALUE` live as long as their context."""

    UNIQUED = 1
    LOCATION = 2
    CONTEXT = 3
    CONTEXT_PART = 4
    VALUE = 5
    OPERATION = 6
    IR_PART = 7


_ROLES = {
    **dict.fromkeys(("Type", "Attribute", "AffineExpr", "AffineMap", "IntegerSet"), Role.UNIQUED),
    **dict.fromkeys(("Context", "_Context", "_BaseContext"), Role.CONTEXT),
    **dict.fromkeys(
        (
            "AffineExprList",
            "Dialect",
            "DialectDescriptor",
            "Dialects",
            "IntegerSetConstraint",
            "IntegerSetConstraintList",
            "NamedAttribute",
            "ShapedTypeComponents",
        ),
        Role.CONTEXT_PART,
    ),
    "Location": Role.LOCATION,
    "Value": Role.VALUE,
    "_OperationBase": Role.OPERATION,
}
# Any other class of a binding is taken to point into IR.
_PLAIN = ("DialectRegistry", "MLIRError", "ThreadPool", "TypeID")


class HandleClass(NamedTuple):
    """What is known of a class of handles."""

    binding: "Binding"
    role: Role
    base: Any
    context_of: Callable[[Handle], Handle] | None
    # It reads only the handle itself, so it may be asked of one whose IR is gone.
    stored_context: Callable[[Handle], Handle | None] | None


class Binding:
    """Stands for one native `ir` module."""

    __slots__ = ("Context", "InsertionPoint", "ir")

    def __init__(self, ir: ModuleType) -> None:
        self.ir: Any = ir
        # The native class. `ir.Context` becomes a Python subclass of it as the package loads.
        context = getattr(ir, "_BaseContext", None) or ir.Context
        self.Context: Any = next(c for c in reversed(context.__mro__) if "__enter__" in vars(c))
        self.InsertionPoint: Any = ir.InsertionPoint

    def sibling(self, name: str) -> Any:
        """The native module beside `ir`, such as `passmanager`, or None."""
        return sys.modules.get(f"{self.ir.__name__.rpartition('.')[0]}.{name}")

    def hide_frames(self, folder: str) -> None:
        """Keep the frames of a folder's files out of the locations that `loc_tracebacks` makes."""
        settings = getattr(sys.modules.get(self.ir.__name__.rpartition(".")[0]), "globals", None)
        if exclude := getattr(settings, "register_traceback_file_exclusion", None):
            exclude(folder)

    def live_modules(self) -> list[Handle]:
        """The Modules that exist now, as far as the collector can find them."""
        if not self.Context._get_live_count():
            return []
        return [obj for obj in gc.get_referrers(self.ir.Module) if type(obj) is self.ir.Module]

    def new_context(self) -> Handle:
        """A context with the usual dialects, which the public module's class may register."""
        package = self.ir.__name__.partition("._mlir_libs")[0]
        context = getattr(sys.modules.get(f"{package}.ir"), "Context", self.ir.Context)()
        if register := getattr(sys.modules.get(package), "register_dialects", None):  # CIRCT's
            register(context)
        return context

    def current_ip(self) -> Handle | None:
        try:
            return self.InsertionPoint.current
        except ValueError:
            return None

    def context_getters(self, role: Role, base: Any) -> tuple[Any, Any]:
        """The `context_of` and `stored_context` of a class of handles.

        They read through the base class, since a DSL's subclass may override any property.
        """
        stored = getattr(vars(base).get("context"), "fget", None)
        if role is Role.CONTEXT:
            return (lambda context: context,) * 2
        if role is Role.VALUE and not _is_convertible(stored):
            type_of = vars(base)["type"].fget
            return lambda value: type_of(value).context, None
        if base in (self.ir.Block, self.ir.Region):
            return lambda part: part.owner.context, None
        if base is self.InsertionPoint:
            return lambda ip: (op := owner_of(ip)) and op.context, None
        return stored, stored


def _is_convertible(getter: Any) -> bool:
    """Up to MLIR 21, `Value.context` returns a C++ class that Python lacks, and so raises."""
    return "::" not in (getter.__doc__ or "")


bindings: dict[str, Binding] = {}


def discover() -> list[Binding]:
    """Return the bindings that have been imported."""
    names = [name for name in sys.modules.copy() if name.endswith(_NATIVE_IR)]
    return [binding for name in names if (binding := binding_named(name))]


def binding_named(name: str) -> Binding | None:
    """The binding whose native `ir` module has this name, if it has been imported."""
    if name not in bindings and name.endswith(_NATIVE_IR):
        module = sys.modules.get(name)
        if module and _native_name(module) == name:
            bindings.setdefault(name, Binding(module))
    return bindings.get(name)


def binding_of(ir: object) -> Binding | None:
    """The binding whose public or native `ir` module this is."""
    return binding_named(_native_name(ir)) if isinstance(ir, ModuleType) else None


def _native_name(module: object) -> str:
    if not hasattr(module, "InsertionPoint"):
        return ""
    return getattr(getattr(module, "Value", None), "__module__", "")


def classify(cls: type) -> HandleClass | None:
    """Say what instances of `cls` refer to, or None if they are no handles."""
    for base in reversed(cls.__mro__):
        module = vars(base).get("__module__")
        if isinstance(module, str) and (binding := binding_named(module)):
            if base.__name__ in _PLAIN or hasattr(base, "__members__"):
                return None
            role = _ROLES.get(base.__name__, Role.IR_PART)
            return HandleClass(binding, role, base, *binding.context_getters(role, base))
    return None


def is_module(obj: object) -> bool:
    known = classify(type(obj))
    return known is not None and known.base is known.binding.ir.Module


def ir_of(handle: Handle) -> Any:
    """The native `ir` module of a handle's binding."""
    if known := classify(type(handle)):
        return known.binding.ir
    raise TypeError(f"expected MLIR's IR, not {type(handle).__name__}")


def owner_of(ip: Handle) -> Handle | None:
    """The operation that an insertion point is in, unless the binding has disowned it."""
    try:
        op = ip.block.owner.operation
    except RuntimeError:
        return None
    return op if is_live(op) else None


def is_live(op: Handle) -> bool:
    """False if the binding has disowned the handle. It does not do so for every stale one."""
    try:
        return bool(op.operation.name)
    except RuntimeError:
        return False


def parent_of(op: Handle) -> Handle | None:
    try:
        return op.operation.parent
    except ValueError:  # It is detached.
        return None


def ancestors(op: Handle | None) -> list[Handle]:
    """`op` and the operations around it, innermost first."""
    chain = []
    while op is not None:
        chain.append(op.operation)
        op = parent_of(op)
    return chain


def symbol_name(op: Handle) -> str | None:
    attributes = op.operation.attributes
    return getattr(attributes["sym_name"], "value", "") if "sym_name" in attributes else None


def is_value_list(handle: Handle) -> bool:
    return type(handle).__name__ in ("OpResultList", "OpOperandList", "BlockArgumentList")


def is_detached(op: Handle) -> bool:
    try:
        _ = op.operation.parent
    except ValueError:
        return True
    return False


def address(op: Handle) -> int:
    """Where an operation is. Its hash will not do, since some bindings hash the Python object."""
    operation = op.operation
    capsule = operation._CAPIPtr
    reader = _capsule_readers.get(type(operation))
    pointer, name = reader or _capsule_readers.setdefault(type(operation), _reader_for(capsule))
    return pointer(capsule, name)


_capsule_readers: dict[type, tuple[Callable[[object, bytes], int], bytes]] = {}


def _reader_for(capsule: object) -> tuple[Callable[[object, bytes], int], bytes]:
    from ctypes import PYFUNCTYPE, c_char_p, c_void_p, py_object, pythonapi

    name = PYFUNCTYPE(c_char_p, py_object)(("PyCapsule_GetName", pythonapi))
    pointer = PYFUNCTYPE(c_void_p, py_object, c_char_p)(("PyCapsule_GetPointer", pythonapi))
    return pointer, name(capsule)


def context_settings(context: Handle | None) -> tuple[bool, ...]:
    """The settings of a context that can change a result. None has those of a new context."""
    names = ("allow_unregistered_dialects", "emit_error_diagnostics")
    return tuple(bool(getattr(context, name, False)) for name in names)


def current_location(binding: Binding) -> Handle | None:
    """The attribute of the Location that new operations get, unless that is unknown."""
    try:
        location = binding.ir.Location.current
    except ValueError:
        return None
    is_known = location is not None and location != binding.ir.Location.unknown(location.context)
    return location.attr if is_known else None


def context_being_made(frame: FrameType) -> Handle | None:
    """The Context whose constructor runs in a frame. Most bindings write that in Python."""
    if frame.f_code.co_name != "__init__" or "_mlir_libs" not in frame.f_code.co_filename:
        return None
    made = frame.f_locals.get("self")
    known = classify(type(made))
    return made if known and known.role is Role.CONTEXT else None
