"""CIRCT designs under the persistent cache."""

import io

import circt
import pytest
from support import compiles_of, counts, ir, new_context

from ircache import persistent_cache_ir

DESIGN = "hw.module @top(in %a: i8, out b: i8) { hw.output %a : i8 }"


def test_the_example_compiles_once_for_each_width(tmp_path):
    assert compiles_of("circt", tmp_path, ("width=8", "width=9")) == [True, False, True]


def test_an_export_that_prints_an_error_is_not_stored():
    @persistent_cache_ir
    def verilog(module):
        circt.export_verilog(module, output := io.StringIO())
        return output.getvalue()

    module = ir.Module.parse(DESIGN.replace("i8", "tuple<>"), new_context())
    with pytest.warns(RuntimeWarning, match="error diagnostic"):
        verilog(module), verilog(module)
    assert counts(verilog) == (0, 0, 2)


@pytest.mark.filterwarnings("ignore:.*return the module")
def test_files_that_native_code_writes_are_made_again(tmp_path):
    export = persistent_cache_ir(lambda module, folder: circt.export_split_verilog(module, folder))
    module, output = ir.Module.parse(DESIGN, new_context()), tmp_path / "out/top.sv"
    for _ in range(2):
        export(module, str(output.parent)), export(module, str(output.parent))
        assert "module top" in output.read_text()
        output.unlink()
    assert counts(export) == (2, 2, 0)


def test_a_module_of_the_bodys_own_context_is_stored():
    build = persistent_cache_ir(lambda: ir.Module.parse(DESIGN, new_context()))
    assert str(build()) == str(build()) and counts(build) == (1, 1, 0)
