"""The wrappers cover every edit, and are otherwise invisible."""

import ctypes
import inspect
import re

import pytest
from support import (
    PACKAGE,
    ROOT,
    constant,
    counts,
    declare,
    function,
    i32,
    import_extensions,
    ir,
    native,
    ops,
    region,
    script,
    use,
)

import ircache
from ircache._ir.editors import EDITORS
from ircache._memory.installation import hooks

# These were found by reading the bindings' source, so they check the rule that reads signatures.
KNOWN_EDITORS = """
    erase detach_from_parent move_before move_after replace_uses_of_with _set_invalid
    _clear_mlir_module _clear_live_operations _clear_live_operations_inside end_transient_scope
    Block.append append_to erase_argument set_type replace_all_uses_with replace_all_uses_except
    __setitem__ __delitem__ InsertionPoint.insert SymbolTable.insert set_symbol_name set_visibility
    replace_all_symbol_uses PassManager.run apply_patterns_and_fold_greedily walk_and_apply_patterns
    apply_partial_conversion apply_full_conversion erase_op replace_op convert_region_types
    PDLModule.__init__ PDLModule.freeze apply_named_sequence copy_symbols_and_merge_into
    ExecutionEngine.__init__ translate_module_to_llvmir export_module_to_bytes
    dump_object_file_pic eval_module serialize_portable_artifact private_set_arg_attr
    private_move_all_regions export_verilog export_split_verilog replaceAllUsesWith
"""


def test_every_known_editor_that_the_binding_has_is_wrapped_once():
    import_extensions()
    hooks.scan(native)
    endings = tuple(f".{name}" for name in KNOWN_EDITORS.split())
    found = [found for found in hooks.natives.values() if found.full_name.endswith(endings)]
    # CuTe DSL has lists of plain data, outside its `ir` module.
    found = [each for each in found if not each.name.endswith("item__") or ".ir." in each.full_name]
    assert len(found) > 20
    for editor in found:
        assert editor.full_name in ircache.editors()
        assert getattr(editor.owner, editor.name).__wrapped__.__name__ == editor.name
        assert not hasattr(getattr(editor.owner, editor.name).__wrapped__, "__wrapped__")


def test_the_order_of_imports_changes_nothing_that_is_wrapped():
    before = "import support, ircache; support.import_extensions(); print(ircache.editors())"
    after = f"""
        import importlib, {PACKAGE}.ir
        for name in {import_extensions()}:
            importlib.import_module(name)
        import ircache, support
        print(ircache.editors())
    """
    assert script(before) == script(after)


def test_reading_and_adding_ir_ends_no_entry(module, capfd):
    cached = ircache.lru_cache_ir(constant)
    value = cached(1)
    with function("f", i32()) as (argument,):
        op = use(argument)
        ir.InsertionPoint.at_block_begin(argument.owner)
    region().add_argument(i32(), ir.Location.unknown())
    op.get_asm()
    value.owner.clone()
    ir.Module.parse("module {}")
    ir.SymbolTable(module.operation)
    ir.SymbolTable.get_symbol_name(declare("g"))
    module.operation.verify()
    module.dump()
    value.dump()
    assert len(ops(module)) > 5 and cached(1) is value


def test_the_docs_name_each_editor_that_the_rule_does_not_decide():
    text = (ROOT / "docs/hooks.md").read_text()
    listed = set(re.findall(r"`([\w.]+)`", text))
    assert sorted({name.removeprefix("ir.") for name in EDITORS} - listed) == []


def test_an_editor_can_be_marked_harmless_and_back(module):
    cached = ircache.lru_cache_ir(constant)
    (name,) = (n for n in ircache.editors() if n == f"{ir.Value.__module__}.Value.set_type")
    for reference in (name, f" {name}\n", ir.Value.set_type, cached(1).set_type):
        value = cached(1)
        ircache.mark_harmless(reference)
        try:
            value.set_type(i32())
            assert cached(1) is value and name not in ircache.editors()
        finally:
            ircache.mark_editor(reference)
        value.set_type(i32())
        assert cached(1) is not value and name in ircache.editors()


