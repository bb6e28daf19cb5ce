"""Fingerprints agree where the IR does, and differ where it does."""

import hashlib
import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import (
    BINDING,
    add,
    building,
    constant,
    counts,
    function,
    i32,
    ir,
    new_context,
    region,
    script,
    use,
)

from ircache import fingerprint, lru_cache_ir

MODULE = """
func.func @f(%a: i32 loc("{loc}")) -> i32 {{
  %c = arith.constant {value} : i32 loc("{loc}")
  %r = arith.addi {operands} : i32
  return %r : i32
}}"""
RESOURCE = """
"test.op"() {{value = dense_resource<blob> : tensor<1xi32>}} : () -> ()
{{-# dialect_resources: {{ builtin: {{ blob: "0x04000000{data}" }} }} #-}}"""


def program(loc="a", value=1, operands="%a, %c"):
    return MODULE.format(loc=loc, value=value, operands=operands)


def tower(depth):
    kind = i32()
    for _ in range(depth):
        kind = ir.TupleType.get_tuple([kind, kind])
    return kind


def samples():
    with building():
        module = ir.Module.parse(program())
        inner = module.body.operations[0].regions[0].blocks[0].operations[1]
        handles = [tower(40), ir.Attribute.parse("{a = [1, 2.0]}"), module, inner]
        return [fingerprint(handle) for handle in handles]


def test_the_same_in_every_context_and_process():
    source = "from test_fingerprint import samples; print(samples())"
    assert samples() == samples()
    assert {script(source, env={"PYTHONHASHSEED": seed}) for seed in "12"} == {str(samples())}


def test_the_format(module):
    assert fingerprint("é\ud800") == hashlib.sha256(b"str:\xc3\xa9\xed\xa0\x80").hexdigest()
    assert fingerprint(b"a") == hashlib.sha256(b"bytes:a").hexdigest()


@pytest.mark.parametrize("kind", ["attribute", "operation"])
def test_the_format_for_ir(module, kind):
    """The bytecode names its producer, so what is pinned is the IR that it is taken from."""
    inside = {
        "attribute": "module attributes {ircache.value = 1 : i32} {}",
        "operation": "module { arith.constant 1 : i32 }",
    }
    holder = ir.Operation.parse(
        inside[kind].replace("i32 }", "i32 loc(unknown) }") + " loc(unknown)"
    )
    chunks = []
    holder.write_bytecode(type("File", (), {"write": lambda _, data: chunks.append(bytes(data))})())
    subject = ir.IntegerAttr.get(i32(), 1) if kind == "attribute" else constant(1).owner
    assert (
        fingerprint(subject) == hashlib.sha256(f"{kind}:".encode() + b"".join(chunks)).hexdigest()
    )


def test_differs_wherever_the_ir_does():
    numbers = ", ".join(map(str, range(5000)))
    modules = [
        program(),
        program(value=2),
        program(operands="%c, %a"),
        RESOURCE.format(data="01000000"),
        RESOURCE.format(data="02000000"),
    ]
    attributes = ["0.0", "-0.0", "i32", '"i32"']
    attributes += [f"dense<[{numbers}, {last}]> : tensor<5001xi32>" for last in (0, 1)]
    seen = [fingerprint("i32"), fingerprint(b"i32")]
    for parse, texts in ((ir.Module.parse, modules), (ir.Attribute.parse, attributes)):
        for text in texts:
            with new_context():
                seen.append(fingerprint(parse(text)))
    with new_context():
        seen += [fingerprint(tower(depth)) for depth in (0, 39, 40)]
    assert len(set(seen)) == len(seen)


def test_a_resource_counts_inside_an_attribute():
    seen = set()
    for data in ("01000000", "02000000", "01000000"):
        module = ir.Module.parse(RESOURCE.format(data=data), new_context())
        seen.add(fingerprint(module.body.operations[0].attributes["value"]))
    assert len(seen) == 2


def test_locations_do_not_count():
    first, second = (ir.Module.parse(program(loc=loc), new_context()) for loc in "ab")
    assert fingerprint(first) == fingerprint(second) == fingerprint(first.operation)


