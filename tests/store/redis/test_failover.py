"""Sentinel and Cluster. A group of servers takes seconds to form and to fail over, so each test checks many things."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from tests.store.conformance.kit import Worker, add, add_many, found
from tests.store.redis.kit import lasting_error, problems, use_in_full
from tests.support.ports import free_port
from tests.support.redis_groups import LOOPBACK, Cluster, SentinelGroup, ask
from tests.support.waiting import PATIENCE, until
from treadle import App, StoreUnavailable
from treadle._client.connection import store_of
from treadle._model.records import Topic
from treadle._model.urls import check_url
from treadle._store.redis.notify import RedisNotifier

pytestmark = [pytest.mark.stores("redis"), pytest.mark.usefixtures("kind"), pytest.mark.slow]


def refusal(store):
    with pytest.raises(StoreUnavailable) as caught:
        add(store)
    return str(caught.value)


def hears_again(listener, notify):
    """A listener that has moved first reports every topic, and then only those that are notified."""
    until(lambda: listener.wait(0.1) == {Topic.JOBS, Topic.RESULTS}, "the listener to move")
    notify()
    assert listener.wait(PATIENCE) == {Topic.JOBS}


def test_calls_and_listeners_ride_out_the_loss_of_a_primary_under_sentinel(tmp_path, connect):
    passwords = {"password": "hunter2", "sentinel_password": "hunter2s"}
    with SentinelGroup(tmp_path / "group", down_after=PATIENCE, **passwords) as group:
        url = f"{group.url}&wait=1&timeout={PATIENCE}"
        store, notifier = connect(url), RedisNotifier(check_url("wakeup_url", url), "other")
        use_in_full(store)
        assert problems(store) == [] and "hunter2" not in store.location
        ask(
            group.servers[2], "CONFIG", "SET", "maxmemory", "1gb", "maxmemory-policy", "allkeys-lru", password="hunter2"
        )
        [trouble] = problems(store)
        assert "refused if it takes over" in trouble and group.servers[2].address in trouble
        ask(group.servers[2], "CONFIG", "SET", "maxmemory-policy", "noeviction", password="hunter2")
        lasting_error(connect(group.url.partition("?")[0]).now, "sentinel_password")
        lasting_error(connect(group.url.replace("=hunter2s", "=hunter2x")).now, "sentinel_password")
        lasting_error(connect(group.url.replace(":hunter2@", ":hunter2x@")).now, "user and password")
        lasting_error(connect(group.url.replace("/jobs", "/jbos")).now, "no service of that name")
        for mistaken in ("redis://:hunter2s@{}", "redis://:hunter2s@{}/1", "redis+cluster://:hunter2s@{}"):
            lasting_error(connect(mistaken.format(group.sentinels[0].address)).now, r"redis\+sentinel://")

        topics, before = [Topic.JOBS, Topic.RESULTS], add_many(store, 3)
        with closing(store.listen(topics)) as listener, closing(notifier), closing(notifier.listen(topics)) as woken:
            woken.wait(0)
            lost_at = store.now()
            with group.failing_over_quickly():
                group.servers[0].process.send_signal(signal.SIGSTOP)  # It refuses no connection, and never answers.
                during = add(store)
            assert found(store) == [during, *reversed(before)]
            hears_again(listener, lambda: add(store))
            hears_again(woken, lambda: notifier.notify([Topic.JOBS]))
        (follower := connect(url)).follow(store.term())
        assert follower.term() == store.term() and store.term().number > 0
        assert lost_at < store.serving_since() == follower.serving_since() <= store.now()
        assert store.migrate()[0] == store.migrate()[1]

        group.sentinels[0].kill()
        assert any(f"Sentinel at {group.sentinels[0].address}" in each for each in problems(connect(url)))
        for sentinel in group.sentinels[1:]:
            sentinel.kill()
        until(lambda: add(store) and str(problems(store)).count("Sentinel at") == 3, "the store to miss its Sentinels")


def test_clients_leave_an_old_primary_that_still_takes_writes(tmp_path, connect):
    with SentinelGroup(tmp_path / "group", [LOOPBACK] * 2, [LOOPBACK] * 2, down_after=PATIENCE) as group:
        (old, new), (stale, informed) = group.servers, group.sentinels
        store = connect(group.url)
        first = add(connect(f"{group.url}?wait=1"))
        with closing(store.listen([Topic.JOBS, Topic.RESULTS])) as listener:
            assert found(store) == [first]
            # Neither the old primary nor the first Sentinel will hear of the failover, as in a partition.
            ask(old, "ACL", "SETUSER", "default", "-replicaof", "-slaveof")
            group.ask(informed, "set", "rename-command", "PUBLISH", "UNHEARD")
            group.ask(stale, "set", "rename-command", "SLAVEOF", "UNHEARD")
            group.ask(informed, "failover")
            hears_again(listener, lambda: add(store))
        for each in (store, connect(group.url)):
            job_id = add(each)
            assert job_id in found(connect(new.url)) and job_id not in found(connect(old.url))
        assert ask(old, "ROLE")[0] == b"master"
        assert group.ask(stale, "get-master-addr-by-name")[1] == b"%d" % old.port

        # A child that hears only from the stale Sentinel is set right by its supervisor, and stays so.
        informed.kill()
        child = connect(group.url)
        assert found(child) == [first]
        child.follow(store.term())
        assert any(f"Sentinel at {informed.address}" in each for each in problems(child))  # This asks both again.
        assert found(child) == found(connect(new.url))


def test_calls_and_listeners_ride_out_a_clusters_failover_and_a_slots_migration(tmp_path, connect):
    with Cluster(tmp_path / "cluster") as cluster, ThreadPoolExecutor() as pool:
        old, other, _, heir = cluster.servers
        cluster.set_node_timeout(PATIENCE)  # A busy machine must cause no failover.
        store = connect(f"redis+cluster://{old.address}?timeout={PATIENCE}")  # It has to learn of the other nodes.
        use_in_full(store)
        with pytest.raises(StoreUnavailable, match=r"redis\+cluster://"):
            add(connect(other.url))
        [advice] = problems(store)
        assert "?wait=1" in advice

        jobs = add_many(connect(f"{cluster.url}?wait=1"), 3)
        topics, notifier = [Topic.JOBS, Topic.RESULTS], RedisNotifier(check_url("wakeup_url", cluster.url), "treadle")
        with closing(store.listen(topics)) as listener, closing(notifier), closing(notifier.listen(topics)) as woken:
            woken.wait(0)
            lost_at = store.now()
            cluster.set_node_timeout(1)
            old.kill()
            jobs.append(add(store))
            cluster.set_node_timeout(PATIENCE)
            hears_again(listener, lambda: jobs.append(add(store)))
            hears_again(woken, lambda: notifier.notify([Topic.JOBS]))
            assert any(f"node at {old.address}" in each.text for each in notifier.diagnose())
        assert found(store) == jobs[::-1] and store.serving_since() > lost_at

        hasty, moved_at = connect(f"{cluster.url}?timeout=2"), store.now()
        cluster.begin_migration(heir, other)
        waiting = pool.submit(add, store)
        for key in ("{treadle}:payload", "{treadle}:meta"):  # The node answers TRYAGAIN at first, and then ASK.
            cluster.move_keys(heir, other, [key])
            until(lambda: "moving this namespace" in refusal(hasty), "the refusal")
        cluster.finish_migration(heir, other)
        jobs.append(waiting.result())
        assert Worker(store).claim(10) == jobs
        alone, trouble = problems(store)
        assert "no replica" in alone and f"node at {old.address}" in trouble and store.serving_since() > moved_at


def smallest_group(folder, layout):
    if layout == "sentinel":
        return SentinelGroup(folder / "group", [LOOPBACK], [LOOPBACK], down_after=PATIENCE)
    return Cluster(folder / "cluster", [LOOPBACK], [])


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("layout", ["sentinel", "cluster"])
def test_a_fork_finds_the_primary_by_itself_and_leaves_its_parents_connections_alone(tmp_path, connect, layout):
    with smallest_group(tmp_path, layout) as group, group.servers[0].client() as raw:
        store = connect(f"{group.url}?timeout={PATIENCE}")
        add(store)
        [own] = [client["id"] for client in raw.client_list() if client["cmd"].startswith("eval")]
        # The child inherits this lock as held, as it does if the fork comes while a thread records an answer.
        with ThreadPoolExecutor(1) as thread:
            thread.submit((lock := store._server._locator._changed).acquire).result()
            if not (child := os.fork()):
                try:
                    signal.signal(signal.SIGALRM, signal.SIG_DFL)
                    signal.alarm(int(PATIENCE))
                    add(store)
                    store.close()
                finally:
                    os._exit(0)
            thread.submit(lock.release).result()
        assert os.waitpid(child, 0)[1] == 0
        assert len(found(store)) == 2 and own in [client["id"] for client in raw.client_list()]


@pytest.mark.parametrize("layout", ["sentinel", "cluster"])
def test_a_function_gives_the_new_password_to_every_connection(tmp_path, layout):
    group = smallest_group(tmp_path, layout)

    def rotate(password):
        for server in [*group.servers, *getattr(group, "sentinels", [])]:
            ask(server, "ACL", "SETUSER", "ann", "reset", "on", f">{password}", "~*", "&*", "+@all")
            ask(server, "CLIENT", "KILL", "USER", "ann")
        theirs = f"&sentinel_username=ann&sentinel_password={password}" if layout == "sentinel" else ""
        return group.url.replace("//", f"//ann:{password}@") + f"?timeout={PATIENCE}{theirs}"

    with group, closing(App(lambda: url)) as app, closing(App(lambda: url)) as late:
        url = rotate("hunter2")
        store = store_of(app._client)
        with closing(store.listen([Topic.JOBS, Topic.RESULTS])) as listener:
            first, renewed = add(store), rotate("hunter2x")
            for each in (app, late):
                with pytest.raises(StoreUnavailable, match="refused the user and the password") as caught:
                    each.admin.stats()
                assert "hunter2" not in str(caught.value)
            url = renewed
            hears_again(listener, lambda: add(store))
        assert first in found(store)
        until(lambda: not any("names no primary" in each for each in problems(store)), "the new password to be used")
        url = group.servers[0].url
        with pytest.raises(StoreUnavailable, match="Restart the program"):
            late.admin.stats()


@pytest.mark.parametrize(
    ("url", "remedy"), [("redis+sentinel://{}/jobs", "as a Sentinel"), ("redis+cluster://{}", "redis://")]
)
def test_a_plain_server_is_not_taken_for_a_sentinel_or_a_cluster(shared_redis, connect, url, remedy):
    lasting_error(connect(url.format(shared_redis.address)).now, remedy)
    with pytest.raises(StoreUnavailable, match="cannot be reached") as caught:
        connect(url.format(f":hunter2@127.0.0.1:{free_port()}") + "?timeout=0.5").now()
    assert "hunter2" not in str(caught.value)
