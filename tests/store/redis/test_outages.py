"""Servers and networks that fail."""

import os
import threading
from contextlib import closing, suppress

import pytest
from redis import ResponseError

from tests.store.conformance.kit import ANY_STATE, Worker, add, add_many, found, ids, state, sweep, totals
from tests.store.redis.kit import send, write_steps
from tests.support.ports import free_port
from tests.support.proxy import Proxy
from tests.support.waiting import PATIENCE, until
from treadle import StoreError, StoreUnavailable
from treadle._model.records import Exchange, State, Topic
from treadle._store import parts

pytestmark = [pytest.mark.stores("redis"), pytest.mark.usefixtures("kind")]


@pytest.fixture
def proxy(shared_redis):
    with Proxy(shared_redis.port) as proxy:
        yield proxy


@pytest.fixture
def proxied(proxy, place, connect):
    """The test's store, through the proxy."""
    return lambda timeout=10: connect(f"redis://127.0.0.1:{proxy.port}?timeout={timeout}", place.namespace)


def test_a_server_that_is_not_there_is_unavailable(connect):
    store = connect(f"redis://:hunter2@127.0.0.1:{free_port()}")
    for call in (store.now, lambda: add(store), lambda: store.listen([Topic.JOBS])):
        with pytest.raises(StoreUnavailable, match="cannot be reached") as caught:
            call()
        assert "hunter2" not in str(caught.value)


def test_a_missing_socket_and_a_server_without_tls_each_get_their_own_advice(shared_redis, connect, tmp_path):
    with pytest.raises(StoreUnavailable, match="unixsocket"):
        connect(f"unix://{tmp_path}/redis.sock").now()
    with pytest.raises(StoreUnavailable, match="uses TLS"):
        connect(f"rediss://{shared_redis.address}?timeout=0.2").now()


def test_the_first_call_after_a_restart_works_and_finds_every_job(redis_server, connect):
    store = connect(redis_server.url)
    job_id = add(store)
    redis_server.kill()
    redis_server.start()
    assert Worker(store).claim() == [job_id]


def test_a_server_that_restarts_empty_is_a_new_store(redis_server, connect):
    store = connect(redis_server.url)
    worker = Worker(store)
    lost = worker.start()
    redis_server.wipe()
    redis_server.start()
    assert not worker.settle(lost)
    store.heartbeat(worker.profile, PATIENCE)
    assert worker.settle(worker.start())
    assert totals(store) == {State.COMPLETED: 1}


def test_batches_larger_than_the_servers_longest_message_are_stored(serve, connect, monkeypatch):
    monkeypatch.setattr(parts, "PART_BYTES", 2**19)
    store = connect(serve(proto_max_bulk_len="1mb").url)
    worker, large = Worker(store), bytes(2**18)
    add_many(store, 5, payload=large)
    store.exchange(Exchange([worker.settlement(job_id, result=large) for job_id in worker.claim(5)]))
    assert totals(store) == {State.COMPLETED: 5}


def test_scripts_that_were_flushed_are_sent_again(store, raw):
    first = add(store)
    raw.script_flush()
    assert [add(store), first] == found(store)


def test_an_insert_whose_reply_is_lost_is_repeated_and_stored_once(proxy, proxied):
    store = proxied()
    first = add(store)
    proxy.drop_next_reply()
    second = add(store, unique_key="key")
    assert proxy.dropped.is_set()
    assert found(store) == [second, first]


def test_a_claim_whose_reply_is_lost_can_be_found_and_handed_back(proxy, proxied):
    store = proxied()
    worker = Worker(store)
    assert worker.claim() == []
    first, second = add_many(store, 2)
    proxy.drop_next_reply()
    assert ids(worker.ask().jobs) == [second]
    worker.tokens |= {claim.id: claim.token for claim in store.claims(worker.id)}
    worker.release(first)
    assert worker.claim(2) == [first]


@pytest.mark.slow
def test_a_stalled_network_makes_the_store_unavailable_until_it_flows(proxy, proxied, store):
    through = proxied(timeout=2)
    add(through)
    proxy.stall()
    with pytest.raises(StoreUnavailable, match="did not answer in time"):
        through.now()
    proxy.resume()
    assert state(store, add(through)) == State.PENDING


@pytest.mark.slow
def test_a_connection_that_stalls_alone_is_replaced_within_the_call(proxy, proxied):
    store = proxied(timeout=2)
    first = add(store)
    proxy.stall(new=False)
    assert found(store) == [first]


@pytest.mark.parametrize("fail", [Proxy.cut, pytest.param(lambda proxy: proxy.stall(False), marks=pytest.mark.slow)])
def test_a_listener_reconnects_and_reports_what_it_may_have_missed(proxy, proxied, store, fail):
    with closing(proxied(timeout=2).listen([Topic.JOBS, Topic.RESULTS])) as listener:
        fail(proxy)
        assert listener.wait(PATIENCE) == {Topic.JOBS, Topic.RESULTS}
        add(store)
        assert listener.wait(PATIENCE) == {Topic.JOBS}


