"""Sharing entries through a real Valkey server. Each folder stands for one machine."""

import contextlib
import json
import signal
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from builder import Process, entry_files, expected, fresh, storage, together, until
from servers import Valkey, link
from support import counts, python

import ircache
from ircache._persistent.storage.network import REST_SECONDS
from ircache._persistent.storage.remotes import remote_at
from ircache._persistent.storage.server import EXPIRY_SECONDS, Server

HOLD = "assert build(1, during=hold) == expected(1)"
WAIT = f"{HOLD}; s = build.cache_stats().storage; print(s.waits, s.server_hits)"


@pytest.fixture
def server(monkeypatch):
    remote_at.cache_clear()  # An earlier server may have had this port.
    with Valkey() as server:
        monkeypatch.setenv("IRCACHE_REMOTE", server.url)
        yield server


def calls(server, command):
    return server.client.info("commandstats").get(f"cmdstat_{command}", {"calls": 0})["calls"]


@contextlib.contextmanager
def holder_and_waiter(server, folder, holder_source=HOLD):
    with Process(holder_source, IRCACHE_DIR=folder()) as holder:
        assert holder.line() == "running"
        with Process(WAIT, IRCACHE_DIR=folder()) as waiter:
            until(lambda: calls(server, "pttl"))
            yield holder, waiter


def test_a_miss_is_explained_by_the_servers_entries(server, machine, monkeypatch):
    machine()(1)
    monkeypatch.setenv("IRCACHE_ON_MISS", "error")
    with pytest.raises(ircache.CacheMiss, match=r"the nearest entry differs in parameter '\w+'$"):
        machine()(2)
    assert len(server.client.keys()) == 1  # No lease is left.
    server.stop()
    with pytest.warns(RuntimeWarning), pytest.raises(ircache.CacheMiss, match="could not be used"):
        machine()(1)


def test_the_order_is_disk_then_server_then_body(server, machine, events):
    first, second = machine(), machine()
    assert first(1) == expected(1)
    (key,) = server.client.keys()
    assert server.client.ttl(key) > EXPIRY_SECONDS - 60
    server.client.expire(key, 100)
    assert "the server has" in second.cache_explain(1).detail and server.client.ttl(key) <= 100
    assert second(1) == expected(1) and server.client.ttl(key) > EXPIRY_SECONDS - 60
    before = calls(server, "strlen")
    assert second(1) == expected(1) and calls(server, "strlen") == before
    assert [event.source for event in events] == [None, "server", "disk"]
    assert (storage(second).server_hits, storage(second).disk_hits) == (1, 1)
    second.cache_clear()
    assert server.client.keys() == [key]


def test_a_unix_socket_and_a_url_as_people_type_it(server, machine):
    machine(remote=f"unix://{server.socket}")(1)
    for url in (f" {server.url.upper()}/0 ", f"valkey://127.0.0.1:{server.port}"):
        cached = machine(remote=url)
        assert cached(1) == expected(1) and storage(cached).server_hits == 1


def test_remotes_are_tried_in_order_and_a_hit_fills_those_before_it(server, folder, machine):
    image = folder()
    fresh(directory=image, remote="off")(1)
    files = {path: path.stat().st_mtime_ns for path in image.rglob("*")}
    with Valkey() as far:
        machine(remote=far.url)(2)
        cached = machine(remote=f"{server.url} {image.as_uri()}  {far.url}")
        assert [*map(cached, (1, 2, 3))] == [*map(expected, (1, 2, 3))]
        assert counts(cached) == (2, 1, 0) and cached.cache_info().currsize == 3
        assert (server.client.dbsize(), far.client.dbsize()) == (3, 2)
    assert {path: path.stat().st_mtime_ns for path in image.rglob("*")} == files


