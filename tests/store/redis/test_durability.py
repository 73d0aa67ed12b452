"""A server that can lose jobs is refused, unless the URL accepts it."""

import sys
from contextlib import closing

import pytest

from tests.store.conformance.kit import Worker, add, add_many, found, new, totals
from tests.support.waiting import PATIENCE, until
from treadle import App, StoreError, StoreUnavailable
from treadle._client.connection import store_of
from treadle._model.records import State, Submission
from treadle._store.redis.errors import acl_rules

pytestmark = [pytest.mark.stores("redis"), pytest.mark.usefixtures("kind")]

EVICTING = {"maxmemory": "100mb", "maxmemory_policy": "allkeys-lru"}
LOSSY = [
    pytest.param({"appendonly": "no"}, "CONFIG SET appendonly yes", id="no append-only file"),
    pytest.param(EVICTING, "CONFIG SET maxmemory-policy noeviction", id="evicting"),
    pytest.param(EVICTING | {"appendonly": "no"}, "CONFIG SET appendonly yes maxmemory-policy noeviction", id="both"),
]
TASKS = """
    from treadle import App

    app = App()

    @app.task
    def double(n: int) -> int:
        return 2 * n
"""


def run(server, command):
    with server.client() as raw:
        raw.execute_command(*command.split())


@pytest.mark.parametrize(("settings", "remedy"), LOSSY)
def test_a_server_that_can_lose_jobs_is_refused_until_the_remedy_is_applied(serve, connect, settings, remedy):
    server = serve(**settings)
    store = connect(server.url)
    for call in (lambda: add(store), store.counts, store.migrate):
        with pytest.raises(StoreError, match=rf"`{remedy}`.*\?durable=false") as refusal:
            call()
        assert refusal.type is StoreError
    with server.client() as raw:
        assert raw.dbsize() == 0
    run(server, remedy)
    assert [add(store)] == found(store)


@pytest.mark.slow
@pytest.mark.parametrize(("settings", "remedy"), LOSSY[:2])
def test_commands_are_refused_and_durable_false_reaches_the_jobs(serve, project, settings, remedy):
    project.write("tasks.py", TASKS)
    url = serve(**settings).url
    strict, lenient = {"TREADLE_URL": url}, {"TREADLE_URL": f"{url}?durable=false"}
    job_id = project.treadle("enqueue", "tasks.double", "21", env=lenient).stdout.strip()

    for command in ("enqueue tasks.double 1", "worker tasks --burst", "serve tasks --port 0", "doctor --json"):
        done = project.treadle(*command.split(), env=strict)
        assert done.returncode == 1 and (done.stdout + done.stderr).count(remedy) == 1, done

    assert project.treadle("worker", "tasks", "--burst", env=lenient).returncode == 0
    with closing(App(lenient["TREADLE_URL"], namespace=project.env["TREADLE_NAMESPACE"])) as app:
        assert (app.job(job_id).result(0), app.admin.stats().total) == (42, 1)


def test_the_remedy_keeps_the_jobs_that_a_server_has_through_a_crash(serve, connect):
    server = serve(appendonly="no")
    earlier = add_many(connect(f"{server.url}?durable=false"), 50)
    run(server, "CONFIG SET appendonly yes")
    with server.client() as raw:
        until(lambda: "rewrite finished successfully" in server.log and raw.info()["aof_enabled"])
    server.kill()
    server.start(appendonly="yes")
    assert found(connect(server.url)) == earlier[::-1]


@pytest.mark.parametrize("appendfsync", ["everysec", "no"])
def test_a_server_that_flushes_later_is_accepted(serve, connect, appendfsync, caplog):
    store = connect(serve(appendfsync=appendfsync).url)
    assert ([add(store)], caplog.messages) == (found(store), [])


def test_a_policy_with_no_memory_limit_evicts_nothing_and_is_accepted(serve, connect):
    store = connect(serve(maxmemory_policy="allkeys-lru").url)
    assert [add(store)] == found(store)


