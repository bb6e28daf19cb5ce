"""What identifies the objects of other libraries, where their attributes do not.

No library is imported. A class is known by its name, and `register_key` overrides any rule here.
"""

import ast
import contextlib
import contextvars
import copyreg
import dataclasses
import functools
import hashlib
import operator
import os
import struct
import sys
import threading
import types
import typing
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from ..._core.contents import pairs, state_of
from .definitions import base_names
from .parts import Opaque

Parts = Iterable[Any]


def _attributes(*names: str) -> Callable[[Any], Parts]:
    return lambda obj: [getattr(obj, name, None) for name in names]


def reduced(obj: Any) -> Parts:
    """What `pickle` would rebuild the object from."""
    reduce = copyreg.dispatch_table.get(type(obj))
    try:
        recipe = reduce(obj) if reduce else obj.__reduce_ex__(2)
    except Exception as error:
        raise Opaque(f"holds {an_object(obj)}, whose contents cannot be read") from error
    if isinstance(recipe, str):
        return [recipe]
    return [*recipe[:3], *(list(items or ()) for items in recipe[3:5])]


# What stands for the instances of other standard classes, or of a subclass, besides attributes.
_CONTENTS: dict[Any, Callable[[Any], Parts]] = {
    memoryview: lambda view: [view.format, view.shape, view.tobytes()],
    type(os.environ): lambda environment: sorted(environment.items()),
    types.SimpleNamespace: lambda _: [],
    ast.AST: lambda _: [],
    # Until it is entered, as when it is a decorator, it is the call that made it.
    contextlib._GeneratorContextManager: operator.attrgetter("func", "args", "kwds"),
    threading.local: lambda local: [threading.local.__getattribute__(local, "__dict__")],
    contextvars.ContextVar: lambda variable: [variable.name, _current(variable)],
    weakref.ref: lambda reference: [reference()],
    struct.Struct: _attributes("format"),
    functools.cached_property: _attributes("func"),
    staticmethod: _attributes("__func__"),
    classmethod: _attributes("__func__"),
    property: _attributes("fget", "fset", "fdel"),
    types.MemberDescriptorType: _attributes("__objclass__", "__name__"),
    types.GetSetDescriptorType: _attributes("__objclass__", "__name__"),
    types.MethodDescriptorType: _attributes("__objclass__", "__name__"),
    types.ClassMethodDescriptorType: _attributes("__objclass__", "__name__"),
    types.WrapperDescriptorType: _attributes("__objclass__", "__name__"),
    types.MethodWrapperType: _attributes("__self__", "__name__"),
    dataclasses.Field: _attributes("name", "default", "default_factory", "metadata", "compare"),
    dataclasses.InitVar: _attributes("type"),
    typing.ForwardRef: _attributes("__forward_arg__"),
    **dict.fromkeys(
        (typing.TypeVar, typing.ParamSpec, typing.TypeVarTuple),
        _attributes("__name__", "__bound__", "__constraints__"),
    ),
    typing.NewType: _attributes("__name__", "__supertype__"),
    getattr(typing, "TypeAliasType", typing.NewType): _attributes(
        "__name__", "__supertype__", "__value__"
    ),
    **dict.fromkeys((operator.attrgetter, operator.itemgetter, operator.methodcaller), reduced),
    type(vars(typing.NamedTuple("_Probe", [("field", int)]))["field"]): reduced,
}


_CONTENTS_BY_ID = {id(cls): read for cls, read in _CONTENTS.items()}


# The attributes of these hold the same again, or caches.
_HOLD_CACHES = (
    *(type(os.environ), functools.cached_property, dataclasses.Field, typing.ForwardRef),
    contextlib._GeneratorContextManager,
)


# Loggers, locks and pools of threads cannot change a result.
INERT = {
    *("logging.Filterer", "logging.LoggerAdapter", "loguru._logger.Logger"),
    *("_thread.lock", "_thread.RLock", "threading.Condition", "threading.Semaphore"),
    *("multiprocessing.synchronize.SemLock", "asyncio.locks.Lock", "filelock._api.BaseFileLock"),
    "concurrent.futures.thread.ThreadPoolExecutor",
    *("_ctypes.CField", "ctypes.CField"),  # These only repeat their structure's `_fields_`.
}


def is_inert(obj: Any, bases: Sequence[str]) -> bool:
    """Whether an object is left out of a key. The environment counts where it is read."""
    is_log = "_io.TextIOWrapper" in bases and getattr(obj, "mode", None) == "a"
    is_standard = any(obj is each for each in (sys.stdout, sys.stderr, os.environ))
    return is_log or is_standard or not INERT.isdisjoint(bases)


