"""Prometheus and OpenTelemetry."""

import gc
import threading
import urllib.request
from wsgiref.simple_server import make_server

import prometheus_client
import pytest
from builder import entry_files, fresh
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from prometheus_client.parser import text_string_to_metric_families
from support import python, script

from ircache import BypassReason, lru_cache_ir
from ircache.integrations import opentelemetry, prometheus


def scrape_prometheus():
    registry = prometheus_client.CollectorRegistry()
    prometheus.install(registry)
    prometheus.install(registry)
    server = make_server("127.0.0.1", 0, prometheus_client.make_wsgi_app(registry))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def scrape():
        with direct.open(f"http://127.0.0.1:{server.server_port}/metrics") as response:
            families = text_string_to_metric_families(response.read().decode())
        return [(s.name, s.labels, s.value) for family in families for s in family.samples]

    names = ["requests_total", "evictions_total", "size", "body_seconds_total"]
    yield scrape, [f"ircache_{name}" for name in names]
    server.shutdown()
    server.server_close()


def scrape_opentelemetry():
    reader = InMemoryMetricReader()
    provider = MeterProvider([reader])
    opentelemetry.install(provider)
    opentelemetry.install(meter_provider=provider)

    def scrape():
        (scope,) = reader.get_metrics_data().resource_metrics[0].scope_metrics
        return [
            (metric.name, dict(point.attributes), point.value)
            for metric in scope.metrics
            for point in metric.data.data_points
        ]

    yield scrape, [f"ircache.{name}" for name in ("requests", "evictions", "size", "body")]
    provider.shutdown()


@pytest.fixture(params=[scrape_prometheus, scrape_opentelemetry])
def exporter(request):
    yield from request.param()


def test_series(exporter):
    scrape, (requests, evictions, size, body) = exporter
    name = f'{requests} "quoted"\\\n'

    def read():
        mine = [sample for sample in scrape() if sample[1].pop("cache") == name]
        values = {(series, *labels.items()): value for series, labels, value in mine}
        assert len(values) == len(mine) == 11 + len(BypassReason)
        return values

    first, second = (lru_cache_ir(1, name=name)(lambda x: 0) for _ in range(2))
    invalid = lru_cache_ir(name="\udc80")(abs)
    first(1), first(1), first(2), second(1), second(Exception.__dict__), invalid(1)
    before = read()
    results = [before[requests, ("result", result)] for result in ("hit", "miss", "bypass")]
    assert results == [1, 3, 1]
    bypasses = requests.replace("requests", "bypasses")
    assert [before[bypasses, ("reason", each)] for each in ("unkeyable", "disabled")] == [1, 0]
    assert (before[evictions, ("cause", "size")], before[size,]) == (1, 2) and before[body,] > 0

    first.cache_clear()
    del second
    gc.collect()
    changes = {(evictions, ("cause", "cleared")): 1, (evictions, ("cause", "collected")): 1}
    assert read() == pytest.approx(before | changes | {(size,): 0})


def test_a_persistent_caches_series(exporter, store):
    scrape, (requests, *_) = exporter
    cached = fresh(name=f"persistent {requests}")
    cached(1), cached(1)
    entry_files(store)[0].write_bytes(b"")
    cached(1)
    values = {
        (series.removeprefix("ircache")[1:].removesuffix("_total"), *labels.values()): value
        for series, labels, value in scrape()
        if labels.pop("cache") == cached.cache_stats().name
    }
    assert (values["storage_hits", "disk"], values["storage_hits", "server"]) == (1, 0)
    assert (values["storage_errors", "disk"], values["waits",], values["size",]) == (1, 0, 1)


def test_prometheus_knows_the_names_before_a_scrape():
    registry = prometheus_client.CollectorRegistry()
    prometheus.install(registry)
    cached = lru_cache_ir(abs)
    cached(1)
    filtered = registry.restricted_registry(["ircache_size"]).collect()
    assert [metric.name for metric in filtered] == ["ircache_size"]
    with pytest.raises(ValueError, match="ircache_requests"):
        prometheus_client.Counter("ircache_requests", "A clash.", registry=registry)


