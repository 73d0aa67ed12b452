import gc
import os
import traceback
from contextlib import closing
from urllib.parse import quote

import pytest

from tests.store.conformance.kit import Worker, add, add_many, found, new, race, totals
from tests.store.postgres.kit import await_silence, await_topic
from tests.support.postgres import Daemon
from tests.support.waiting import until
from treadle._model.records import State, Topic
from treadle._store.postgres.database import MAX_CONNECTIONS
from treadle.errors import StoreError, StoreUnavailable

pytestmark = pytest.mark.stores("postgres")


@pytest.mark.parametrize(
    ("url", "words"),
    [
        ("{role}:sesame2@{address}/postgres", "Check the user and the password"),
        ("{role}@{address}/postgres", "Check the user and the password"),
        ("{role}:sesame@{address}/absent", "CREATE DATABASE"),
        ("{role}:sesame@{address}/postgres", "takes CREATE on the database"),
        ("{role}:sesame@{address}/postgres?sslmode=require", "Check sslmode"),
        ("{role}:sesame@{address}/postgres?target_session_attrs=most", "Mend that option"),
    ],
)
def test_a_lasting_failure_is_an_error_with_a_remedy_and_no_password(open_at, shared_postgres, role, url, words):
    store = open_at("postgresql://" + url.format(role=role, address=f"127.0.0.1:{shared_postgres.port}"))
    with pytest.raises(StoreError, match=words) as caught:
        add(store)
    assert not isinstance(caught.value, StoreUnavailable)
    assert "sesame" not in "".join(traceback.format_exception(caught.value)) + str(store.diagnose())


def test_a_user_needs_only_a_schema_of_their_own(open_at, shared_postgres, sql, role):
    password = "p@ss/w:rd?#é"
    sql(f"CREATE SCHEMA {{}} AUTHORIZATION {role}; ALTER ROLE {role} PASSWORD '{password}'")
    store = open_at(f"postgresql://{role}:{password}@127.0.0.1:{shared_postgres.port}/postgres")
    assert [Worker(store).start()] == found(store)


def test_a_unix_socket_works(open_at, shared_postgres):
    store = open_at(f"postgresql://postgres@/postgres?host={shared_postgres.folder}&port={shared_postgres.port}")
    assert [add(store)] == found(store)


def test_of_several_hosts_the_first_that_answers_is_used(open_at, shared_postgres, proxy):
    proxy.stall()
    with closing(Daemon()) as absent:
        hosts = ",".join(f"127.0.0.1:{each.port}" for each in (absent, proxy, shared_postgres))
        store = open_at(f"postgresql://postgres@{hosts}/postgres?timeout=1")
        assert until(lambda: not store.diagnose()[0].blocking)


@pytest.mark.parametrize(
    "setting", ["default_transaction_isolation=serializable", "search_path=nowhere", "extra_float_digits=-10"]
)
def test_the_servers_defaults_change_nothing(open_at, place, setting):
    store = open_at(f"{place.url}?options={quote(f'-c {setting}')}")
    race(4, lambda _: store.migrate())
    job_ids = race(4, lambda _: [add(store, idempotency_key=str(key)) for key in range(20)])
    claimed = race(4, lambda _: [job for worker in [Worker(store)] for _ in range(20) for job in worker.claim()])
    assert sorted(job for jobs in claimed for job in jobs) == sorted(job_ids[0])


@pytest.mark.slow
def test_a_restart_costs_no_call_and_an_outage_is_unavailability(open_at, postgres_server):
    store = open_at(postgres_server.url)
    job_ids = race(4, lambda _: add(store))
    with closing(store.listen({Topic.JOBS})) as listener:
        postgres_server.restart()
        job_ids.append(add(store))
        await_topic(listener, Topic.JOBS)

        postgres_server.kill()
        with pytest.raises(StoreUnavailable, match="Check that the server is running"):
            add(store)
        await_silence(listener)

        postgres_server.start()
        await_topic(listener, Topic.JOBS)  # A listener that reconnects reports what it may have missed.
        job_ids.append(add(store))
        await_topic(listener, Topic.JOBS)
    assert sorted(Worker(store).claim(10)) == sorted(job_ids)


def test_an_insert_whose_reply_was_lost_is_repeated_and_adds_one_job(open_at, proxy):
    store = open_at(proxy.url)
    store.migrate()
    proxy.drop_next_reply(containing=b"its_group")
    assert [add(store, group="its_group")] == found(store)
    assert proxy.dropped.is_set()


@pytest.mark.slow
def test_every_wait_on_a_proxy_that_stopped_forwarding_ends(store, open_at, proxy):
    store.migrate()
    hasty = open_at(f"{proxy.url}?timeout=0.5")
    until(lambda: not hasty.diagnose()[-1].blocking and hasty.now())
    proxy.stall()
    for call in (lambda: hasty.insert([new(payload=bytes(4_000_000))]), hasty.counts, hasty.migrate):
        with pytest.raises(StoreUnavailable, match="did not answer in time"):
            call()
    assert "did not answer in time" in hasty.diagnose()[-1].text


@pytest.mark.slow
def test_a_listener_notices_that_its_connection_went_silent(store, open_at, proxy):
    store.migrate()
    with closing(open_at(f"{proxy.url}?timeout=1").listen({Topic.JOBS})) as listener:
        proxy.stall(new=False)
        await_topic(listener, Topic.JOBS)
        add(store)
        await_topic(listener, Topic.JOBS)


def test_many_threads_share_a_few_connections_which_close_ends(open_at, place, sql):
    store = open_at(f"{place.url}?application_name={place.namespace}")
    race(40, lambda _: add_many(store, 5))
    assert totals(store) == {State.PENDING: 200}
    sessions = "SELECT FROM pg_stat_activity WHERE application_name = '{}'"
    assert 0 < len(sql(sessions)) <= MAX_CONNECTIONS
    store.close()
    until(lambda: not sql(sessions))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_neither_uses_nor_closes_its_parents_connections(store):
    def session():
        return store._db.query("SELECT pg_backend_pid()")

    parents = session()
    with closing(store.listen({Topic.JOBS})) as listener:
        if not (child := os.fork()):
            try:
                apart = session() != parents
                listener.close()
                store.close()
                gc.collect()
                os._exit(0 if apart else 1)
            finally:
                os._exit(2)
        assert os.waitpid(child, 0)[1] == 0
        assert session() == parents
        assert not listener.wait(0.05)  # A new connection would have reported every topic.
        add(store)
        await_topic(listener, Topic.JOBS)
