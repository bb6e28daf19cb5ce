"""Finds what is known to decide a trace before it runs, and what asks for a real one."""

import functools
import importlib
import re
import sys
import weakref
from types import CodeType, FunctionType, ModuleType
from typing import Any

from ..._persistent.key.bytecode import forwarded_to, instructions_of
from ..._persistent.key.definitions import behind_wrappers, closure
from ..._persistent.key.parts import Part
from ..._persistent.key.values import globals_in
from ..._persistent.strict.dsl import Dsl
from . import _arguments, _inputs
from ._layout import COMPILER, DSL, HOOK, IR, SCALARS, is_cutes

# Each of these settings asks for output, for locations, or for another front end.
_NEEDS_TRACE = re.compile(
    r"keep_.*|print_.*|log_to_.*|lineinfo|loc_tracebacks|debug|dryrun|jit_time_profiling|enable_pyir"
).fullmatch
_CONVERTER = "cutlass.cute._tvm_ffi_args_spec_converter"
_MOST_WRAPPERS = 10
_FOLDERS = ("dump_dir", "cache_dir", "shared_libs")
# These attributes of the DSL describe a compile in progress, or are in the key by other means.
_NOT_SETTINGS = re.compile(
    r"envar|funcBody|gpu_module|jit_cache|decorator_location|dump_mlir_path|_arch_checked"
    r"|_pending_launches|_preprocess_mode|preprocessor|compiler_provider|_tvm_ffi_args_spec_converter"
    r"|_current_func_uses_extension_compilation"
).fullmatch
_CACHES = re.compile(
    r"""
    cutlass\..*\.(_dialect_registry|_thread_local|_node_types|from_str|_PYIR_\w+_CODES
        |_SLOTS_MEMBERS_CACHE|_deferred_for_error\w+|_active_env_manager|_active_compile_options
        |(lazy_)?jit_arg_adapter_registry)
    |cutlass\..*\.nvvm_wrappers?\._?nvvm
    """,
    re.VERBOSE,
)
_QUERIES = re.compile(r"cuda\.bindings\.\w+\.cu(da)?[A-Z]\w*(?<!_t)")
_NAMED_BY_NATIVE_CODE = {
    SCALARS: r"as_numeric|Boolean|(Int|Uint|[BT]?Float)\d\w*",
    "cutlass": "Integer",
    "cutlass._mlir.dialects.cute": "ConstrainedIntType",
    **dict.fromkeys(
        ("cutlass.cute", "cutlass.cute.core", "cutlass.cute.typing"),
        "IntValue|Ratio|ScaledBasis|SymInt",
    ),
}

# This has each function that CuTe DSL has rewritten, by the `id` of its new code.
rewritten: "weakref.WeakValueDictionary[int, Any]" = weakref.WeakValueDictionary()
_registered: list[object] = []


def rules(dsl: Any) -> Dsl:
    return Dsl(
        package="cutlass",
        dependencies=("cuda", "numpy", "packaging", "torch", "tvm_ffi", "typing_extensions"),
        caches=_CACHES,
        queries=_QUERIES,
        named_by_native_code=_NAMED_BY_NATIVE_CODE,
        rewriters=[type(dsl.preprocessor)],
        rewritten=rewritten,
        keyed_apart=(sys.modules[DSL].BaseDSL,),
        always_runs=_compiler_method(dsl)[1],
    )


def _compiler_method(dsl: Any) -> tuple[Any, list[CodeType]]:
    """The compiler's method, and the code of the wrappers around it that only pass a call on.

    Such a wrapper may time the compiler. Any other could depend on the traced IR.
    """
    method = getattr(dsl.compiler_provider.compile, "__func__", None)
    wrappers: list[CodeType] = []
    while type(method) is FunctionType and (name := forwarded_to(method.__code__)):
        if behind_wrappers(method) is not method or len(wrappers) > _MOST_WRAPPERS:
            break
        wrappers.append(method.__code__)
        method = (globals_in(method) | closure(method)).get(name)
    return method, wrappers


def may_wait(dsl: Any) -> bool:
    """Whether this compile will reach `generate_mlir`, so that rewriting can wait until then."""
    is_for_device = dsl.compile_options.options[sys.modules[COMPILER].DeviceTarget].value
    return not is_for_device and sys.modules[IR].Context.current is None


