"""Copies of IR, and IR that has been through bytes, are whole and their own."""

import gc

import pytest
from support import BINDING, constant, ir, new_context, run_passes, use

from ircache._ir.serialize import module_from_bytes, module_to_bytes, private_copy

TEXTS = {
    "plain": """
        module @name attributes {test.flag} {
          func.func @f(%a: i32 loc("a":1:2)) -> i32 {
            %unused = arith.addi %a, %a : i32 loc("b":3:4)
            return %a : i32
          }
        } loc("m":5:6)""",
    "properties": '"test.op"() <{a = 1}> : () -> ()',
    "resource": """
        "test.op"() {v = dense_resource<blob> : tensor<1xi32>} : () -> ()
        {-# dialect_resources: {builtin: {blob: "0x0400000001000000"}} #-}""",
}
if BINDING != "jax":
    TEXTS["shared ids"] = """
        #d = #llvm.alias_scope_domain<id = distinct[0]<>>
        "test.op"() {a = #llvm.alias_scope<id = distinct[1]<>, domain = #d>,
                     b = #llvm.alias_scope<id = distinct[2]<>, domain = #d>} : () -> ()"""


def text_of(module):
    return module.operation.get_asm(print_generic_op_form=True, enable_debug_info=True)


@pytest.mark.parametrize("name", TEXTS)
def test_a_round_trip_loses_nothing(name):
    module = ir.Module.parse(TEXTS[name], new_context())
    assert text_of(module_from_bytes(module_to_bytes(module), new_context())) == text_of(module)


@pytest.mark.parametrize("name", TEXTS)
def test_a_copy_is_whole_and_outlives_its_original(name):
    module = ir.Module.parse(TEXTS[name], new_context())
    copy, text = private_copy(module), text_of(module)
    del module
    gc.collect()
    assert type(copy) is ir.Module and text_of(copy) == text


def test_a_copy_is_lowered_alone():
    module = ir.Module.parse(TEXTS["plain"], new_context())
    copy = private_copy(module)
    run_passes(copy, "canonicalize")
    assert "addi" in str(module) and "addi" not in str(copy)


def test_the_copy_of_an_operation_is_detached(module):
    op = use(constant(1))
    copy = private_copy(op)
    assert copy.name == op.name and copy != op and len(module.body.operations) == 2


def test_bytes_that_are_no_module_are_an_error():
    with pytest.raises(ValueError, match="cannot be parsed"):
        module_from_bytes(b"ML\xefR nonsense", new_context())
