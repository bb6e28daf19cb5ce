"""Sharing entries through a bucket on a real MinIO. Each folder stands for one machine."""

import contextlib
import json
import os
import signal
import time

import pytest
from builder import Process, entry_files, expected, fresh, run, storage
from servers import Minio, Valkey, free_port, link
from support import counts, python

import ircache

# A process makes its client once, so a test that needs another endpoint or key has its own process.
FAILING = """
from ircache._persistent.storage.bucket import Bucket
Bucket.timeout = 1
assert [*map(build, range(20))] == [*map(expected, range(20))]
print(build.cache_stats().storage.server_errors)
"""
HITS = """
assert [*map(build, (3, 1, 2))] == [*map(expected, (3, 1, 2))]
print(build.cache_stats().storage.server_hits)
"""


@pytest.fixture(scope="module")
def minio():
    with Minio() as minio:
        # These stay set, since a later test's report may ask the bucket to explain a miss.
        os.environ.update(minio.environment)
        yield minio


@pytest.fixture(autouse=True)
def prefix(minio, monkeypatch):
    """Each test has a part of the bucket to itself."""
    prefix = os.urandom(4).hex()
    monkeypatch.setenv("IRCACHE_REMOTE", f"{minio.url}/{prefix}")
    return prefix


def endpoint(port):
    return {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}"}


def test_two_machines_compile_an_iree_module_once(folder, tmp_path):
    (tmp_path / "app.py").write_text("""
import iree.compiler, iree.runtime, ircache, numpy

@ircache.persistent_cache_ir
def build(source):
    print("compiling")
    return iree.compiler.compile_str(source, target_backends=["vmvx"])

binary = build('''func.func @square(%x: tensor<2xf32>) -> tensor<2xf32> {
  %y = arith.mulf %x, %x : tensor<2xf32>
  return %y : tensor<2xf32>
}''')
module = iree.runtime.load_vm_flatbuffer(binary, driver="local-sync")
print(module.square(numpy.float32([2, 3])).to_host())
""")
    runs = [python("app.py", cwd=tmp_path, env={"IRCACHE_DIR": str(folder())}) for _ in range(2)]
    assert [done.stdout for done in runs] == ["compiling\n[4. 9.]\n", "[4. 9.]\n"]
    assert not any("ircache" in done.stderr for done in runs)


@pytest.mark.parametrize("size", [100, 3 * 2**20])
def test_a_hit_fills_the_disk_and_the_server_before_it(size, minio, prefix, machine, store, warned):
    machine()(1, size)
    with Valkey() as server:
        cached = fresh(remote=f"{server.url} S3://{minio.bucket}/{prefix}/")
        assert cached(1, size) == cached(1, size) == expected(1, size)
        assert server.client.dbsize() == 1
    assert (storage(cached).server_hits, storage(cached).disk_hits) == (1, 1) and not warned
    (file,) = entry_files(store)
    assert minio.keys(prefix) == [f"{prefix}/{file.relative_to(store)}"]


def test_the_client_is_imported_only_when_the_disk_misses():
    source = "build(1); print('fsspec' in sys.modules)"
    assert [run(source), run(source)] == ["True", "False"]


def test_a_call_inside_another_leaves_the_client_out_of_its_manifest(folder):
    source = """
        outer = ircache.persistent_cache_ir(lambda: build(1), remote="off")
        assert outer() == expected(1)
        print(outer.cache_info().hits, "fsspec" in sys.modules)
    """
    assert [run(source), run(source, AWS_ACCESS_KEY_ID="another")] == ["0 True", "1 False"]


def test_a_miss_is_explained_by_the_buckets_entries(machine, monkeypatch):
    machine()(1)
    monkeypatch.setenv("IRCACHE_ON_MISS", "error")
    with pytest.raises(ircache.CacheMiss, match="the nearest entry differs in parameter 'key'"):
        machine()(2)


@pytest.mark.parametrize(
    "damage", [lambda data: data[:-1], lambda data: data[:-99] + b"!" + data[-98:], lambda _: b""]
)
def test_a_damaged_object_is_a_miss_and_is_replaced(damage, minio, prefix, machine):
    first, second, third = machine(), machine(), machine()
    first(1)
    place = {"Bucket": minio.bucket, "Key": minio.keys(prefix)[0]}
    minio.client.put_object(Body=damage(minio.client.get_object(**place)["Body"].read()), **place)
    assert second(1) == third(1) == expected(1)
    assert counts(second) == (0, 1, 0) and storage(third).server_hits == 1