def problem(dsl: Any, call: dict[str, Any]) -> str | None:
    """Name something that only a real trace gives, or that has not been tested without one."""
    back_end = type(dsl).__name__, getattr(dsl.envar, "compiler_backend", "legacy")
    if back_end != ("CuTeDSL", "legacy"):
        return "another back end"
    if names := [name for name, value in vars(dsl.envar).items() if value and _NEEDS_TRACE(name)]:
        return f"CuTe DSL's setting {names[0]}"
    has_hooks = dsl._trace_finalize_hooks or dsl._scoped_trace_finalize_hooks.get()
    if has_hooks or getattr(dsl.compiler_provider, HOOK):
        return "a hook"
    if behind_wrappers(method := _compiler_method(dsl)[0]) is method:
        return "a patch of Compiler.compile"
    if call["compile_to_precompiled_mlir"] or not call["compile_only"]:
        return "precompiled MLIR"
    pipeline, options = _pipeline(dsl, call), dsl.compile_options
    diagnostics = {name: getattr(options, name) for name in _inputs.DIAGNOSTIC_ARGUMENTS}
    is_asked = any(word.startswith("-diagnostic") for word in sys.argv[1:])
    if is_asked or _inputs.wants_output(pipeline, diagnostics, sys.modules[IR]):
        return "a dump, a remark or a diagnostic"
    return "line info" if pipeline.reads_locations() else None


def _pipeline(dsl: Any, call: dict[str, Any]) -> _inputs.Pipeline:
    architecture = dsl.compile_options.gpu_arch or dsl.envar.arch
    return _inputs.Pipeline(
        dsl.preprocess_pipeline(dsl._get_pipeline(call["pipeline"]), architecture)
    )


def watch_registries() -> None:
    """Note each caster and builder that the program registers, since native code holds them."""

    def watched(stock: Any) -> Any:
        @functools.wraps(stock)
        def register(*args: Any, **kwargs: Any) -> Any:
            def add(function: Any) -> Any:
                if not is_cutes(function):
                    _registered.append(function)
                return stock(*args, **kwargs)(function)

            return add

        return register

    for name in ("register_value_caster", "register_type_caster", "register_attribute_builder"):
        setattr(sys.modules[IR], name, watched(getattr(sys.modules[IR], name)))


def settings(dsl: Any, call: dict[str, Any]) -> list[Part]:
    converter = None
    if dsl.compile_options.enable_tvm_ffi:
        # CuTe DSL would load these after the trace, and their definitions count.
        importlib.import_module("cutlass.cutlass_dsl.tvm_ffi_provider")
        if dsl._tvm_ffi_args_spec_converter is None:
            importlib.import_module(_CONVERTER).attach_args_spec_converter(dsl)
        converter = dsl._tvm_ffi_args_spec_converter, sys.modules["tvm_ffi"].__version__
    variables = {k: v for k, v in vars(dsl.envar).items() if k not in _FOLDERS}
    method, wrappers = _compiler_method(dsl)
    return [
        Part("the function's name", call["function_name"]),
        Part("the module's attributes", call["gpu_module_attrs"]),
        Part("the pass pipeline", _pipeline(dsl, call).text),
        Part("CuTe DSL's settings", (type(dsl.envar), variables)),
        Part(
            "CuTe DSL's object",
            (type(dsl), {k: v for k, v in vars(dsl).items() if not _NOT_SETTINGS(k)}),
        ),
        Part("CuTe DSL's rewriter", _code_of(dsl.preprocessor)),
        Part("CuTe DSL's compiler", _code_of(dsl.compiler_provider)),
        Part("the adapters of arguments", _arguments.adapters()),
        Part("the registered casters and builders", tuple(_registered)),
        Part("tvm-ffi's converter", converter),
        Part("the compiler's method", (method, *map(instructions_of, wrappers))),
        *_inputs.compiler_parts(),
    ]


def _code_of(helper: object) -> tuple[type, dict[str, Any]]:
    """An object's class, functions and modules. Its other attributes are of work in progress."""
    state = vars(helper).items()
    return type(helper), {k: v for k, v in state if callable(v) or type(v) is ModuleType}
