"""IR in a key counts by its fingerprint and its locations, and brings in its binding."""

import pytest
from support import building, constant, counts, i32, ir, new_context, records, script

from ircache import persistent_cache_ir
from ircache._persistent.reads.manifest import loads

TEXT = '%%0 = arith.constant %d : i32 loc("%s":1:1)'


def test_a_module_hits_in_another_process():
    source = f"""
        import ircache
        from support import ir, new_context, records
        module = ir.Module.parse({TEXT % (1, "a")!r}, new_context())
        build = ircache.persistent_cache_ir(lambda module: str(ir.Module.parse("", ir.Context())))
        build(module)
        print(build.cache_info().hits)
    """
    assert [script(source, env={"PYTHONHASHSEED": seed}) for seed in "12"] == ["0", "1"]


@pytest.mark.parametrize(("locations", "expected"), [(True, (1, 3, 0)), (False, (2, 2, 0))])
def test_locations_count_unless_they_are_turned_off(locations, expected):
    build = persistent_cache_ir(lambda module: str(module), locations=locations)
    for value, file in [(1, "a"), (1, "a"), (1, "b"), (2, "a")]:
        assert f"constant {value}" in build(ir.Module.parse(TEXT % (value, file), new_context()))
    assert counts(build) == expected


def test_types_attributes_and_operations():
    build = persistent_cache_ir(lambda *handles: len(handles))
    for value in (1, 1, 2):
        with building():
            op = constant(value).owner
            build(op, [i32()], {"value": op.attributes["value"]}, ir.AffineMap.get_identity(2))
    assert counts(build) == (1, 2, 0)


def test_an_operation_inside_an_argument_is_never_read(module):
    op = constant(1).owner
    op.erase()
    with pytest.warns(RuntimeWarning, match="may have been erased"):
        assert persistent_cache_ir(lambda ops: len(ops))([op]) == 1


def test_code_that_may_follow_an_operand_out_of_its_operation_is_a_bypass():
    fold = persistent_cache_ir(lambda op: [str(value.owner) for value in op.operands])
    arity = persistent_cache_ir(lambda op: len(op.operands))
    with pytest.warns(RuntimeWarning, match="operands from outside"):
        for value in (1, 2):
            text = TEXT % (value, "a") + '\n%1 = arith.addi %0, %0 : i32 loc("a":2:1)'
            module = ir.Module.parse(text, new_context())
            first, second = module.body.operations
            assert f"constant {value}" in fold(second)[0]
            assert (fold(first), arity(second)) == ([], 2)
    assert (counts(fold), counts(arity)) == ((0, 2, 2), (1, 1, 0))


def test_the_binding_and_the_cpu_count(module, store):
    for host in (True, False):
        persistent_cache_ir(str, host=host)(module)
    with_cpu, without = sorted(records(store), key=lambda record: "cpu" not in record.parts)
    assert with_cpu.parts.keys() - without.parts.keys() == {"cpu"}
    assert any(read[0] == "package" for read in loads(without.manifest).reads)
