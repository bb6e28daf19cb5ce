"""The examples that compile and run on the CPU. Each checks its own answers."""

import re

from support import BINDING, ROOT, add, function, i32, ops, python, run_passes, use

from ircache import outline


def op_counts(name):
    output = python(ROOT / "examples" / name).stdout
    return [int(count) for count in re.findall(r"(\d+) ops", output)], output


def test_the_demo():
    (without, cold, warm), output = op_counts("demo.py")
    assert warm == cold < without and output.count("matches NumPy") == 3
    assert re.findall(r"ms, ([a-z ]+) in", output) == ["compiled", "compiled", "from the cache"]
    assert re.search(r"^total .*% +0 ", output, re.MULTILINE) and "1 hit on disk" in output


def test_outlined_and_inlined_give_the_same_answers():
    (inlined, outlined), _ = op_counts("tower.py")
    assert outlined < 50 < 300 < inlined


def test_a_marked_callee_is_not_inlined_where_the_pass_knows_the_mark(module):
    marked = outline(attributes={"no_inline": "unit"})(add)
    with function("main", i32()) as (x,):
        use(outline(add)(marked(x, x), x))
    run_passes(module, "inline")
    assert len(ops(module, "func.call")) == (0 if BINDING == "upstream" else 1)
