"""What ircache has to know of particular libraries, since no recording can see it."""

import gc
import re
from collections.abc import Callable
from typing import Any

from ..key.origins import namespace_of

# These are the starts of the names of the variables that each package's native code reads.
_VARIABLES = {
    "iree": ("IREE_",),
    "jaxlib": ("XLA_", "TF_XLA_", "LIBTPU_INIT_ARGS"),
    "torch": ("ATEN_", "PYTORCH_", "TORCH_CUDA_ARCH_LIST"),
    "triton": ("TRITON_", "DISABLE_LLVM_OPT"),
    "llvmlite": ("LLVMLITE_",),
}
_VARIABLES_OF_BINDINGS = ("MLIR_", "LLVM_", "CIRCT_", "NVVM_", "LIBNVVM_", "PTXAS_")
# These options of JAX say only what it logs, and where it keeps its own cache.
_NOT_FOR_JAXS_COMPILER = re.compile(
    r"jax_(log|debug_log|explain_)|.*(compilation|persistent)_cache"
)
# These globals are no settings, but tables whose order depends on the hash seed.
is_fixed_table = re.compile(
    r"sympy\.(?!core\.parameters|printing)|torch\.jit\._builtins\._builtin_ops"
    r"|torch\._dynamo\.trace_rules\.\w+_RE$"
).match


def native_variables(package: str, has_binding: bool) -> tuple[str, ...]:
    own = _VARIABLES.get(package.partition(".")[0], ())
    return (*own, *_VARIABLES_OF_BINDINGS) if has_binding else own


def _jax(jax: Any) -> dict[str, object]:
    values = jax.config.values.items()
    return {name: value for name, value in values if not _NOT_FOR_JAXS_COMPILER.match(name)}


def _torch(torch: Any) -> dict[str, object]:
    backends = torch.backends
    return {
        "default dtype": torch.get_default_dtype(),
        "default device": torch.get_default_device(),
        "grad mode": (torch.is_grad_enabled(), torch.is_inference_mode_enabled()),
        "autocast": [
            (torch.is_autocast_enabled(device), torch.get_autocast_dtype(device))
            for device in ("cpu", "cuda")
        ],
        "matmul precision": (
            backends.cuda.matmul.fp32_precision,
            backends.mkldnn.matmul.fp32_precision,
        ),
        "deterministic algorithms": torch.are_deterministic_algorithms_enabled(),
        "backends": (backends.cudnn.enabled, backends.mkldnn.enabled),
    }


def _numpy(numpy: Any) -> dict[str, object]:
    return {"print options": numpy.get_printoptions(), "error handling": numpy.geterr()}


def _decimal(decimal: Any) -> dict[str, object]:
    context = decimal.getcontext()
    return {"context": (context.prec, context.rounding, context.Emin, context.Emax)}


# Each takes the module of its name, and gives the settings that are not in Python's objects.
NATIVE_SETTINGS: dict[str, Callable[[Any], dict[str, object]]] = {
    "jax": _jax,
    "torch": _torch,
    "numpy": _numpy,
    "decimal": _decimal,
}


def shared_generators() -> dict[str, object]:
    """The random generators that every part of a program draws from, by name."""
    owners = {"random": "_inst", "numpy.random.mtrand": "_rand", "torch": "default_generator"}
    found = {module: (namespace_of(module) or {}).get(name) for module, name in owners.items()}
    return {module: generator for module, generator in found.items() if generator is not None}


def generator_state(generator: Any) -> object:
    if hasattr(generator, "getstate"):
        return generator.getstate()
    if type(generator).__module__.startswith("torch"):
        return bytes(generator.get_state().tolist())
    bits = getattr(generator, "bit_generator", None) or generator._bit_generator
    return [
        part.tobytes() if hasattr(part, "tobytes") else part
        for part in bits.state["state"].values()
    ]


def remembered(memo: Any) -> dict[Any, Any]:
    """What a `functools.cache` or `lru_cache` holds. Only the collector is shown that."""
    info, held = memo.cache_info(), gc.get_referents(memo)
    tables = [each for each in held if type(each) is dict and each is not vars(memo)]
    if not info.currsize or info.maxsize is None:
        return dict(tables[-1]) if info.currsize else {}
    # A bounded cache shows its class, and then a key, a result and a class for each entry.
    links = held[1 : 1 + 3 * info.currsize]
    return dict(zip(links[::3], links[1::3], strict=True))
