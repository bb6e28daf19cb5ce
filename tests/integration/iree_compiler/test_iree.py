"""`integrations.iree` gives what IREE gives without it, and hits when nothing has changed."""

import json
import shutil
import sys
from pathlib import Path

import iree.compiler
import pytest
from iree_scenarios import SCALAR, SCENARIOS
from support import python, script

HERE = Path(__file__).parent
PACKAGE = Path(iree.compiler.__file__).parent
BOTH_WAYS = f"""
import sys
sys.path.append({str(HERE)!r})
from iree_scenarios import *
def both():
    binaries = [build(SCALAR, VMVX) for build in WAYS.values()]
    print(*sorted(outcomes()), hashlib.sha256(b"".join(binaries)).hexdigest())
"""
INSTALL = "from ircache.integrations import iree; iree.install()\n"


@pytest.mark.parametrize(("name", "way"), SCENARIOS)
def test_scenario(name, way, tmp_path):
    printed = []
    for stock in (["stock"], []):
        folder = tmp_path / f"run{len(stock)}"
        folder.mkdir()
        printed.append(python(HERE / "iree_scenarios.py", name, way, *stock, cwd=folder).stdout)
    assert printed[0] and printed[0] == printed[1]


def test_install_imports_neither_iree_nor_the_store():
    loaded = script(INSTALL + "import sys; print(*sys.modules)").split()
    assert not [name for name in loaded if name.startswith(("iree", "ircache._persistent"))]


def test_it_may_be_installed_before_or_after_the_import_and_twice():
    stock = script(BOTH_WAYS + "both()")
    assert script(INSTALL + BOTH_WAYS + "both()") == f"miss miss {stock}"
    assert script(BOTH_WAYS + INSTALL + INSTALL + "both()") == f"hit hit {stock}"


@pytest.mark.parametrize(
    ("before", "cause"),
    [
        ("_initializeGlobalCL('program', VMVX); make = Session", "global flags were set before"),
        ("session = session_with(VMVX); make = lambda: session", "Session was made before"),
    ],
)
def test_flags_that_were_set_unseen_prevent_storing(before, cause):
    program = "from iree.compiler.api import _initializeGlobalCL\n" + f"{before}\n{INSTALL}"
    done = python(
        "-c", BOTH_WAYS + program + "binary_of(parsed(make(), SCALAR)); print(outcomes())"
    )
    assert "unkeyable" in done.stdout and cause in done.stderr


@pytest.fixture
def copy_of_iree(tmp_path):
    """The package in another place. Its one large library is only linked to."""
    site = tmp_path / "site-packages"

    def copy(source, target):
        is_large = Path(source).stat().st_size > 1e7
        Path(target).symlink_to(source) if is_large else shutil.copy2(source, target)

    shutil.copytree(PACKAGE, site / "iree/compiler", copy_function=copy)
    for info in PACKAGE.parents[1].glob("iree_base_compiler-*"):
        shutil.copytree(info, site / info.name)
    return site, f"import sys; sys.path.insert(0, {str(site)!r})\n"


def test_another_installation_hits_until_its_compiler_differs(copy_of_iree, tmp_path):
    site, use_copy = copy_of_iree
    program = INSTALL + BOTH_WAYS + "both()"
    first = script(program)
    assert script(use_copy + program, cwd=tmp_path) == first.replace("miss", "hit")
    for name in ("iree-lld", "libnanobind-mlir.so"):
        with open(site / "iree/compiler/_mlir_libs" / name, "ab") as file:
            file.write(b"\0")
        assert script(use_copy + program, cwd=tmp_path) == first


def test_an_unknown_release_gets_one_warning(copy_of_iree, store):
    site, use_copy = copy_of_iree
    (site / "iree/compiler/version.py").write_text("VERSION = '4.0.0'")
    done = python("-W", "always", "-c", use_copy + INSTALL + BOTH_WAYS + "both()")
    assert done.stderr.count("and this is 4.0.0") == 1
    assert done.stdout.strip() == script(BOTH_WAYS + "both()") and not store.exists()


def test_the_cpu_counts_unless_nothing_asks_for_it():
    program = """
from ircache._persistent.key import host
import os
real = host.cpu()
host.cpu = lambda: (*real, os.environ["FEATURE"])
for flags in [[], [NO_FOLDING, "--iree-llvmcpu-target-cpu=host"], [NO_FOLDING]]:
    compile_str(SCALAR, extra_args=[CPU, *flags])
    print(outcomes().count("hit"))
""".replace("NO_FOLDING", "'--iree-opt-const-eval=false'")
    script(INSTALL + BOTH_WAYS + program, env={"FEATURE": "a"})
    assert script(INSTALL + BOTH_WAYS + program, env={"FEATURE": "b"}).split() == ["0", "0", "1"]


@pytest.mark.parametrize("is_first", [True, False])
def test_a_hit_is_an_edit_for_the_caches_in_memory(is_first):
    cache = """
from iree.compiler.dialects import arith
constant = ircache.lru_cache_ir(lambda: arith.constant(ir.IntegerType.get_signless(32), 1))
with ir.Context(), ir.Location.unknown(), ir.InsertionPoint((first := ir.Module.create()).body):
    constant()
"""
    program = """
for _ in range(2):
    session = session_with(VMVX)
    module = ir.Module.parse(SCALAR, session.context)
    block = module.body.operations[0].regions[0].blocks[0]
    with ir.Location.unknown(session.context), ir.InsertionPoint.at_block_begin(block):
        assert constant() == constant()
        size = constant.cache_info().currsize
        invocation = session.invocation()
        invocation.import_module(module.operation)
        binary_of(invocation)
        assert constant.cache_info().currsize < size
print(*outcomes())
"""
    setup = INSTALL + cache if is_first else cache + INSTALL
    assert script(BOTH_WAYS + setup + program) == "hit miss"


IN_A_WORKER = f"""
import multiprocessing
def work():
    import hashlib, iree.compiler
    binary = iree.compiler.compile_str({SCALAR!r}, target_backends=["vmvx"])
    print(hashlib.sha256(binary).hexdigest(), type(iree.compiler.__spec__.loader).__name__)
if __name__ == "__main__":
    for method in ("spawn", "fork"):
        worker = multiprocessing.get_context(method).Process(target=work)
        worker.start(), worker.join()
"""


def test_the_flag_reaches_the_workers_of_a_program_that_knows_nothing_of_ircache(tmp_path):
    (tmp_path / "job.py").write_text(IN_A_WORKER)
    command = ["-m", "ircache", "run", "--iree", "--json", "out.json", "--", sys.executable]
    done = python(*command, "job.py", cwd=tmp_path)
    assert done.stdout == python("job.py", cwd=tmp_path).stdout and done.stdout.count("\n") == 2
    total = json.loads((tmp_path / "out.json").read_text())["total"]
    assert (total["hits"], total["misses"]) == (1, 1)
