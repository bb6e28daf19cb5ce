"""CuTe DSL's kernels, compiled once and then read from the store."""

import concurrent.futures
import importlib.metadata
import json
import re
from pathlib import Path

import pytest
from servers import Valkey
from support import python, script

SCRIPT = Path(__file__).with_name("cute_stored.py")


def run(folder, *args, start=(), **env):
    """Each scenario's outcomes and products, by name."""
    folder.mkdir(exist_ok=True)
    env = {"GLIBC_TUNABLES": "", "IRCACHE_DIR": str(folder / "store"), **env}
    done = python(*start, SCRIPT, *args, env=env, cwd=folder)
    return json.loads(done.stdout.splitlines()[-1])


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """A stock, a cold and a warm process, each with its own folder and hash seed."""
    root, found = tmp_path_factory.mktemp("stored"), []
    for seed, mode in enumerate(["stock", "persistent", "persistent"]):
        env = {"IRCACHE_DIR": str(root / "store"), "PYTHONHASHSEED": str(seed)}
        found.append(run(root / str(seed), mode, "kernels", "uses", "outputs", "inputs", **env))
    return found


def compare(runs, scenario, expected=("stock", "miss", "hit")):
    """Check that every process made what stock did, and return that."""
    for name in runs[0][scenario]:
        outcomes, (stock, cold, warm) = zip(*(each[scenario][name] for each in runs), strict=True)
        assert outcomes == expected and stock and stock == cold == warm, name
    return {name: made for name, (_, made) in runs[0][scenario].items()}


def test_the_cubins_are_stocks_cold_and_warm(runs):
    assert len(compare(runs, "kernels")) == 8


def test_each_input_of_the_compiler_is_in_the_key(runs):
    made = compare(runs, "inputs")
    assert made["plain"] not in (made["global"], made["closure"], made["--gpu-arch sm_90a"])


def test_dumps_are_compiled_for_real(runs):
    compare(runs, "outputs", ("stock", "bypass", "bypass"))


def test_a_stored_function_is_exported_run_and_hooked(runs):
    assert compare(runs, "uses")["host code"] == 42


def test_the_command_and_check_mode(runs, tmp_path):
    """Check mode runs each helper's body on every hit, and compiles each stored kernel again."""
    start = "-m", "ircache", "run", "--cute", "--persistent"
    cold, warm = (
        run(tmp_path, "as started", "kernels", start=start, IRCACHE_CHECK="1") for _ in range(2)
    )
    compare([runs[0], cold, warm], "kernels")


def test_check_mode_finds_an_input_that_is_not_in_the_key(tmp_path):
    found = run(tmp_path, "memory", "hidden_input", IRCACHE_CHECK="1")
    assert re.search(r"cutlass.cute.compile\S+\s+gives\s+another\s+result", found["hidden_input"])


def test_a_jitted_function_has_one_key_before_and_after_its_compile(tmp_path):
    assert run(tmp_path, "stock", "jitted_argument") == {"jitted_argument": [1, 2]}


def test_two_processes_with_one_server_compile_once(runs, tmp_path):
    def machine(name):
        found = run(tmp_path / name, "persistent", "one_kernel", IRCACHE_REMOTE=server.url)
        return found["one_kernel"]["store"]

    with Valkey() as server, concurrent.futures.ThreadPoolExecutor() as pool:
        found = sorted(pool.map(machine, "ab"))
    _, stock = runs[0]["inputs"]["plain"]
    assert found == [["hit", stock], ["miss", stock]]


def test_a_release_without_the_seam_warns_once_and_compiles(store):
    source = f"""
        import sys, warnings
        from ircache.integrations import cute as integration
        integration.install()
        sys.path.insert(0, {str(SCRIPT.parent)!r})
        from cute_kernels import KERNELS, cute
        from cubins import embedded_cubins
        from cutlass.base_dsl.compiler import Compiler
        stock = Compiler.compile
        Compiler.compile = lambda self, ir, *args, **kwargs: stock(self, ir, *args, **kwargs)
        with warnings.catch_warnings(record=True, action="always") as caught:
            integration.install(persistent=True)
            integration.install(persistent=True)
        compiled = cute.compile(*KERNELS["transpose"]())
        print(len(embedded_cubins(compiled.ir_module)), len(caught), caught[0].message)
    """
    assert script(source).startswith("1 1 ircache cannot store the kernels of CuTe DSL 4.")
    assert not store.exists()


@pytest.mark.skipif(
    importlib.metadata.version("nvidia-cutlass-dsl").startswith("4.6."),
    reason="this release gives an error for this kernel, and no warning",
)
@pytest.mark.parametrize(("arch", "lines"), [("sm_90a", 1), ("sm_80", 0)])
def test_a_hit_prints_the_warnings_that_the_compile_did(arch, lines):
    """CuTe DSL prints them only when it compiles for the architecture that it would run on."""
    source = f"""
        import sys
        from ircache.integrations import cute as integration
        integration.install(persistent=True)
        sys.path.insert(0, {str(SCRIPT.parent)!r})
        import ircache, cute_kernels
        cute_kernels.cute.compile(*cute_kernels.with_warning(), options="--gpu-arch sm_90a")
        print(*(f.cache_info().hits for f in ircache.caches() if f.cache_stats().storage))
    """
    (*cold, misses), (*warm, hits) = (
        script(source, env={"CUTE_DSL_ARCH": arch}).splitlines() for _ in range(2)
    )
    assert cold == warm and (len(cold), misses, hits) == (lines, "0", "1")
