"""Fingerprints agree where the IR does, and differ where it does."""

import hashlib

import pytest
from support import (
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