def test_a_remote_that_fails_does_not_hide_the_next(server, machine, tmp_path, warned):
    machine()(1)
    remotes = f"file://{tmp_path}/no such folder, {server.url}"
    cached = machine(remote=remotes)
    assert cached(1) == expected(1) and storage(cached).server_hits == 1
    assert len(warned) == 1 and f"folder {tmp_path}/no such folder," in str(warned[0].message)
    stats = python("-m", "ircache", "cache", "stats", "--json", env={"IRCACHE_REMOTE": remotes})
    assert [each["answers"] for each in json.loads(stats.stdout)["remotes"]] == [False, True]


def test_read_only_writes_to_neither(server, machine, monkeypatch, store):
    machine()(1)
    monkeypatch.setenv("IRCACHE_READ_ONLY", "1")
    cached, changes = fresh(), server.client.info()["rdb_changes_since_last_save"]
    assert [cached(1), cached(2)] == [expected(1), expected(2)] and counts(cached) == (1, 1, 0)
    assert server.client.info()["rdb_changes_since_last_save"] == changes and not store.exists()


def test_eight_machines_run_each_body_once(server, folder):
    source = """
        for key in range(5):
            assert build(key, during=lambda: time.sleep(0.2)) == expected(key)
        print(build.cache_info().misses)
    """
    folders = [folder() for _ in range(8)]
    assert sum(map(int, together(source, [{"IRCACHE_DIR": path} for path in folders]))) == 5
    assert [len(entry_files(path)) for path in folders] == [5] * 8
    assert len(server.client.keys()) == 5


def test_a_waiter_takes_over_at_once_if_the_body_raises(server, folder):
    with holder_and_waiter(server, folder) as (holder, waiter):
        holder.say("raise")
        start = time.monotonic()
        assert waiter.line() == "running" and time.monotonic() - start < 5
        assert waiter.finish() == "1 0"


def test_waiters_ask_about_twice_a_second(server, folder):
    with holder_and_waiter(server, folder) as (holder, waiter):
        start = time.monotonic()
        time.sleep(3)
        holder.finish()
        assert waiter.finish() == "1 1"
    assert calls(server, "get") < 20 + 3 * (time.monotonic() - start)


def test_a_lease_is_released_only_by_its_holder(server, machine):
    def lose_the_lease():
        server.client.set(*server.client.keys("*:lease"), "another's")

    assert machine()(1, during=lose_the_lease) == expected(1)
    assert server.client.get(*server.client.keys("*:lease")) == b"another's"


@pytest.mark.parametrize(
    "damage", [lambda data: data[:-1], lambda data: data[:-99] + b"!" + data[-98:], lambda _: b"x"]
)
def test_a_damaged_value_is_a_miss_and_is_replaced(damage, server, machine):
    first, second, third = machine(), machine(), machine()
    first(1)
    (key,) = server.client.keys()
    server.client.set(key, damage(server.client.get(key)))
    assert second(1) == third(1) == expected(1)
    assert counts(second) == (0, 1, 0) and storage(second).server_errors == 1
    assert storage(third).server_hits == 1


def test_a_value_that_is_unsigned_or_signed_otherwise_is_a_miss(server, machine, monkeypatch):
    hits = []
    for secret in ("", "one", "one", "another"):
        monkeypatch.setenv("IRCACHE_SECRET", secret)
        cached = machine()
        assert cached(1) == expected(1)
        hits.append(storage(cached).server_hits)
    assert hits == [0, 0, 1, 0]


def test_a_copy_keeps_its_signature_on_a_machine_without_the_secret(server, machine, monkeypatch):
    with monkeypatch.context() as signer:
        signer.setenv("IRCACHE_SECRET", "one")
        machine()(1)
    fresh()(1)
    monkeypatch.setenv("IRCACHE_SECRET", "one")
    cached = fresh(remote="off")
    assert cached(1) == expected(1) and storage(cached).disk_hits == 1


