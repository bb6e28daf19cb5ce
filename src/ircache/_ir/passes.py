"""Reaching MLIR's own passes in any binding."""

import functools
import importlib.util
from typing import Any

from .binding import Binding


@functools.cache
def pass_manager(binding: Binding) -> Any:
    """The binding's `PassManager`. jaxlib registers the passes only along with JAX's dialects."""
    libraries = binding.ir.__name__.rsplit(".", 2)[0]
    for name in ("_jax_mlir_ext", "register_jax_dialects"):
        if libraries.startswith("jaxlib.") and importlib.util.find_spec(f"{libraries}.{name}"):
            extension = importlib.import_module(f"{libraries}.{name}")
            extension.register_dialects(binding.ir.DialectRegistry())
    return binding.sibling("passmanager").PassManager