def test_the_order_in_which_uses_were_made_does_not_count():
    def build(backwards):
        with building() as module:
            value = constant(1)
            with ir.InsertionPoint(use(value)) if backwards else ir.Location.unknown():
                use(value)
            if not backwards:
                use(value)
        return fingerprint(module)

    assert build(True) == build(False)


def test_outside_operands_count_by_type_and_pattern(module):
    with function("f", i32(), i32(), ir.IndexType.get()) as (a, b, index):
        same, swapped, twice, other = (
            fingerprint(add(*pair).owner) for pair in [(a, b), (b, a), (a, a), (index, index)]
        )
    assert same == swapped and len({same, twice, other}) == 3


def test_outside_successors(module):
    block = region()
    targets = [block.create_after(), block.create_after()]
    with ir.InsertionPoint(block):
        branches = [
            ir.Operation.create("test.br", successors=[targets[i], targets[j]])
            for i, j in [(0, 1), (1, 0), (0, 0)]
        ]
    first, second, third = map(fingerprint, branches)
    assert first == second != third


def test_the_ir_and_the_entries_are_untouched(module):
    cached = lru_cache_ir(constant)
    with ir.Location.name("mine"):
        value = cached(1)
        total = add(value, value)
    before = module.operation.get_asm(enable_debug_info=True)
    for handle in (module, total.owner, value.type, value.owner.attributes["value"]):
        fingerprint(handle)
    assert module.operation.get_asm(enable_debug_info=True) == before
    assert len(list(value.uses)) == 2 and cached(1) is value and counts(cached) == (1, 1, 0)


def test_other_objects_are_refused(module):
    for other in (1, constant(1), module.body, ir.Location.unknown()):
        with pytest.raises(TypeError, match="fingerprint takes a Type"):
            fingerprint(other)


def parsed(text):
    return fingerprint(ir.Module.parse(text, new_context()))


# Bytecode has no form for these attributes, so it prints what they hold.
HOLDERS = {"iree": "#util.composite<8xi8, [%s]>", "circt": '#hw.param.decl<"p": i1 = [%s]>'}
HOLDER = HOLDERS.get(BINDING, '#gpu.object<#nvvm.target, properties = {w = [%s]}, "x">')


@pytest.mark.skipif(BINDING == "jax", reason="jaxlib has no such attribute")
def test_ids_that_two_attributes_share_count():
    text = """
    #d0 = #llvm.alias_scope_domain<id = distinct[0]<>>
    #d1 = #llvm.alias_scope_domain<id = distinct[1]<>>
    "test.op"() {a = #llvm.alias_scope<id = distinct[2]<>, domain = #d0>,
                 b = #llvm.alias_scope<id = distinct[3]<>, domain = #%s>} : () -> ()"""
    assert parsed(text % "d0") == parsed(text % "d0") != parsed(text % "d1")


@pytest.mark.skipif(BINDING == "jax", reason="jaxlib has no such attribute")
def test_a_second_resource_inside_a_dialect_attribute_counts():
    a, b = (f"dense_resource<{name}> : tensor<1xi32>" for name in "ab")
    text = f'"test.op"() {{v = {a}, w = {HOLDER % f"{a}, {b}"}}} : () -> ()\n'
    text += '{-# dialect_resources: {builtin: {a: "0x0400000001000000", b: "0x04000000%s"}} #-}'
    assert parsed(text % "02000000") == parsed(text % "02000000") != parsed(text % "03000000")


def test_the_properties_of_an_unregistered_op_count():
    text = '"test.op"() <{a = %d}> : () -> ()'
    assert parsed(text % 1) == parsed(text % 1) != parsed(text % 2)
    ops = [ir.Operation.parse(text % n, context=new_context()) for n in (1, 1, 2)]
    first, second, third = map(fingerprint, ops)
    assert first == second != third


@pytest.mark.skipif(BINDING != "circt", reason="only CIRCT keeps locations in attributes")
def test_the_locations_of_ports_do_not_count():
    text = """
    hw.module @m(in %a: i1 loc("{0}":1:1), out {1}: i1 loc("{0}":2:1)) {{ hw.output %a : i1 }}
    hw.module.extern @e(in %a: i1 loc("{0}":3:1))"""
    here, there, renamed = (parsed(text.format(*each)) for each in ("ab", "zb", "ac"))
    assert here == there != renamed