def test_a_volatile_policy_refuses_new_jobs_when_full_and_evicts_none(serve, connect):
    store, accepted = connect(serve(maxmemory="5mb", maxmemory_policy="volatile-lru").url), []
    with pytest.raises(StoreUnavailable, match="out of memory"):
        for _ in range(200):
            accepted.append(add(store, payload=bytes(100_000)))
    assert accepted and Worker(store).claim(200) == accepted


def test_a_server_that_comes_back_lossy_takes_no_new_job_and_its_workers_go_on(serve, connect):
    server = serve()
    store = connect(server.url)
    job_id = add(store)
    server.kill()
    server.start(**EVICTING)
    worker = Worker(store)
    worker.finish(worker.claim())
    for call in (
        lambda: add(store),
        lambda: add(store, after=(job_id,)),
        lambda: store.submit([Submission("default", [new()])]),
    ):
        with pytest.raises(StoreError, match="noeviction"):
            call()
    assert totals(store) == {State.COMPLETED: 1}


def test_a_change_of_settings_is_noticed_on_a_connection_that_stays_open(serve, connect, monkeypatch):
    monkeypatch.setattr("treadle._store.redis.connection.CHECK_INTERVAL", 0.05)
    server = serve()
    store = connect(server.url)
    add(store)
    run(server, "CONFIG SET appendonly no")
    with pytest.raises(StoreError, match="appendonly yes"):
        until(lambda: not add(store))


def test_the_settings_are_not_read_for_each_job(serve, connect, monkeypatch):
    monkeypatch.setattr("treadle._store.redis.connection.CHECK_INTERVAL", 10 * PATIENCE)
    server = serve()
    store = connect(server.url)
    for _ in range(20):
        add(store)
    with server.client() as raw:
        assert raw.info("commandstats")["cmdstat_info"]["calls"] == 1


def test_a_server_that_is_loading_its_append_only_file_is_not_taken_for_one_that_has_none(serve, connect):
    server = serve(rdbcompression="no")
    with server.client() as raw:
        raw.mset({f"key{number}": bytes(2048) for number in range(1_000)})
        raw.bgrewriteaof()
    until(lambda: "rewrite finished successfully" in server.log)
    server.kill()
    server.start(awaiting="Loading RDB", loading_process_events_interval_bytes=1024, key_load_delay=100_000)
    with pytest.raises(StoreUnavailable, match="loading"):
        add(connect(server.url))


@pytest.mark.parametrize("rules", ["-config", "-info", f"resetkeys -@all {acl_rules('treadle')}"])
@pytest.mark.parametrize(("settings", "remedy"), LOSSY[:2])
def test_either_info_or_config_is_enough_to_tell(serve, connect, rules, settings, remedy):
    server = serve(**settings)
    run(server, f"ACL SETUSER default resetchannels {rules}")
    with pytest.raises(StoreError, match=remedy):
        add(connect(server.url))


@pytest.mark.slow
@pytest.mark.parametrize(("query", "warnings"), [("", 1), ("?durable=false", 0)])
@pytest.mark.parametrize("hidden_by", ["acl", "renaming"])
def test_a_server_that_will_not_tell_gets_one_warning(serve, project, hidden_by, query, warnings):
    if hidden_by == "acl":
        run(server := serve(), "ACL SETUSER default -@dangerous")
    else:
        server = serve(include=project.write("redis.conf", 'rename-command INFO ""\nrename-command CONFIG ""\n'))
    program = """
        from treadle import App

        for app in (App(), App()):
            app.ref("mail").enqueue()
            app.close()
            app.ref("mail").enqueue()
        print(app.admin.stats().total)
    """
    done = project.run(sys.executable, project.write("send.py", program), env={"TREADLE_URL": server.url + query})
    assert done.stdout == "4\n"
    assert done.stderr.count("\n") == done.stderr.count("does not tell whether it can lose jobs") == warnings


def test_a_server_that_only_carries_wake_ups_may_be_lossy(serve, postgres_place, caplog):
    wakeup_url = serve(appendonly="no", **EVICTING).url
    with closing(App(postgres_place.url, namespace=postgres_place.namespace, wakeup_url=wakeup_url)) as app:
        app.ref("mail").enqueue()
        assert store_of(app._client).diagnose()[-1].text.endswith("carries the wake-ups")
    assert caplog.messages == []