def test_an_object_that_is_signed_otherwise_is_a_miss(machine, monkeypatch):
    hits = []
    for secret in ("", "one", "one", "another"):
        monkeypatch.setenv("IRCACHE_SECRET", secret)
        cached = machine()
        assert cached(1) == expected(1)
        hits.append(storage(cached).server_hits)
    assert hits == [0, 0, 1, 0]


def test_a_user_who_may_only_get_objects_has_every_hit(minio, machine):
    cached = machine()
    cached(1), cached(2)
    with Process(HITS, **minio.reader()) as reader:
        assert reader.finish() == "2"
    assert reader.errors.count("ircache cannot") == reader.errors.count("goes on reading") == 1


@contextlib.contextmanager
def frozen(minio):
    minio.process.send_signal(signal.SIGSTOP)
    try:
        yield {}
    finally:
        minio.process.send_signal(signal.SIGCONT)


FAILURES = {
    "no answer in 1 s": frozen,
    "Could not connect": lambda _: contextlib.nullcontext(endpoint(free_port())),
    "signature": lambda _: contextlib.nullcontext({"AWS_SECRET_ACCESS_KEY": "hunter2-hunter2"}),
    "bucket does not exist": lambda _: contextlib.nullcontext({"IRCACHE_REMOTE": "s3://missing"}),
}


@pytest.mark.parametrize("cause", FAILURES)
def test_a_failing_bucket_costs_one_timeout_and_one_warning(cause, minio):
    start = time.monotonic()
    with FAILURES[cause](minio) as variables, Process(FAILING, **variables) as process:
        assert process.finish() == "1" and time.monotonic() - start < 20
    (warning,) = (line for line in process.errors.splitlines() if not line.startswith(" "))
    assert "cannot use the bucket s3://" in warning and cause in warning and "hunter" not in warning


def test_no_message_shows_a_password_in_the_endpoint():
    variables = {"AWS_ENDPOINT_URL": f"http://me:hunter2@127.0.0.1:{free_port()}"}
    stats = python("-m", "ircache", "cache", "stats", "--json", env=variables)
    (remote,) = json.loads(stats.stdout)["remotes"]
    assert remote["error"] and "hunter" not in stats.stdout + stats.stderr


def test_a_slow_link_is_waited_for_while_bytes_arrive(minio, machine):
    machine()(1, 600_000)
    source = """
        from ircache._persistent.storage.bucket import Bucket
        Bucket.timeout = 1
        print(build(1, 600_000) == expected(1, 600_000), build.cache_stats().storage.server_hits)
    """
    with link(minio.port, rate=200_000) as port:
        assert run(source, **endpoint(port)) == "True 1"


def test_a_cut_upload_leaves_no_object(minio, prefix):
    source = "build(1, 2**21); s = build.cache_stats().storage; print(s.server_errors)"
    with link(minio.port, cut_after=500_000) as port:
        assert run(source, **endpoint(port)) == "1"
    assert minio.keys(prefix) == []


def test_forked_workers_and_threads_and_coroutines_share(minio, prefix):
    source = """
        import asyncio, concurrent.futures, warnings
        warnings.filterwarnings("ignore", ".*multi-threaded", DeprecationWarning)
        build(0)
        if (child := os.fork()) == 0:
            sys.exit(build(1) != expected(1))
        assert os.waitpid(child, 0)[1] == 0
        async def main():
            build(2)
        asyncio.run(main())
        with concurrent.futures.ThreadPoolExecutor(30) as pool:
            list(pool.map(build, range(3, 33)))
    """
    with Process(source) as process:
        process.finish()
    assert len(minio.keys(prefix)) == 33 and not process.errors


@pytest.mark.parametrize(
    ("scheme", "client", "extra"),
    [("s3", "s3fs", "s3"), ("gs", "gcsfs", "gcs"), ("az", "adlfs", "azure")],
)
def test_a_missing_extra_is_an_error_that_says_what_to_install(scheme, client, extra):
    source = f"sys.modules[{client!r}] = None; build(1)"
    with Process(source, IRCACHE_REMOTE=f"{scheme}://kernels") as process:
        assert f"pip install 'ircache[{extra}]'" in process.communicate()[1]


@pytest.mark.parametrize("url", ["s3://", "s3://key:hunter2@kernels", "s3://kernels?key=hunter2"])
def test_a_url_takes_no_keys(url):
    with pytest.raises(ValueError, match="such as s3://bucket/prefix, with no keys") as error:
        fresh(remote=url)
    assert "hunter" not in str(error.value)
