"""`install()` on real Numba. The programs are in numba_scenarios.py."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

SCENARIOS = Path(__file__).with_name("numba_scenarios.py")
PYTHON_TAG = f"py{sys.version_info.major}{sys.version_info.minor}{sys.abiflags}"
FEATURES = {
    "cfunc": 1 / 3,
    "parallel": [1 / 1.5 + i for i in range(4)],
    "generator": [1.5, 1 / 3 + 1.5, 2 / 3 + 1.5, 5.5],
    "recursion": [1 + (1 / 3 + (1 / 3 / 3 + 1.5)), ((1.5 + 1) / 3 + 1) / 3],
    "jitclass": 1 / 3,
    "containers": [1 / 3 + 1.5 + 1 / 3, 1 / 3],
    "many_arguments": 1 / 40,
    "types_that_differ_late": [1.5, 2, 1.0, 1, 2],
    "types_with_one_name": [0.0, 39],
}


def output(command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=600, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def launch(cache, *arguments, under=()):
    # Left alone, a user's NUMBA_DISABLE_JIT or the like would change what is tested.
    env = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")}
    env["NUMBA_CACHE_DIR"] = str(cache)
    return output([*under, sys.executable, SCENARIOS, *arguments], env=env)


def run(cache, *arguments):
    return json.loads(launch(cache, *arguments))


def files(cache):
    return {path.name: path.read_bytes() for path in cache.rglob("*.nb?")}


@pytest.fixture(scope="module")
def features(tmp_path_factory):
    cache = tmp_path_factory.mktemp("features")
    return run(cache, "features"), run(cache, "features", "install")


@pytest.fixture(scope="module")
def names(tmp_path_factory):
    cache = tmp_path_factory.mktemp("names")
    return run(cache, "names"), run(cache, "names", "install")


@pytest.fixture(scope="module")
def installs(tmp_path_factory):
    return run(tmp_path_factory.mktemp("installs"), "installs")


def test_deep_type_has_short_symbols_and_cache_files_100_times_smaller(tmp_path):
    stock = run(tmp_path / "stock", "deep")
    installed = run(tmp_path / "installed", "deep", "install")
    for measure in ("longest_symbol", "longest_memo_key"):
        assert stock[measure] > 100_000
        assert installed[measure] <= 1000
    stock_size, installed_size = (
        sum(map(len, files(tmp_path / folder).values())) for folder in ("stock", "installed")
    )
    assert 0 < installed_size * 100 <= stock_size


@pytest.mark.parametrize("feature", FEATURES)
def test_results_are_bit_identical(features, feature):
    stock, installed = features
    assert stock["results"].keys() == FEATURES.keys()
    assert installed["results"][feature] == stock["results"][feature] == repr(FEATURES[feature])


@pytest.mark.parametrize("measure", ["longest_symbol", "longest_memo_key"])
def test_no_feature_makes_a_name_over_1_kb(features, measure):
    stock, installed = features
    assert installed[measure] <= 1000 < stock[measure]


@pytest.mark.parametrize("name", ["short_symbol", "short_type", "arguments_at_limit"])
def test_short_names_are_untouched(names, name):
    stock, installed = names
    assert installed[name] == stock[name]


def test_shortened_names_keep_their_stored_spelling(names):
    # Cache files hold these. A new spelling needs a new salt.
    _, installed = names
    prefix = "numba_NodeType_left_" * 10 + "num"
    assert installed["long_type"] == f"{prefix}_vz4pe5qdykiqwprqqb4iy7pcash3srdt"
    assert installed["arguments"] == f"128{'d' * 95}_63dzagrwzbbw6a4q5jjady5bg7lfs36f"
    assert installed["untouched_lengths"] == [240]


@pytest.mark.parametrize(
    ("symbol", "argument"),
    [("wide_symbol", "_5TupleI5Array"), ("deep_symbol", "numba_NodeType_left_")],
)
def test_cxxfilt_reads_a_shortened_symbol(names, symbol, argument):
    _, installed = names
    demangled = output(["c++filt", installed[symbol]]).strip()
    function = r"__main__::names::_3clocals_3e::_3clambda_3e(\[abi:\w+\])+"
    assert re.fullmatch(rf"{function}\({argument}\w+_[a-z2-7]{{32}}\)", demangled)


def test_gdb_breaks_on_the_function_name(tmp_path):
    # The name also matches the function's wrapper, which is entered first.
    commands = ["set breakpoint pending on", "break __main__::target", "run", "continue"]
    gdb = ["gdb", "-nx", "-batch", *(f"-ex={command}" for command in commands), "--args"]
    log = launch(tmp_path, "debugged", "install", under=gdb)
    assert re.search(r"Breakpoint 1(\.\d+)?, __main__::target.*_5TupleI\w+_[a-z2-7]{32}", log)
    assert "return wide[-1]" in log


@pytest.mark.parametrize("order", [("stock", "install"), ("install", "stock")], ids="-".join)
def test_caches_share_a_folder(tmp_path, order):
    first, second = order
    cold = [run(tmp_path, "cached", first)]
    first_files = files(tmp_path)
    cold.append(run(tmp_path, "cached", second))
    all_files = files(tmp_path)
    warm = [run(tmp_path, "cached", mode) for mode in order]

    for mode, result in zip(order * 2, cold + warm, strict=True):
        assert result["results"] == [1 / 3, True, True]
        # Reading the other side's index would bring its long types in.
        assert (result["longest_type"] <= 240) == (mode == "install")
    assert [result["hits"] for result in cold] == [[0, 0, 0]] * 2
    assert [result["hits"] for result in warm] == [[1, 1, 1]] * 2
    assert first_files.items() < all_files.items()
    assert files(tmp_path) == all_files
    # The number after the function's name is its line.
    assert {re.sub(r"-\d+", "", name) for name in all_files} == {
        f"numba_nodes.{function}.{PYTHON_TAG}.{suffix}"
        for function in ("tree", "leaf", "pair")
        for suffix in ("nbi", "1.nbc", "ircache1.nbi", "1.ircache1.nbc")
    }


@pytest.mark.parametrize(
    ("change", "expected"),
    [("renamed", "IndexDataCacheFile"), ("rewritten", "mangle_args"), ("property", "Type.name")],
)
def test_unknown_layout_is_an_error_with_nothing_patched(installs, change, expected):
    assert "knows the layout of Numba 0.68" in installs[change]["error"]
    assert expected in installs[change]["error"]
    assert not installs[change]["patched"]


def test_install_after_a_long_type_is_an_error_with_nothing_patched(installs):
    assert "too late: Numba already has a type name" in installs["long_type"]["error"]
    assert not installs["long_type"]["patched"]


def test_install_after_a_long_symbol_is_an_error_with_nothing_patched(tmp_path):
    attempt = run(tmp_path, "long_symbol_first")
    assert "too late: Numba already has a symbol" in attempt["error"]
    assert not attempt["patched"]


def test_install_after_short_names_works(installs):
    assert installs["first"] == {"error": None, "patched": True}
    assert installs["result"] == 4


def test_second_install_does_nothing(installs):
    assert installs["second"] == {"error": None, "patched": False}


def test_without_numba_the_error_names_the_extra():
    program = """
import sys
sys.modules["numba"] = None
from ircache.integrations.numba import install
try:
    install()
except ImportError as error:
    print(error)
"""
    assert "ircache[numba]" in output([sys.executable, "-c", program])
