"""Turns a CIRCT design into Verilog in the first process only. Run it twice."""

import io

import circt
from circt import ir
from circt.dialects import comb, hw

import ircache


class Adder:
    def __init__(self, width):
        self.width = width

    def emit(self):
        word = ir.IntegerType.get_signless(self.width)
        hw.HWModuleOp(
            name="adder",
            input_ports=[("a", word), ("b", word)],
            output_ports=[("sum", word)],
            body_builder=lambda ports: {"sum": comb.AddOp.create(ports.a, ports.b)},
        )


@ircache.persistent_cache_ir
def verilog(design):
    print("compiling")
    with ir.Context() as context, ir.Location.unknown():
        circt.register_dialects(context)
        module = ir.Module.create()
        with ir.InsertionPoint(module.body):
            design.emit()
        circt.export_verilog(module, output := io.StringIO())
    return output.getvalue()


adder = Adder(width=8)
text = verilog(adder)
assert f"output [{adder.width - 1}:0] sum" in text and "a + b" in text
print(text)
