"""CuTe DSL, compiling real kernels with ircache behind its decorator."""

import json
from pathlib import Path

import pytest
from support import python, run_page, script

HERE = Path(__file__).parent


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cute")

    def run(scenario, mode, **env):
        env |= {"CUTE_DSL_KEEP": "cubin", "GLIBC_TUNABLES": ""}
        done = python(HERE / "cute_scenarios.py", scenario, mode, env=env, cwd=folder)
        return json.loads(done.stdout.splitlines()[-1])

    return run


def test_the_same_cubins_from_no_more_ops_with_few_bypasses(run):
    stock, ours = run("kernels", "stock"), run("kernels", "ircache")
    for name, kernel in ours["kernels"].items():
        assert kernel["cubin"] == stock["kernels"][name]["cubin"] and kernel["cubin"][0] > 1000
        assert kernel["ops"] <= stock["kernels"][name]["ops"], name
    assert ours["stock decorators"] == 0 < stock["stock decorators"]
    assert ours["bypasses"] < 0.01 * ours["calls"]


def test_a_tensors_stored_iterator_is_not_cached(run):
    caches = run("kernels", "ircache")["caches"]
    assert "cutlass.cute.tensor._Tensor.layout" in caches
    assert "cutlass.cute.tensor._Tensor.iterator" not in caches


def test_line_info_blames_the_users_lines(run):
    stock, ours, shared = (
        run("kernels", mode, CUTE_DSL_LINEINFO="1")["kernels"]
        for mode in ("stock", "ircache", "shared")
    )
    for name, kernel in ours.items():
        assert kernel["lines"] == stock[name]["lines"]
        for lines in (kernel["lines"], shared[name]["lines"]):
            assert lines and not any("src/ircache/" in file for file, _ in lines)
            assert any(Path(file).parent == HERE for file, _ in lines)
        assert shared[name]["ops"] < kernel["ops"] <= stock[name]["ops"]


def test_both_zeros_are_stored(run):
    assert run("zeros", "ircache") == ["0.000000e+00", "-0.000000e+00"]
    assert run("zeros", "stock") == ["0.000000e+00"]


def test_a_dynamic_shape_may_be_asked_twice(run):
    assert (run("dynamic_shape", "ircache"), run("dynamic_shape", "stock")) == ("compiles", "fails")


def test_scalars_hit_when_they_hold_the_same(run):
    expected = {"first asked at": [0, 0, 2, 2, 4, 5, 6, 7], "comparisons": 0}
    assert run("scalars", "ircache") == expected


def test_an_assumption_reaches_the_same_callers_as_in_stock(run):
    stock = run("assumptions", "stock")
    assert run("assumptions", "ircache") == stock
    assert run("assumptions", "ircache", IRCACHE_CHECK="1") == stock


def test_a_tensor_passes_into_an_outlined_function(run):
    assert run("outlined", "ircache") == [2, 1, True]


def test_no_context_is_kept_alive(run):
    assert run("contexts", "ircache") <= run("contexts", "no cache") < run("contexts", "stock")


def test_the_docs(tmp_path):
    run_page("docs/cute.md", tmp_path)


INSTALL = """
import sys
from ircache.integrations import cute
finders = list(sys.meta_path)
def install(**options):
    try:
        cute.install(**options)
    except RuntimeError as error:
        print(error, sys.meta_path == finders)
"""


def test_installing_twice():
    source = "install(); import cutlass; install(); print('fine'); install(share_locations=True)"
    assert script(INSTALL + source).startswith("fine\nalready installed with share_locations=False")


def test_installing_too_late():
    source = "import cutlass; finders = list(sys.meta_path); install()"
    assert script(INSTALL + source).endswith("Nothing was changed. True")


@pytest.mark.parametrize("decorator", [None, "def lru_cache_ir(ir, maxsize, typed): pass"])
def test_an_unknown_layout(tmp_path, decorator):
    (tmp_path / "cutlass/_mlir_helpers").mkdir(parents=True)
    (tmp_path / "cutlass/__init__.py").touch()
    if decorator:
        (tmp_path / "cutlass/_mlir_helpers/lru_cache_ir.py").write_text(decorator)
    output = script(INSTALL + f"sys.path.insert(0, {str(tmp_path)!r}); install()")
    assert "lru_cache_ir is missing or has changed" in output and output.endswith("True")