def test_a_result_too_large_for_the_server_stays_on_disk(server, machine, warned):
    server.client.config_set("proto-max-bulk-len", "1mb")
    for cached in (machine(), machine()):
        assert cached(1, 2**21) == cached(1, 2**21) == expected(1, 2**21)
        assert (storage(cached).too_large_to_share, storage(cached).disk_hits) == (1, 1)
        assert cached(2) == expected(2)
    assert storage(cached).server_hits == 1 and not warned


FAILURES = {
    "down": Valkey.stop,
    "frozen": lambda server: server.process.send_signal(signal.SIGSTOP),
    "locked": lambda server: server.client.execute_command("ACL SETUSER default off"),
}


@pytest.mark.parametrize(
    ("failure", "during_the_body"),
    [*((name, False) for name in FAILURES), ("down", True), ("frozen", True)],
)
def test_a_failing_server_costs_one_timeout_and_one_warning(
    failure, during_the_body, server, machine, warned
):
    cached, start = machine(), time.monotonic()
    if not during_the_body:
        FAILURES[failure](server)
    assert cached(1, during=lambda: during_the_body and FAILURES[failure](server)) == expected(1)
    assert [cached(key) for key in range(20)] == [expected(key) for key in range(20)]
    # A write that fails at once does not keep the next call from reading.
    errors = 2 if (failure, during_the_body) == ("down", True) else 1
    assert storage(cached).server_errors == errors and storage(cached).disk_hits == 1
    assert len(warned) == 1 and server.url in str(warned[0].message)
    assert time.monotonic() - start < 10


REFUSALS = {
    "a read-only user": "ACL SETUSER default -@all +@read +@connection",
    "a full server": "CONFIG SET maxmemory 1",
    "a replica": "REPLICAOF 127.0.0.1 {primary}",
}


@pytest.mark.parametrize("command", REFUSALS.values(), ids=REFUSALS)
def test_a_refused_write_does_not_stop_reads(command, server, machine, warned):
    first, second = machine(), machine()
    first(1), first(2)
    # This primary never answers, so the replica keeps what it has.
    with socket.create_server(("127.0.0.1", 0)) as primary:
        server.client.execute_command(command.format(primary=primary.getsockname()[1]))
        assert second(1) == expected(1) and not warned
        assert [*map(second, (3, 4, 2))] == [*map(expected, (3, 4, 2))]
    assert (storage(second).server_hits, storage(second).server_errors) == (2, 2)
    assert len(warned) == 1 and "goes on reading" in str(warned[0].message)


def test_a_server_that_fills_during_the_body_keeps_no_lease(server, machine, warned):
    assert machine()(1, during=lambda: server.client.config_set("maxmemory", 1)) == expected(1)
    assert server.client.keys() == [] and len(warned) == 1


def test_a_user_without_scripts_or_admin_commands_shares(server, machine, warned):
    server.client.execute_command("ACL SETUSER default -@scripting -@transaction -@dangerous")
    first, second = machine(), machine()
    assert first(1, 2**21) == second(1, 2**21) == expected(1, 2**21)
    assert storage(second).server_hits == server.client.dbsize() == 1 and not warned


def test_an_entry_larger_than_the_servers_memory_evicts_nothing(server, machine, warned):
    server.client.config_set("maxmemory", "6mb", "maxmemory-policy", "allkeys-lru")
    first, second = machine(), machine()
    for cached in (first, second):
        for size in (100, 10**6, 8 * 10**6):
            assert cached(1, size) == expected(1, size)
    assert (storage(second).server_hits, storage(first).too_large_to_share) == (2, 1)
    assert server.client.info()["evicted_keys"] == 0 and not warned


def test_a_cut_upload_is_not_taken_for_a_large_entry(server, machine, warned):
    with link(server.port, cut_after=500_000) as port:
        cut = machine(remote=f"redis://127.0.0.1:{port}")
        assert cut(1, 2**21) == expected(1, 2**21)
    assert (storage(cut).server_errors, storage(cut).too_large_to_share) == (1, 0)
    assert server.client.keys() == []


