"""Which native functions edit IR. One that takes IR does, unless it is known to be harmless."""

import enum
import fnmatch
import re
from typing import NamedTuple

from .natives import Native


class Reach(enum.IntEnum):
    """What an edit can make stale. Each level includes those before it."""

    VALUES = 1
    SYMBOLS = 2
    TYPES = 3


# These are the editors whose reach is not the usual one, or whose signatures do not give them away.
EDITORS = {
    "ir.InsertionPoint.insert": Reach.VALUES,
    "ir.SymbolTable.insert": Reach.VALUES,
    "ir.SymbolTable.set_visibility": Reach.VALUES,
    "ir.OpSuccessors.__setitem__": Reach.SYMBOLS,
    "ir.Context._clear_live_operations": Reach.SYMBOLS,
    "rewrite.PDLModule.freeze": Reach.SYMBOLS,
    "_tpu_ext.private_insert_argument": Reach.SYMBOLS,
    "ir.Context.end_transient_scope": Reach.TYPES,
}


class IndirectEditors(NamedTuple):
    """Methods that edit, through ctypes, the module that their instance keeps in `attribute`."""

    cls: str
    methods: tuple[str, ...]
    attribute: str


# By module. IREE's serialiser runs passes of its own.
INDIRECT_EDITORS = {
    "iree.compiler.api.ctypes_dl": IndirectEditors(
        "Invocation",
        ("execute", "execute_text_pass_pipeline", "output_vm_bytecode"),
        "_retained_module_op",
    )
}

# These neither free nor change existing IR. Adding IR is harmless, and so is setting a location.
HARMLESS = {
    "ir.BlockArgument": "set_location",
    "ir.InsertionPoint": "after",
    "ir.Module": "_CAPICreate create dump parse parseFile",
    "ir.Operation": """
        _CAPICreate clone create get_asm has_trait is_ancestor is_before_in_block
        is_proper_ancestor is_structurally_equivalent location parse print structural_hash verify
        walk write_bytecode
    """,
    "ir.OpView": "build_generic has_trait parse",
    "ir.SymbolTable": "get_symbol_name get_visibility walk_symbol_tables",
    "ir.Value": "dump get_name",
    "rewrite": "PDLResultList.append RewritePatternSet.add",
    "_mlirDialectsIRDL": "load_dialects",
    "_mlirDialectsLinalg": "fill_builtin_region get_indexing_maps infer_*_dimensions isa_*",
    "_mlirDialectsSMT": "export_smtlib",
    "_mlirDialectsTransform": "TransformResults.set_*",
    # IREE
    "iree_codegen": """
        get_executable_variant_ops get_igemm_generic_conv_details get_tuner_root_ops
        infer_*_dimensions isa_* query_mma_intrinsics
    """,
    # jaxlib
    "_jax_mlir_ext": "inlined_func_call",
    "_tpu_ext": "private_has_communication",
    # CuTe DSL
    "_pyir": """
        find_first_used_poison op_classify_transitive_consumers op_first_transitive_consumer_loc
        op_strictly_before value_alloc_rooted_inside_region value_rooted_outside_loop
    """,
    "_ts": "DeclBuilder.__init__ run_audits run_structural_audits",
    # CIRCT
    "_esi": "AppIDIndex.*",
    "_support": "_walk_with_filter",
}
_HARMLESS = [f"{owner}.{name}" for owner, names in HARMLESS.items() for name in names.split()]
_is_harmless = re.compile("|".join(map(fnmatch.translate, _HARMLESS))).match

_moves = re.compile(r"\.(?:append|detach|insert|move)").search


def may_move(method: str) -> bool:
    """Whether an editor such as "Operation.move_after" may take IR to another module."""
    return bool(_moves(method))


def stays_in_function(method: str) -> bool:
    """Whether such an editor changes nothing outside the function that its arguments are in."""
    return method.startswith(
        ("Operation.", "Value.", "OpOperandList.", "InsertionPoint.", "Block.")
    )


def reach_of(native: Native) -> Reach | None:
    """What a call can make stale, or None if it is no edit."""
    name = native.short_name
    if name in EDITORS:
        return EDITORS[name]
    return Reach.SYMBOLS if not _is_harmless(name) and native.may_edit() else None