def test_a_full_server_refuses_new_jobs_and_lets_workers_make_room(serve, connect):
    server = serve()
    store = connect(server.url)
    kept = add_many(store, 20, payload=bytes(200_000))
    store.close()  # Its connection has a buffer of megabytes, which the server would free at some later moment.
    with server.client() as raw:
        until(lambda: raw.info()["connected_clients"] == 1, "the server to close the connection")
        raw.script_flush()  # Redis 8 counts Lua's garbage, which it too would free later.
        memory = raw.info()  # The append-only file's buffer does not count towards the limit.
        raw.config_set("maxmemory", memory["used_memory"] - memory["mem_not_counted_for_evict"] - 1_500_000)
    with pytest.raises(StoreUnavailable, match="out of memory"):
        add(store)
    with pytest.raises(StoreUnavailable, match="out of memory"):
        send(store, kept[0])
    assert any(finding.level == "error" and "maxmemory" in finding.text for finding in store.diagnose())

    with server.client() as raw:
        raw.script_flush()  # The workers of a new release have to send their script first.
    worker = Worker(store)
    assert worker.claim(20) == kept
    write_steps(worker, kept)
    assert store.step_counts(kept) == dict.fromkeys(kept, 1)
    worker.finish(kept[2:])
    assert store.cancel(kept[:1], ANY_STATE) == store.delete(kept[1:2], ANY_STATE) == 1
    worker.release(kept[0])
    sweep(store, 0)
    assert [add(store)] == found(store)


def test_a_replica_is_unavailable_for_writes_until_it_is_promoted(serve, connect):
    server = serve()
    store = connect(server.url)
    first = add(store)
    with server.client() as raw:
        raw.replicaof("127.0.0.1", free_port())
        with pytest.raises(StoreUnavailable, match="replica"):
            add(store)
        assert any(finding.level == "error" and "replica" in finding.text for finding in store.diagnose())
        raw.replicaof("NO", "ONE")
    assert [add(store), first] == found(store)


def test_a_server_that_cannot_save_is_unavailable(serve, connect):
    server = serve(save="3600 1000")
    with server.client() as raw:
        os.makedirs(os.path.join(raw.config_get("dir")["dir"], "dump.rdb", "in-the-way"))
        raw.bgsave()
        until(lambda: raw.info()["rdb_last_bgsave_status"] == "err")
    with pytest.raises(StoreUnavailable, match="disk"):
        add(connect(server.url))


def test_a_server_that_is_busy_with_a_script_is_unavailable(serve, connect):
    server = serve(busy_reply_threshold=20)
    store = connect(server.url)

    def spin():
        with server.client(socket_timeout=PATIENCE) as client, suppress(ResponseError):
            client.eval("while true do end", 0)

    with server.client() as raw:
        raw.ping()
        (spinner := threading.Thread(target=spin)).start()
        with pytest.raises(StoreUnavailable, match="busy"):
            until(lambda: not add(store))
        raw.script_kill()
    spinner.join()
    assert add(store)


def test_a_server_that_is_loading_is_unavailable(serve, connect):
    server = serve(appendonly="no", rdbcompression="no")
    with server.client() as raw:
        raw.mset({f"key{number}": bytes(2048) for number in range(1_000)})
        raw.save()
    server.kill()
    server.start(awaiting="Loading RDB", loading_process_events_interval_bytes=1024, key_load_delay=100_000)
    with pytest.raises(StoreUnavailable, match="loading"):
        connect(f"{server.url}?durable=false").now()


@pytest.mark.parametrize(("recorded", "remedy"), [("3 99.0.0", "Upgrade Treadle"), ("nonsense", "damaged format")])
def test_a_format_that_this_release_cannot_use_is_refused_untouched(store, raw, place, recorded, remedy):
    add(store)
    raw.hset(f"{{{place.namespace}}}:meta", "format", recorded)
    for call in (store.counts, store.migrate, lambda: add(store)):
        with pytest.raises(StoreError, match=remedy):
            call()
    assert raw.hlen(f"{{{place.namespace}}}:jobs") == 1


def test_a_newer_format_that_admits_this_release_is_used_and_kept(store, raw, place):
    raw.hset(f"{{{place.namespace}}}:meta", "format", "3 0.0.1")
    assert [add(store)] == found(store)
    assert store.migrate() == (3, 3)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_leaves_its_parents_connection_alone(redis_server, connect):
    store = connect(redis_server.url)
    add(store)
    with redis_server.client() as raw:
        before = {client["id"] for client in raw.client_list()}
        if not (child := os.fork()):
            try:
                add(store)
                store.close()
            finally:
                os._exit(0)
        os.waitpid(child, 0)
        assert totals(store) == {State.PENDING: 2}
        until(lambda: {client["id"] for client in raw.client_list()} == before)