def test_a_slow_link_is_waited_for_while_bytes_arrive(server, machine, warned, monkeypatch):
    monkeypatch.setattr(Server, "timeout", 0.5)
    with link(server.port, rate=200_000) as port:
        first, second = (machine(remote=f"redis://127.0.0.1:{port}") for _ in range(2))
        machine()(1, 400_000)
        assert first(1, 400_000) == expected(1, 400_000)
        assert first(2, 400_000) == second(2, 400_000)  # This upload fits in the link's buffers.
    assert storage(first).server_hits == storage(second).server_hits == 1 and not warned


def test_150_threads_ask_at_once(server, machine, warned):
    cached = machine()
    cached(0)
    server.client.client_pause(700)
    with ThreadPoolExecutor(150) as pool:
        assert [*pool.map(cached, range(1, 151))] == [*map(expected, range(1, 151))]
    assert not [str(each.message) for each in warned] and server.client.dbsize() == 151


def test_a_waiter_goes_on_when_the_server_dies(server, folder):
    with holder_and_waiter(server, folder) as (_, waiter):
        server.stop()
        assert waiter.line() == "running" and waiter.finish() == "1 0"


def test_a_restarted_server_is_used_again(server, machine, warned):
    cached = machine()
    cached(1)
    server.stop(), server.start()
    cached(2)
    assert not warned and len(server.client.keys()) == 1
    server.stop(), cached(3), server.start(), cached(4)
    assert len(warned) == 1 and len(server.client.keys()) == 0
    remote_at(server.url)._rests_until -= REST_SECONDS
    cached(5)
    assert len(server.client.keys()) == 1


@pytest.mark.parametrize(
    "url", ["redis://:{}@{}", "redis://default:{}@{}", "redis://{1}?password={0}"]
)
def test_no_message_shows_a_password(url, server, machine, warned):
    server.client.config_set("requirepass", "hunter/2")
    address = f"127.0.0.1:{server.port}"
    for password, answers in (("hunter%2F2", True), ("hunter3", False)):
        remote = url.format(password, address)
        cached = machine(remote=remote)
        assert cached(1) == expected(1) and storage(cached).server_errors == (not answers)
        stats = python("-m", "ircache", "cache", "stats", "--json", env={"IRCACHE_REMOTE": remote})
        assert json.loads(stats.stdout)["server"]["answers"] == answers
        assert "hunter" not in stats.stdout + stats.stderr
    assert len(warned) == 1 and "hunter" not in str(warned[0].message)


def test_tls(tmp_path, machine, warned):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    command = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext"
    files = ["subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run([*command.split(), *files], check=True, capture_output=True)
    options = ["--port", 0, "--tls-port", "{port}", "--tls-auth-clients", "no"]
    with Valkey(*options, "--tls-key-file", key, "--tls-cert-file", certificate) as server:
        url = f"rediss://127.0.0.1:{server.port}"
        first = machine(remote=f"{url}?ssl_ca_certs={certificate}")
        second = machine(remote=f"valkeys://127.0.0.1:{server.port}?ssl_ca_certs={certificate}")
        assert first(1) == second(1) == machine(remote=url)(1) == expected(1)
    assert storage(second).server_hits == 1
    assert len(warned) == 1 and "certificate verify failed" in str(warned[0].message)


def test_a_forked_child_shares_too(server, folder):
    source = """
        build(1)
        if (child := os.fork()) == 0:
            sys.exit(build(2) != expected(2))
        assert os.waitpid(child, 0)[1] == 0 and build(3) == expected(3)
    """
    with Process(source) as process:
        process.finish()
    assert len(server.client.keys()) == 3 and not process.errors


def test_without_the_extra_only_a_url_is_an_error(server):
    source = "sys.modules['redis'] = None; build(1)"
    with Process(source) as shared, Process(source, IRCACHE_REMOTE="") as local:
        assert "pip install 'ircache[redis]'" in shared.communicate()[1]
        local.finish()
