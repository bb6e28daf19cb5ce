"""Chooses the binding under test. One that is asked for and missing fails the run."""

import gc
import os

import pytest
from hypothesis import HealthCheck, settings

import ircache
from ircache._memory.accelerator import IS_ACCELERATED

BINDINGS = ("iree", "upstream", "jax", "cute", "circt")

settings.register_profile(
    "ircache",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("ircache")


def pytest_addoption(parser):
    parser.addoption("--binding", choices=BINDINGS, default="iree", help="the binding under test")
    parser.addoption("--second-binding", choices=BINDINGS, help="also test two in one process")
    parser.addoption("--numba", action="store_true", help="also test the Numba integration")
    parser.addoption("--torch", action="store_true", help="also test under torch.compile")


def pytest_configure(config):
    # Through the environment, so that subprocesses test the same.
    os.environ["IRCACHE_TEST_BINDING"] = config.option.binding
    os.environ["IRCACHE_TEST_SECOND_BINDING"] = config.option.second_binding or ""


def pytest_ignore_collect(collection_path, config):
    wanted = {
        "circt_designs": config.option.binding == "circt",
        "cute_dsl": config.option.binding == "cute",
        "iree_compiler": config.option.binding == "iree",
        "jax_lowering": config.option.binding == "jax",
        "numba_names": config.option.numba,
        "torch_compile": config.option.torch,
        "test_two_bindings.py": config.option.second_binding,
        "storage": config.option.binding == "iree",  # It holds bytes, whatever the binding.
        "test_docs.py": config.option.binding == "iree",
        "test_execution.py": config.option.binding in ("iree", "upstream"),
    }
    return None if wanted.get(collection_path.name, True) else True


def pytest_collection_modifyitems(items):
    for item in items:
        if {"stress", "integration"} & set(item.path.relative_to(item.config.rootpath).parts):
            item.add_marker(pytest.mark.slow)


def pytest_report_header(config):
    implementation = "C accelerator" if IS_ACCELERATED else "pure Python"
    return f"ircache: {implementation}, on {config.option.binding}"


@pytest.fixture(autouse=True)
def store(tmp_path_factory, monkeypatch):
    """The folder that persistent caches use. No test reaches the user's own store or server."""
    folder = tmp_path_factory.getbasetemp() / "stores" / os.urandom(8).hex()
    monkeypatch.setenv("IRCACHE_DIR", str(folder))
    for name in ("REMOTE", "MAX_SIZE", "MAX_WAIT", "SECRET", "READ_ONLY", "ON_MISS"):
        monkeypatch.delenv(f"IRCACHE_{name}", raising=False)
    return folder


@pytest.fixture
def module():
    """A new module, in a new context, with the insertion point in its body."""
    from support import building

    with building() as module:
        yield module


@pytest.fixture(params=["lru", "ttl", "weak_keys", "weak_values", "lfu"])
def cache(request):
    """A decorator factory for each policy."""
    from support import POLICIES

    return POLICIES[request.param]


@pytest.fixture
def events():
    seen = []
    gc.collect()  # So that other tests' leftovers raise no event here.
    with ircache.subscribe(seen.append):
        yield seen
