"""Two bindings in one process."""

import importlib
import os

from support import PACKAGES, counts, ir

from ircache import lru_cache_ir

other = importlib.import_module(f"{PACKAGES[os.environ['IRCACHE_TEST_SECOND_BINDING']]}.ir")


def test_the_innermost_binding_is_the_default():
    index = lru_cache_ir(lambda binding: binding.IndexType.get())
    with ir.Context():
        ours = index(ir)
        with other.Context():
            assert index(other) is index(other)
            assert index(ir).context is ours.context  # Right, though its scope is out of reach.
        assert index(ir) is ours
    assert counts(index) == (2, 2, 1)


def test_a_named_binding_looks_past_the_other():
    index = lru_cache_ir(ir)(lambda: ir.IndexType.get())
    with ir.Context():
        ours = index()
        with other.Context():
            assert index() is ours
    with other.Context(), ir.Context():
        assert index() is not ours


def test_blocks_of_two_bindings_may_close_out_of_order():
    index = lru_cache_ir(lambda: other.IndexType.get())
    ours, theirs = ir.Context(), other.Context()
    ours.__enter__()
    with theirs:
        first = index()
        ours.__exit__(None, None, None)
        assert index() is first


def test_an_edit_in_one_leaves_the_other_alone(module):
    cached = lru_cache_ir(lambda: object())
    first = cached()
    with other.Context(), other.Location.unknown():
        other.Operation.create("builtin.module", regions=1).erase()
    assert cached() is first
