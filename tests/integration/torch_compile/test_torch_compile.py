"""Cached functions and methods under `torch.compile`. `make test-torch` runs these."""

import subprocess
import sys

import cachetools
import pytest
import torch

import ircache

pytestmark = pytest.mark.filterwarnings("ignore:Dynamo detected a call")

DECORATORS = {
    "lru": ircache.lru_cache_ir,
    "ttl": ircache.ttl_cache_ir,
    "weak": ircache.weak_cache_ir,
    "lfu": ircache.cached_ir(lambda: cachetools.LFUCache(8)),
}


@pytest.fixture(params=DECORATORS)
def cached(request):
    torch.compiler.reset()
    return DECORATORS[request.param]


@pytest.mark.parametrize("fullgraph", [False, True])
def test_every_kind_of_function_compiles(cached, fullgraph):
    @cached
    def double(n):
        return 2 * n

    class Model(torch.nn.Module):
        offset = 1

        @cached
        def method(self, x):
            return x + self.offset

        @classmethod
        @cached
        def of_class(cls, n):
            return n + cls.offset

        @staticmethod
        @cached
        def static(n):
            return n - 1

        def forward(self, x):
            # Dynamo breaks the graph at a class method that is not a plain function.
            factor = 2 if fullgraph else self.of_class(1)
            return self.method(x) * double(3) + factor * self.static(n=5)

    model = Model()
    for function in (model, model.method, double):
        compiled = torch.compile(function, backend="eager", fullgraph=fullgraph)
        for x in (torch.ones(2), torch.arange(2.0)):
            assert torch.equal(compiled(x), function(x))


def test_a_body_that_cannot_be_traced_is_still_cached(cached):
    class Model(torch.nn.Module):
        @cached
        def kernel(self, n):
            torch._dynamo.graph_break()
            return n + 1

        def forward(self, x):
            return x * self.kernel(2) + self.kernel.cache_parameters()["typed"]

    compiled = torch.compile(Model(), backend="eager")
    for _ in range(3):
        assert compiled(torch.ones(1)).item() == 4
    assert Model.kernel.cache_info()[:2] == (2, 1)


@pytest.mark.parametrize("imports", ["ircache, torch", "torch._dynamo, ircache"])
@pytest.mark.parametrize("pure", ["0", "1"])
def test_either_import_order_and_implementation(imports, pure, monkeypatch):
    source = f"""if True:
        import {imports}
        class Model(torch.nn.Module):
            @ircache.lru_cache_ir
            def traced(self, n):
                return n + 1
            @ircache.lru_cache_ir
            def untraced(self, n):
                torch._dynamo.graph_break()
                return n + 1
            def forward(self, x):
                return x * self.traced(1) * self.untraced(2)
        assert torch.compile(Model(), backend="eager")(torch.ones(1)).item() == 6
        assert Model.untraced.cache_info().misses == 1
    """
    monkeypatch.setenv("IRCACHE_PURE_PYTHON", pure)
    done = subprocess.run([sys.executable, "-c", source], capture_output=True, text=True)
    assert done.returncode == 0 and "does not know how to trace" not in done.stderr, done.stderr