def test_a_harmless_method_can_be_marked_as_an_editor(module):
    cached = ircache.lru_cache_ir(constant)
    value = cached(1)
    ircache.mark_editor(ir.Operation.verify)
    try:
        assert module.operation.verify() and cached(1) is not value
    finally:
        ircache.mark_harmless(ir.Operation.verify)


@pytest.mark.parametrize("editor", [lambda n: abs(n), ctypes.CDLL(None).abs], ids=["def", "ctypes"])
def test_any_function_can_be_marked_as_an_editor(module, editor):
    cached = ircache.lru_cache_ir(constant)
    cached(1)
    marked = ircache.mark_editor(editor)
    assert marked(-3) == 3
    cached(1)
    ircache.mark_harmless(marked)
    assert marked(-3) == 3
    cached(1)
    assert counts(cached) == (1, 2, 0)


def test_marking_needs_a_function():
    with pytest.raises(TypeError, match="function or its name, not int"):
        ircache.mark_editor(3)
    with pytest.raises(ValueError, match=r"no function .* is named 'erase'"):
        ircache.mark_harmless("erase")


@pytest.mark.skipif(not hasattr(ir, "loc_tracebacks"), reason="it came with MLIR 22")
def test_locations_from_tracebacks_are_as_without_ircache():
    source = f"""
        import {PACKAGE}.ir as ir
        decorate = __import__("ircache").lru_cache_ir if False else lambda f: f
        make = decorate(lambda: ir.Operation.create("test.op"))
        with ir.Context() as context, ir.loc_tracebacks(max_depth=5):
            context.allow_unregistered_dialects = True
            module = ir.Module.create()
            with ir.InsertionPoint(module.body):
                make()
            print(module.operation.get_asm(enable_debug_info=True))
    """
    plain = script(source)
    assert "callsite" in plain and script(source.replace("False", "True")) == plain


def test_a_child_that_is_forked_during_a_scan_can_import_a_binding():
    source = f"""
        import os, signal, threading, time, ircache
        from ircache._memory.installation import hooks, install
        install()
        held = threading.Event()
        def hold():
            with hooks._lock:
                held.set()
                time.sleep(0.2)
        threading.Thread(target=hold).start()
        held.wait()
        if os.fork() == 0:
            signal.alarm(60)
            import {PACKAGE}.ir
            os._exit(not ircache.editors())
        print(os.wait()[1])
    """
    assert script(source) == "0"


def test_names_docstrings_and_signatures_are_unchanged():
    source = f"""
        import inspect, {PACKAGE}.ir as ir
        def look():
            for method in (ir.Operation.erase, ir.Context.__enter__, ir.Module.parse,
                           ir.SymbolTable.set_symbol_name, ir.OpAttributeMap.__setitem__):
                try:
                    signature = inspect.signature(method)
                except (TypeError, ValueError) as error:
                    signature = type(error)
                yield method.__name__, method.__doc__, signature
        before = list(look())
        from ircache import lru_cache_ir
        print(list(look()) == before, hasattr(ir.Operation.erase, "__wrapped__"))
    """
    assert script(source) == "True True"


def test_others_wrappers_keep_running():
    source = f"""
        import {PACKAGE}.ir as ir
        calls = []
        def wrap(tag):
            original = ir.InsertionPoint.__exit__
            ir.InsertionPoint.__exit__ = lambda *args: calls.append(tag) or original(*args)
        wrap("before")
        from support import building, constant, ircache
        wrap("after")
        cached = ircache.lru_cache_ir(constant, pure=True)
        with building():
            cached(1)
        print(*calls, *cached.cache_stats().evictions)
    """
    assert script(source) == "after before scope_closed"


def test_results_and_errors_pass_through(module):
    from ircache import lru_cache_ir

    lru_cache_ir(lambda: 0)()
    ip = ir.InsertionPoint(region())
    with ip as entered, module.context as context:
        assert entered is ip and context is module.context
    with pytest.raises(KeyError):
        del module.operation.attributes["missing"]
    with pytest.raises(TypeError):
        module.operation.move_before()
    with pytest.raises(RuntimeError, match="Unbalanced"):
        ir.Location.name("a").__exit__(None, None, None)
    assert inspect.ismethod(module.operation.erase)
