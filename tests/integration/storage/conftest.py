"""Each folder stands for one machine."""

import warnings

import pytest
from builder import fresh


@pytest.fixture
def folder(tmp_path_factory):
    return lambda: tmp_path_factory.mktemp("machine")


@pytest.fixture
def machine(folder):
    return lambda **options: fresh(directory=folder(), **options)


@pytest.fixture
def warned():
    with warnings.catch_warnings(record=True, action="always", category=RuntimeWarning) as seen:
        yield seen
