"""A key changes with all that a result rests on, and with nothing else."""

import json

import key_programs
import pytest
from key_programs import FOLLOWED, UNAFFECTED, UNKEYABLE
from support import python


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """Three processes, each with its own checkout and hash seed. The last has the edits."""
    store, found = tmp_path_factory.mktemp("store"), []
    for seed, flags in enumerate([[], [], ["--edited"]], start=1):
        env = {"IRCACHE_DIR": str(store), "PYTHONHASHSEED": str(seed)}
        checkout = tmp_path_factory.mktemp("checkout" * seed)
        done = python(key_programs.__file__, *flags, env=env, cwd=checkout)
        found.append(json.loads(done.stdout))
    return lambda name: zip(*(run[name] for run in found), strict=True)


@pytest.mark.parametrize("name", FOLLOWED)
def test_an_edit_changes_the_key(runs, name):
    outcomes, (cold, warm, edited), warnings = runs(name)
    assert (outcomes, warnings) == (("miss", "hit", "miss"), ([], [], []))
    assert cold == warm != edited


@pytest.mark.parametrize("name", UNAFFECTED)
def test_an_edit_elsewhere_does_not(runs, name):
    outcomes, _, warnings = runs(name)
    assert (outcomes, warnings) == (("miss", "hit", "hit"), ([], [], []))


@pytest.mark.parametrize("words", UNKEYABLE)
def test_what_cannot_be_followed_is_a_bypass(runs, words):
    outcomes, (first, _, edited), ((warning,), *_) = runs(words)
    assert outcomes == ("bypass",) * 3 and first != edited
    assert all(part in warning for part in (words, "register_key", "key=", "ignore="))
