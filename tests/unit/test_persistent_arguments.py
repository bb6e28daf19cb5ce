"""Objects as the arguments of a persistent function, and the warning for one that has no key."""

import hashlib
import re

import pytest
from support import counts, ir, new_context

import ircache
from ircache import persistent_cache_ir


class Options:
    __slots__ = ("level", "owner")


class Compiler:
    def __init__(self, level):
        self.options = Options()
        self.options.level, self.options.owner = level, self

    @persistent_cache_ir
    def compile(self, source):
        return f"{source} -O{self.options.level}"


def test_a_plain_object_counts_by_its_attributes_with_slots_and_cycles():
    Compiler.compile.cache_clear()
    assert [Compiler(level).compile("k") for level in (1, 2, 1)] == ["k -O1", "k -O2", "k -O1"]
    assert counts(Compiler.compile) == (1, 2, 0)


def test_a_context_counts_by_its_settings():
    cached = persistent_cache_ir(lambda context: context.allow_unregistered_dialects)
    contexts = new_context(), ir.Context(), new_context()
    assert list(map(cached, contexts)) == [True, False, True] and counts(cached) == (1, 2, 0)


def test_the_warning_leads_with_the_path_and_its_line_can_be_pasted():
    compiler = Compiler({"hashes": [hashlib.sha3_256(b"a")]})
    cached = persistent_cache_ir(lambda model: model.options.level["hashes"][0].hexdigest())
    with pytest.warns(RuntimeWarning, match=r": model\.options\.level\['hashes'\]\[0\], ") as seen:
        cached(compiler)
    line = re.search(r"`(ircache.register_key\((\w+).*)`", str(seen[0].message))
    exec(f"import {line[2]}; {line[1].replace('...', 'x.digest()')}", {"ircache": ircache})
    assert cached(compiler) == cached(compiler) and counts(cached) == (1, 1, 1)


def test_the_warning_never_suggests_ignoring_code():
    class Model:
        def __call__(self):
            return next(self.steps, 0)

    steps, model = iter([]), Model()
    model.steps = steps
    for argument in (lambda: next(steps, 0), model):
        with pytest.warns(RuntimeWarning, match="register_key") as seen:
            persistent_cache_ir(lambda scaled: scaled())(argument)
        assert "ignore" not in str(seen[0].message)
