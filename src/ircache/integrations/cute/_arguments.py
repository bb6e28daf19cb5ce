"""What a trace is told of its arguments."""

import dataclasses
import sys
from typing import Any

from ..._core.contents import defines
from ..._persistent.key.definitions import annotations, base_names
from ..._persistent.key.parts import Part
from ._layout import IR, RUNTIME, SCALARS, is_cutes

_ADAPTERS = "cutlass.base_dsl.runtime.jit_arg_adapters"
_TREES = "cutlass.base_dsl.utils.tree_utils"
_PROTOCOL = ("__new_from_mlir_values__", "__extract_mlir_values__", "__get_mlir_types__")


def arguments(dsl: Any, call: dict[str, Any]) -> list[Part]:
    """The function and its arguments."""
    function, signature, keywords = call["funcBody"], call["sig"], call["kwonlyargs"]
    positional, named = dsl.extract_dynamic_args(function, call["args"], keywords, signature)
    given = [*zip(signature.parameters, call["args"], strict=False), *keywords.items()]
    parts = [Part(f"function {function.__name__}", function)]
    dynamic = [*positional, *named.values()]
    for name, value in given:
        annotation = signature.parameters[name].annotation
        if any(value is each for each in dynamic) and "Constexpr" not in str(annotation):
            value = _as_traced(value)
        parts.append(Part(f"argument {name}", value, name))
    kinds = tuple(each.annotation for each in signature.parameters.values())
    return [*parts, Part("the arguments' annotations", kinds)]


def _as_traced(value: Any, is_adapted: bool = True) -> Any:
    """A dynamic argument, with only the type of each tensor, pointer, scalar and stream in it.

    No adapter is applied inside a named tuple, so a trace may get a foreign object there as it is.
    """
    cls = type(value)
    is_sequence = issubclass(cls, tuple | list)
    if _is_converted_by_user(cls) or not (is_adapted or is_sequence or is_cutes(cls)):
        return value
    if leaf := _type_of(value):
        return leaf
    # A class with one of these methods sees the real items.
    items = [] if any(defines(cls, name) for name in _PROTOCOL) else _items(value)
    is_adapted &= not is_sequence or cls in (tuple, list)
    traced = [item if is_constant else _as_traced(item, is_adapted) for item, is_constant in items]
    is_same = all(new is old for new, (old, _) in zip(traced, items, strict=True))
    return value if is_same else (cls, *traced)


def _items(value: Any) -> list[tuple[object, bool]]:
    """Each item of a value that CuTe DSL takes apart, and whether it is passed on as it is."""
    cls = type(value)
    if issubclass(cls, tuple | list):
        kinds = {name: kind for base in cls.__mro__ for name, kind in annotations(base).items()}
        named = zip(getattr(cls, "_fields", range(len(value))), value, strict=True)
        return [(item, "Constexpr" in str(kinds.get(str(name)))) for name, item in named]
    # CuTe DSL puts its own values into a dataclass that is not frozen.
    is_frozen = getattr(getattr(cls, "__dataclass_params__", None), "frozen", False)
    fields = dataclasses.fields(cls) if is_frozen else ()
    if getattr(value, "__dict__", {}).keys() != {field.name for field in fields}:
        return []
    is_constant = sys.modules[_TREES].is_constexpr_field
    return [(vars(value)[field.name], is_constant(field, cls)) for field in fields]


def _type_of(value: Any) -> tuple[object, ...]:
    """All that a trace is told of a value that is passed at run time. It is empty for any other."""
    cls, runtime = type(value), sys.modules[RUNTIME]
    if cls is runtime._Pointer:
        return cls, value.dtype, value.memspace, value._assumed_align
    if cls is runtime._Tensor:
        with sys.modules[IR].Context(), sys.modules[IR].Location.unknown():
            text = str(value.mlir_type)
        ffi = getattr(value, "_tvm_ffi_tensor", None)
        place = None if ffi is None else (str(ffi.dtype), ffi.device.type, ffi.device.index)
        return cls, text, value.element_type, value._assumed_align, value._use_32bit_stride, place
    if cls.__module__.startswith("cuda.bindings.") and cls.__name__ in ("CUstream", "CUevent"):
        return (cls,)
    if cls.__module__ == SCALARS and issubclass(cls, sys.modules[SCALARS].Numeric):
        return (cls,)
    if (name := base_names(cls)[0]) == "torch.Tensor":
        return cls, str(value.dtype), tuple(value.shape), value.stride(), str(value.device)
    return (cls, str(value.dtype), value.shape, value.strides) if name == "numpy.ndarray" else ()


def adapters() -> dict[type | str, Any]:
    """The adapters of arguments. CuTe DSL moves the one for arrays as it meets their classes."""
    registry = sys.modules[_ADAPTERS].JitArgAdapterRegistry
    for_arrays = sys.modules[RUNTIME].TensorAdapter
    both = {**registry.jit_arg_adapter_registry, **registry.lazy_jit_arg_adapter_registry}
    return {cls: adapter for cls, adapter in both.items() if adapter is not for_arrays}


def _is_converted_by_user(cls: type) -> bool:
    """Such code sees the real value, and may choose a type by its address."""
    registry = sys.modules[_ADAPTERS].JitArgAdapterRegistry
    scoped = getattr(registry, "scoped_jit_arg_adapter_registries", {}).values()
    found = [each.get(cls) for each in (registry.jit_arg_adapter_registry, *scoped)]
    found += map(registry.lazy_jit_arg_adapter_registry.get, base_names(cls))
    found.append(getattr(sys.modules[_TREES]._node_types.get(cls), "to_iterable", None))
    return not all(is_cutes(how) for how in found if how is not None)