WORKERS = """
import multiprocessing, os, signal, ircache
from ircache.integrations import prometheus
from prometheus_client import CollectorRegistry, generate_latest, multiprocess

if os.getenv("IRCACHE_RUN_COUNTS"):
    prometheus.install()
cached = ircache.lru_cache_ir(name="magnitude")(abs)

def work():
    cached(1)
    prometheus.install()
    cached(2), cached(2)
    os.kill(os.getpid(), signal.SIGKILL)

if __name__ == "__main__":
    ircache.lru_cache_ir(name="magnitude")(abs)(0)
    prometheus.install()
    for method in ("fork", "spawn"):
        worker = multiprocessing.get_context(method).Process(target=work)
        worker.start(), worker.join()
    registry = CollectorRegistry()
    multiprocess.MultiProcessCollector(registry)
    prometheus.install(registry)
    print(generate_latest(registry).decode())
"""


@pytest.mark.parametrize("command", [[], ["-m", "ircache", "run"]])
def test_prometheus_in_multiprocess_mode_sums_the_workers(tmp_path, command):
    (tmp_path / "server.py").write_text(WORKERS)
    text = python(*command, tmp_path / "server.py", env={"PROMETHEUS_MULTIPROC_DIR": tmp_path})
    families = {family.name: family for family in text_string_to_metric_families(text.stdout)}
    results = {s.labels["result"]: s.value for s in families["ircache_requests"].samples}
    assert results == {"hit": 2, "miss": 5, "bypass": 0} and "ircache_size" not in families
    assert not command or text.stderr.splitlines()[1].split()[:2] == ["magnitude", "7"]


def test_prometheus_does_not_count_a_parents_calls_once_for_each_worker(tmp_path):
    source = """
import multiprocessing, ircache, prometheus_client
from ircache.integrations import prometheus

cached = ircache.lru_cache_ir(name="magnitude")(abs)
cached(1)
for _ in range(2):
    work = lambda: (prometheus.install(), cached(2))
    worker = multiprocessing.get_context("fork").Process(target=work)
    worker.start(), worker.join()
prometheus.install()
labels = {"cache": "magnitude", "result": "miss"}
print(prometheus_client.REGISTRY.get_sample_value("ircache_requests_total", labels))
"""
    assert float(python("-c", source, env={"PROMETHEUS_MULTIPROC_DIR": tmp_path}).stdout) == 3


def test_prometheus_names_a_missing_folder(tmp_path):
    source = "from ircache.integrations import prometheus; prometheus.install()"
    done = python("-c", source, env={"PROMETHEUS_MULTIPROC_DIR": tmp_path / "no"}, check=False)
    assert "ValueError: PROMETHEUS_MULTIPROC_DIR must name a folder" in done.stderr


def test_opentelemetry_instruments_have_units():
    reader = InMemoryMetricReader()
    provider = MeterProvider([reader])
    opentelemetry.install(provider)
    lru_cache_ir(abs)(1)
    (scope,) = reader.get_metrics_data().resource_metrics[0].scope_metrics
    provider.shutdown()
    units = {metric.name: metric.unit for metric in scope.metrics}
    assert (units["ircache.requests"], units["ircache.body"]) == ("{call}", "s")
    assert all(units.values())


@pytest.mark.parametrize(
    ("extra", "module", "package"),
    [
        ("prometheus", "prometheus_client", "prometheus-client"),
        ("opentelemetry", "opentelemetry", "opentelemetry-api"),
        ("cute", "cutlass", "nvidia-cutlass-dsl"),
        ("numba", "numba", "numba"),
    ],
)
def test_a_missing_extra_says_what_to_install(extra, module, package):
    source = f"""
        import sys
        import ircache.integrations.{extra} as integration
        assert {module!r} not in sys.modules
        sys.path.clear()
        sys.meta_path[:] = [f for f in sys.meta_path if "editable" not in repr(f).lower()]
        try:
            integration.install()
        except ImportError as error:
            print(error)
    """
    assert f"pip install {package}" in script(source)