def _current(variable: contextvars.ContextVar[Any]) -> list[Any]:
    try:
        return [variable.get()]
    except LookupError:
        return []


def an_object(obj: object) -> str:
    """Name an object by its class, for a message."""
    return f"an object of type '{type(obj).__qualname__}'"


def _digest(array: Any) -> bytes:
    """A digest of an array's items, in order. It copies no more than one part at a time."""
    digest = hashlib.sha256()
    flags = ["external_loop", "buffered", "zerosize_ok"]
    if array.flags.c_contiguous:
        digest.update(array.reshape(-1).view("u1").data)
    else:
        for part in sys.modules["numpy"].nditer(array, flags, order="C", buffersize=2**16):
            digest.update(part.tobytes())
    return digest.digest()


def _array(array: Any) -> Parts:
    plain = sys.modules["numpy"].asarray(array)  # A masked array would fill in its masked items.
    data = array.tolist() if plain.dtype.hasobject else plain.nbytes and _digest(plain)
    return plain.dtype, plain.shape, plain.strides, data, state_of(array)


def _tensor(tensor: Any) -> Parts:
    import ctypes

    torch = sys.modules["torch"]
    if tensor.layout != torch.strided or tensor.is_quantized or tensor.is_nested:
        raise Opaque("holds a tensor that is not dense")
    state, data = state_of(tensor), None
    if state.get("_dynamo_static_input_type") == "unguarded":  # Tracing marks each weight so.
        del state["_dynamo_static_input_type"]
    if tensor.is_meta or state.pop("fake_mode", None):
        state = {}
    elif type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        raise Opaque(f"holds {an_object(tensor)}, whose data cannot be read")
    else:
        digest, items = hashlib.sha256(), tensor.detach().resolve_conj().resolve_neg().reshape(-1)
        for part in items.split(2**22):
            part = part.cpu().contiguous()
            size = part.numel() * part.element_size()
            digest.update((ctypes.c_char * size).from_address(part.data_ptr()))
        data = digest.digest()
    where = str(tensor.dtype), tuple(tensor.shape), tensor.stride(), str(tensor.device)
    return where, tensor.requires_grad, data, state


def _jax_array(array: Any) -> Parts:
    if "jax._src.core.Tracer" in base_names(type(array)):
        raise Opaque("holds a JAX tracer, which lasts only for one trace")
    return *_array(sys.modules["numpy"].asarray(array)), array.weak_type, str(array.sharding)


def _jitted_by_jax(jitted: Any) -> Parts:
    options = {
        name: str(value) if name.endswith("treedef") else value
        for name, value in jitted._jit_info._asdict().items()
        if not name.startswith("fun_")  # These repeat the function, with its path.
    }
    return jitted._fun, *pairs(options)


def _hooks_in_order(module: Any) -> Parts:
    """A `torch.nn.Module` numbers its hooks with a counter that the whole process shares."""
    state = state_of(module)
    return [
        {k: [*v.values()] if "hooks" in k and isinstance(v, dict) else v for k, v in state.items()}
    ]


# Each of these gives all that an instance of the class, or of a subclass, counts by.
_BY_NAME: dict[str, Callable[[Any], Parts]] = {
    "numpy.ndarray": _array,
    "numpy.generic": _array,
    "pathlib.PurePath": lambda path: [os.fspath(path)],
    "pathlib._local.PurePath": lambda path: [os.fspath(path)],
    "torch.Tensor": _tensor,
    "torch.nn.modules.module.Module": _hooks_in_order,
    "torch._ops._OpNamespace": _attributes("name"),
    "torch._ops.OpOverloadPacket": lambda op: [str(op)],
    "torch._ops.OpOverload": lambda op: [str(op._schema)],
    "jaxlib._jax.Device": _attributes("platform", "device_kind", "id"),
    "jaxlib._jax.ArrayImpl": _jax_array,
    "jaxlib._jax.PjitFunction": _jitted_by_jax,
    "numba.core.dispatcher.Dispatcher": lambda jitted: [
        *_attributes("py_func", "targetoptions", "locals")(jitted),
        # Signatures that were given to the decorator are all that it will ever compile.
        None if jitted._can_compile else str(jitted.nopython_signatures),
    ],
}


def library_parts(obj: Any, bases: Sequence[str]) -> Parts | None:
    """What `obj` counts by, or None if no rule is for its class."""
    for base, name in zip(type(obj).__mro__, bases, strict=True):
        if rule := _BY_NAME.get(name):
            return rule(obj)
        if read := _CONTENTS_BY_ID.get(id(base)):
            return *read(obj), None if issubclass(type(obj), _HOLD_CACHES) else state_of(obj)
    return None
