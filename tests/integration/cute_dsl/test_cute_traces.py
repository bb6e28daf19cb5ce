"""With `skip_tracing`, each change is seen, and an unchanged program does not trace."""

import json
import shutil
from pathlib import Path

import pytest
import trace_samples
from servers import Valkey
from support import python
from trace_samples import SAMPLES

HERE = Path(__file__).parent


def run(folder, store, script, *args, **env):
    """Run a copy of a script, as from a checkout in that folder."""
    shutil.copytree(HERE, folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("__pycache__"))
    env = {"GLIBC_TUNABLES": "", "IRCACHE_DIR": str(store), "CUTE_DSL_ARCH": "sm_80", **env}
    env["PYTHONHASHSEED"] = str(len(folder.name))
    return json.loads(python(script, *args, env=env, cwd=folder).stdout.splitlines()[-1])


@pytest.mark.parametrize("place", ["site-packages", "."], ids=["installed", "editable"])
def test_each_change_is_seen_and_nothing_else_traces(place, tmp_path, store):
    names = [name for name, sample in SAMPLES.items() if place != "." or sample.edit]
    names += ["global", "late_import"] if place == "." else []

    def results(checkout, mode, order):
        trace_samples.write(tmp_path / checkout / place, is_edited=mode == "changed")
        return run(tmp_path / checkout, store, "trace_samples.py", mode, *order)

    cold, warm = results("a", "same", names), results("bb", "same", names[::-1])
    changed = results("ccc", "changed", names)
    wrong = {}
    for name in names:
        found = cold[name], warm[name], changed[name]
        refused = SAMPLES[name].refused
        outcomes = ["bypass"] * 2 if refused else ["miss", "hit"]
        values, kinds, _ = map(list, zip(*found, strict=True))
        if values != [1, 1, 2] or kinds[:2] != outcomes or refused not in warm[name][2]:
            wrong[name] = found
    assert not wrong, "\n".join(map(str, wrong.items()))


def test_a_hit_is_used_as_stocks_function_is(tmp_path, store):
    scenarios = "cute_traces.py", "kernels", "uses", "library", "converter", "timed"
    stock, cold, warm = (
        run(tmp_path / folder, store, scenarios[0], mode, *scenarios[1:], **env)
        for folder, mode, env in [
            ("a", "stock", {}),
            ("bb", "skip", {}),
            ("ccc", "skip", {"REVERSE": "1"}),
        ]
    )
    for scenario, results in stock.items():
        for name, (_, made) in results.items():
            assert made, name
            assert [cold[scenario][name], warm[scenario][name]] == [
                ["miss", made],
                ["hit", made],
            ], name
    made = {name: result for each in stock.values() for name, (_, result) in each.items()}
    assert made["inspect plain"][-3::2] == [64, 32] and len(made["warnings"]) == 2
    assert (made["call tvm-ffi"], made["call plain, with another shape"]) == (32, 33)
    assert made["one size"] != made["two sizes"] and made["stock"] != made["patched"]


def test_what_is_refused_or_left_out(tmp_path, store):
    scenarios = "other_data", "left_ir", "refusals", "hidden_input", "unguarded"
    found = run(tmp_path / "a", store, "cute_traces.py", "skip", *scenarios)
    assert found["other_data"] == [["miss", "hit"], 11]
    message, again, threads = found["left_ir"]
    assert message.startswith("layout is set while") and (again, threads) == ("bypass", 128)
    for cause, (kind, reason) in found["refusals"].items():
        assert kind == "bypass" and cause in reason
    value, error = found["hidden_input"]
    assert value == 2 and "cutlass.cute.trace" in error
    assert all(count > 1000 and is_same for count, is_same in found["unguarded"])


def test_arguments_registries_and_reasons(tmp_path, store):
    scenarios = "kinds_of_argument", "held_values", "error", "registries"
    found = run(tmp_path / "a", store, "cute_traces.py", "skip", *scenarios)
    records = [["miss", 2], ["hit", 6], ["miss", 12]]
    assert found["kinds_of_argument"] == {
        "array": [["miss", 10], ["hit", 10]],
        "dataclass": records,
        "named tuple": records,
        "nested": [1, 2],
        "tree": [1, 2],
    }
    assert found["registries"] == [1, 2, "bypass"]
    # CuTe DSL 4.6 blames no line for this error.
    assert "[Internal Error]" in found["error"] or "cute.compile(triple, " in found["error"]
    closure, text = found["held_values"]
    assert "closure variable scale" in closure and "global SCALE" in text


def test_other_machines_hit_and_make_only_their_own_host_code(tmp_path):
    def machine(name, scenario):
        folder = tmp_path / name
        found = run(folder, folder / "store", "cute_traces.py", "skip", scenario, **env)
        return found[scenario]

    with Valkey() as server:
        env = {"IRCACHE_REMOTE": server.url}
        *outcomes, made = machine("a", "one_kernel")
        assert outcomes == ["miss", "miss", "miss"]
        assert machine("ccc", "on_another_cpu") == ["hit", "none", "miss", made]
        env["IRCACHE_ON_MISS"] = "error"
        assert machine("bb", "one_kernel") == ["hit", "none", "hit", made]


def test_the_default_mode_keeps_the_host_code_too(tmp_path, store):
    cold, warm = (
        run(tmp_path / name, store, "cute_traces.py", "persistent", "one_kernel")["one_kernel"]
        for name in ("a", "bb")
    )
    assert cold[:3] == ["none", "miss", "miss"] and warm == ["none", "hit", "hit", cold[3]]


def test_no_context_or_kernel_object_outlives_its_compiled_function(tmp_path, store):
    found = run(tmp_path / "a", store, "cute_traces.py", "skip", "survivors")["survivors"]
    assert found == [["miss", 0, False], ["hit", 0, False]]