@pytest.mark.slow
def test_invalid_ir_is_an_error():
    source = """
        import pytest
        from support import building, constant, ir
        from ircache import fingerprint
        with building() as module:
            x = constant(1)
            op = ir.Operation.create("arith.cmpi", [ir.IntegerType.get_signless(1)], [x, x])
            for subject in (module, op):
                with pytest.raises(ValueError, match="is not valid IR.*\\\\s.*predicate"):
                    fingerprint(subject)
        print("done")
    """
    assert script(source) == "done"


@pytest.mark.slow
@pytest.mark.skipif(BINDING != "iree", reason="only IREE lets Python set these flags")
def test_printer_flags_never_change_a_fingerprint():
    source = """
        from iree.compiler.api import ctypes_dl
        ctypes_dl._initializeGlobalCL("test", *%r)
        from test_fingerprint import HOLDER, parsed, program
        constant = "dense<[1, 2]> : tensor<2xi32>"
        for value in (constant, "#llvm.access_group<id = distinct[0]<>>", HOLDER %% constant):
            try:
                print(parsed(program() + '"test.op"() {v = ' + value + "} : () -> ()"))
            except ValueError as error:
                print(str(error).split()[-4])
    """
    plain = script(source % []).split()
    overridden = [
        *("--mlir-elide-elementsattrs-if-larger=1", "--mlir-elide-resource-strings-if-larger=1"),
        *("--mlir-print-debuginfo", "--mlir-pretty-debuginfo"),
        *("--mlir-print-op-generic", "--mlir-print-unique-ssa-ids", "--mlir-use-nameloc-as-prefix"),
    ]
    assert script(source % overridden).split() == plain
    for flag in (
        "--mlir-print-local-scope",
        "--mlir-print-skip-regions",
        "--mlir-print-value-users",
    ):
        assert script(source % [flag]).split() == [plain[0], flag, flag]
    flag = "--mlir-print-elementsattrs-with-hex-if-larger"
    assert script(source % [f"{flag}=1"]).split() == [*plain[:2], flag]


RESOURCES = [f"dense_resource<{name}> : tensor<1xi32>" for name in "ab"]
ATTRIBUTES = [
    *("0 : i32", "0 : i64", "0.0", "-0.0", '"a"', "unit", "distinct[0]<>", "distinct[1]<>"),
    *("dense<[1, 2]> : tensor<2xi32>", "dense<[1, 3]> : tensor<2xi32>", *RESOURCES),
]
if BINDING != "jax":
    ATTRIBUTES += [f"#llvm.access_group<id = distinct[{n}]<>>" for n in (0, 1, 2)]
    ATTRIBUTES += [HOLDER % ", ".join(pair) for pair in itertools.product(RESOURCES, repeat=2)]


def generate(choose):
    """A module's text. `choose` picks an item from a list."""
    lines = ['%0 = "test.source"() : () -> i32']
    for n in range(1, 4):
        attribute = f"{{v = {choose(ATTRIBUTES)}}}"
        attribute = choose([attribute, f"<{attribute}>", ""])
        operand, location = choose(range(n)), choose(["unknown", '"a":1:1'])
        lines.append(f'%{n} = "test.op"(%{operand}) {attribute} : (i32) -> i32 loc({location})')
    blobs = ", ".join(f'{name}: "0x04000000{choose(["01", "02"])}000000"' for name in "ab")
    return "\n".join([*lines, f"{{-# dialect_resources: {{builtin: {{{blobs}}}}} #-}}"])


@given(
    st.lists(st.integers(0, 99), min_size=14, max_size=14), st.integers(0, 13), st.integers(1, 9)
)
@settings(max_examples=150)
def test_one_fingerprint_exactly_when_the_generic_text_is_the_same(choices, at, step):
    """The second module differs by one choice, since collisions are between near twins."""

    def examine(choices):
        numbers = iter(choices)
        text = generate(lambda items: items[next(numbers) % len(items)])
        module = ir.Module.parse(text, new_context())
        return module.operation.get_asm(print_generic_op_form=True), fingerprint(module)

    changed = [choice + step * (index == at) for index, choice in enumerate(choices)]
    (text, digest), (other_text, other_digest) = examine(choices), examine(changed)
    assert (text == other_text) == (digest == other_digest)
