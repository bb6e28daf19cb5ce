"""The examples that compile and run on the CPU. Each checks its own answers."""

import re

import pytest
from support import BINDING, ROOT, add, function, i32, ops, python, run_passes, use

from ircache import outline


def op_counts(name, *args, **env):
    output = python(ROOT / "examples" / name, *args, env=env).stdout
    return [int(count) for count in re.findall(r"(\d+) ops", output)], output


def test_the_demo():
    (cold, warm, _), output = op_counts("demo.py", 3)
    (without,), _ = op_counts("stencil.py", 3, IRCACHE_DISABLE="1")
    assert warm == cold < without and output.count("matches NumPy") == 3
    assert re.findall(r"ms, ([a-z ]+) in", output) == ["compiled", "from the cache", "compiled"]
    assert output.endswith("build missed: the nearest entry differs in variable OPTIMIZE\n")
    assert re.search(r"^total .*% +0 ", output, re.MULTILINE) and "1 hit on disk" in output


def test_the_recipe_compiles_once_and_again_after_a_global_changes(tmp_path):
    name, old, new = {
        "iree": ("FLAGS", "opt-level=O2", "opt-level=O1"),
        "upstream": ("PASSES", '"canonicalize"', '"cse"'),
    }[BINDING]
    source = (ROOT / f"examples/compile_once_{BINDING}.py").read_text()

    def run(source):
        (tmp_path / "example.py").write_text(source)
        return python(tmp_path / "example.py").stdout.splitlines()

    cold, warm, changed = run(source), run(source), run(source.replace(old, new))
    assert cold[0].startswith("miss") and cold[1] == changed[1] == "compiling"
    assert warm[0].startswith("hit") and "compiling" not in warm
    assert changed[0] == f"miss: the nearest entry differs in global {name}"
    assert cold[-1] == warm[-1] == changed[-1] and "9." in cold[-1]


def test_outlined_and_inlined_give_the_same_answers():
    (inlined, outlined), _ = op_counts("tower.py")
    assert outlined < 50 < 300 < inlined


@pytest.mark.parametrize("name", ["stencil.py", "tower.py", f"compile_once_{BINDING}.py"])
def test_check_mode_finds_nothing_in_the_examples_and_leaves_no_op(name):
    # The second run hits what the first has stored.
    assert op_counts(name)[0] == op_counts(name, IRCACHE_CHECK="1")[0]


def test_a_marked_callee_is_not_inlined_where_the_pass_knows_the_mark(module):
    marked = outline(attributes={"no_inline": "unit"})(add)
    with function("main", i32()) as (x,):
        use(outline(add)(marked(x, x), x))
    run_passes(module, "inline")
    assert len(ops(module, "func.call")) == (0 if BINDING == "upstream" else 1)
