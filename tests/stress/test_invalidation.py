"""Stale IR is never served."""

import pytest
import stale_cases
from support import python

import ircache


@pytest.mark.parametrize("name", stale_cases.CASES)
def test_with_freed_memory_overwritten(name):
    python(stale_cases.__file__, name)


def test_invalidate_takes_a_context(module):
    with pytest.raises(TypeError, match="Context or None, not Module"):
        ircache.invalidate(module)
