"""A change to anything that a result rests on is a miss, and a change to anything else is not."""

import json

import programs
import pytest
from programs import FOLLOWED, REFUSED, UNAFFECTED
from support import python


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """Three processes, each with its own checkout and hash seed. The last has the edits."""
    store, found = tmp_path_factory.mktemp("store"), []
    for seed, flags in enumerate([[], [], ["--edited"]], start=1):
        env = {"IRCACHE_DIR": str(store), "PYTHONHASHSEED": str(seed)}
        checkout = tmp_path_factory.mktemp("checkout" * seed)
        done = python(programs.__file__, *flags, env=env, cwd=checkout)
        found.append(dict(map(json.loads, done.stdout.splitlines())))
    return lambda name: zip(*(run[name] for run in found), strict=True)


@pytest.mark.parametrize("name", FOLLOWED)
def test_an_edit_is_seen(runs, name):
    outcomes, (cold, warm, edited), warnings = runs(name)
    assert (outcomes, warnings) == (("miss", "hit", "miss"), ([], [], []))
    assert cold == warm != edited


@pytest.mark.parametrize("name", UNAFFECTED)
def test_an_edit_elsewhere_still_hits(runs, name):
    outcomes, _, warnings = runs(name)
    assert (outcomes, warnings) == (("miss", "hit", "hit"), ([], [], []))


@pytest.mark.parametrize("words", REFUSED)
def test_what_cannot_be_checked_again_is_a_bypass(runs, words):
    outcomes, (first, _, edited), ((warning,), *_) = runs(words)
    assert outcomes == ("bypass",) * 3 and first != edited
    assert words in warning
