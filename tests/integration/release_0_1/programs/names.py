"""The names that users store: fingerprints, short names and outlined symbols."""

from iree.compiler import ir
from iree.compiler.dialects import arith, func

import ircache

SOURCE = """
func.func @main(%x: tensor<3xf32>) -> tensor<3xf32> {
  %c = arith.constant dense<[1.0, -0.0, 3.5]> : tensor<3xf32> loc("model.py":3:4)
  %y = arith.addf %x, %c : tensor<3xf32>
  return %y : tensor<3xf32>
}
"""


@ircache.outline
def scale(x, factor):
    return arith.mulf(x, arith.constant(x.type, factor))


@ircache.outline(attributes={"no_inline": "unit"}, ignore=("note",), name="twice")
def scale_twice(x, note=None):
    return scale(scale(x, 2.0), 3.0)


def emit(module, name):
    f32 = ir.F32Type.get()
    with ir.InsertionPoint(module.body):
        entry = func.FuncOp(name, ([f32], [f32])).add_entry_block()
        with ir.InsertionPoint(entry):
            func.ReturnOp([scale_twice(scale(entry.arguments[0], 2.0), note="any")])


if __name__ == "__main__":
    with ir.Context(), ir.Location.unknown():
        parsed = ir.Module.parse(SOURCE)
        types = map(ir.Type.parse, ("i32", "memref<4x?xf16>", "!llvm.struct<(i8, ptr)>"))
        attributes = map(ir.Attribute.parse, ("-0.0 : f32", '{a = [1, "b"]}'))
        operations = (parsed.operation, parsed.body.operations[0])
        for thing in ("text", b"text", *types, *attributes, parsed, *operations):
            print("//", ircache.fingerprint(thing))
        print("//", ircache.short_name("short"), ircache.short_name("tuple<é>, " * 40, limit=64))
        outlined = ir.Module.create()
        emit(outlined, "main")
        print(outlined)
