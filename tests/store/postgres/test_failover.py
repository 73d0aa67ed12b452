"""A primary with a synchronous standby: what was answered is on the standby, and everyone follows a failover."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager

import psutil
import pytest

from tests.store.conformance.kit import ANY_STATE, HOUR, Worker, add, found, new, send
from tests.store.postgres.kit import await_silence, await_topic, problems
from tests.support.postgres import PgBouncer, PostgresServer
from tests.support.waiting import PATIENCE, until
from treadle import App
from treadle._model.records import Topic
from treadle.errors import StoreUnavailable

pytestmark = [pytest.mark.stores("postgres"), pytest.mark.slow]

WAITING = "SELECT pid FROM pg_stat_activity WHERE wait_event = 'SyncRep'"
TASKS = """
    import time
    from pathlib import Path

    from treadle import App

    app = App()

    @app.task
    def held(number: int) -> int:
        with open("starts", "a") as starts:
            print(number, file=starts)
        while not Path("go").exists():
            time.sleep(0.02)
        return number
"""
DURABLE = """
    from treadle import App, RetryLater, current_job

    app = App()

    @app.task
    def look() -> int:
        return app.admin.stats().total

    @app.step
    def charge() -> int:
        return current_job().attempt

    @app.task(durable=True)
    def pay() -> int:
        charged_in = charge()
        if current_job().attempt == 1:
            raise RetryLater(0)
        return charged_in
"""


class Pair:
    def __init__(self, stack):
        self.primary, self.standby = (stack.enter_context(closing(PostgresServer())) for _ in range(2))
        self.primary.create()
        self.standby.create_standby(self.primary)
        self.primary.start(synchronous_standby_names="*")
        self.standby.start()
        until(lambda: self.primary.sql("SELECT FROM pg_stat_replication WHERE sync_state = 'sync'"), "the standby")
        self.url = f"postgresql://postgres@127.0.0.1:{self.standby.port},127.0.0.1:{self.primary.port}/postgres"

    @contextmanager
    def lagging(self):
        """Nothing reaches the standby in this block."""
        [(pid,)] = self.standby.sql("SELECT pid FROM pg_stat_wal_receiver")
        (receiver := psutil.Process(pid)).suspend()
        try:
            yield
        finally:
            receiver.resume()

    def fails_when_cut_short(self, call, how="pg_cancel_backend"):
        """Check that a call waits for the standby, and that it fails if that wait is cancelled."""
        with ThreadPoolExecutor(1) as thread:
            outcome = thread.submit(call)
            until(lambda: outcome.done() or self.primary.sql(WAITING), "the commit")
            assert not outcome.done(), f"It returned {outcome.result()} without the standby."
            if how == "pg_terminate_backend":  # The store repeats the call by itself, on a new connection.
                first = self.primary.sql(WAITING)
                self.primary.sql("SELECT pg_terminate_backend(%s)", *first[0])
                until(lambda: outcome.done() or self.primary.sql(WAITING) not in ([], first), "the repeat")
            self.primary.sql(f"SELECT pg_cancel_backend(pid) FROM ({WAITING}) AS waiting")
            with pytest.raises(StoreUnavailable, match="a failover could undo this call"):
                outcome.result(PATIENCE)

    def promote(self):
        assert self.standby.sql("SELECT pg_promote()") == [(True,)]


@pytest.fixture
def pair():
    with ExitStack() as stack:
        yield Pair(stack)


@pytest.fixture(scope="module")
def lasting_pair():
    """For the tests that make no failover."""
    with ExitStack() as stack:
        yield Pair(stack)


def test_neither_a_write_nor_its_repeat_returns_before_the_standby_has_it(lasting_pair, open_at):
    store = open_at(f"{lasting_pair.url}?timeout=60")
    worker = Worker(store)
    running, pending = worker.start(), add(store)
    plain, alike = new(), [new() for _ in range(9)]
    calls = [
        lambda: store.insert([plain]),
        lambda: store.insert(alike),
        lambda: add(store, idempotency_key="key"),
        lambda: add(store, unique_key="key"),
        lambda: add(store, idempotency_key="dependent", after=(pending,)),
        lambda: send(store, running, key="key"),
        lambda: store.cancel([pending], ANY_STATE),
        lambda: worker.write(worker.step(running)),
        lambda: worker.settle(running),
    ]
    with lasting_pair.lagging():
        for call in calls:
            lasting_pair.fails_when_cut_short(call)
            lasting_pair.fails_when_cut_short(call)  # The first call's rows are visible, and not on the standby.
    assert store.insert([plain]) == [plain.id]
    assert len(found(store)) == 15


def test_an_enqueue_whose_session_is_ended_while_it_waits_is_not_taken_for_done(lasting_pair, open_at):
    store = open_at(f"{lasting_pair.url}?timeout=60")
    add(store)
    with lasting_pair.lagging():
        lasting_pair.fails_when_cut_short(lambda: add(store), "pg_terminate_backend")


@pytest.mark.parametrize("setting", ["synchronous_commit=off", "synchronous_commit=local", "client_min_messages=error"])
def test_no_default_of_the_server_skips_the_standby(lasting_pair, open_at, setting):
    lasting_pair.primary.sql(f"ALTER ROLE postgres SET {setting}")
    try:
        worker = Worker(store := open_at(f"{lasting_pair.url}?timeout=60"))
        running = worker.start()
        with lasting_pair.lagging():
            for call in (lambda: add(store), lambda: worker.settle(running), lambda: store.set_paused("mail", True)):
                lasting_pair.fails_when_cut_short(call)
    finally:
        lasting_pair.primary.sql("ALTER ROLE postgres RESET ALL")


def test_without_its_standby_a_primary_takes_no_job_and_doctor_says_why(pair, open_at):
    (store := open_at(pair.url)).migrate()
    assert problems(store) == []
    pair.standby.stop()
    for _ in range(2):
        with pytest.raises(StoreUnavailable):
            add(open_at(f"{pair.url}?timeout=1"), idempotency_key="key")
    assert "synchronous standby is not connected" in until(lambda: problems(store))[0].text


def test_doctor_warns_of_a_standby_that_no_write_waits_for(pair, open_at):
    pair.primary.restart()
    (store := open_at(pair.url)).migrate()
    [warning] = until(lambda: problems(store), "the standby to connect again")
    assert warning.level == "warning" and "a failover can lose the latest jobs" in warning.text


def test_calls_and_listeners_leave_a_primary_that_was_made_read_only(pair, open_at):
    store = open_at(pair.url)
    before = add(store)
    with closing(store.listen({Topic.JOBS})) as listener:
        pair.primary.configure("default_transaction_read_only", "on")
        pair.promote()
        after = add(store)
        assert found(open_at(pair.standby.url)) == [after, before]
        await_topic(listener, Topic.JOBS)
        await_silence(listener)
        add(store)
        assert listener.wait(PATIENCE) == {Topic.JOBS}


def test_a_failover_that_a_pooler_hides_brings_back_the_jobs_whose_claims_it_lost(pair, open_at):
    pair.primary.restart()  # It no longer waits for the standby.
    with closing(PgBouncer()) as pooler:
        pooler.start(pair.primary)
        worker = Worker(store := open_at(f"{pooler.url}?timeout={PATIENCE}"))
        jobs, since = [add(store) for _ in range(3)], store.serving_since()
        with closing(store.listen({Topic.JOBS})) as listener:
            [(written,)] = pair.primary.sql("SELECT pg_current_wal_lsn()::text")
            until(lambda: pair.standby.sql("SELECT WHERE pg_last_wal_replay_lsn() >= %s::pg_lsn", written), "the jobs")
            pair.promote()
            for job in jobs:  # The new primary never hears of these claims, which move the worker's bookmark on.
                assert worker.claim(1) == [job]
            assert worker.claim(1) == []
            await_silence(listener)

            pooler.redirect(pair.primary, pair.standby)

            assert worker.claim(10) == jobs and store.serving_since() != since
            await_silence(listener)
            later = add(store)
            assert listener.wait(PATIENCE) == {Topic.JOBS} and worker.claim(10) == [later]


def test_a_handle_that_knows_of_a_promotion_reads_nothing_from_the_old_primary(pair, open_at):
    old_first = f"postgresql://postgres@127.0.0.1:{pair.primary.port},127.0.0.1:{pair.standby.port}/postgres"
    connected, fresh, stranded = open_at(old_first), open_at(old_first), open_at(pair.primary.url)
    before = add(connected)
    pair.promote()
    after = add(new_primary := open_at(pair.standby.url))
    assert found(connected) == [before]
    for handle in connected, fresh, stranded:
        handle.follow(new_primary.term())
    assert found(connected) == found(fresh) == [after, before]
    with pytest.raises(StoreUnavailable, match="a primary that has been replaced"):
        found(stranded)


def test_a_server_that_does_not_tell_its_timeline_is_used_and_doctor_warns_of_it(pair, open_at):
    pair.primary.sql("CREATE ROLE app LOGIN PASSWORD 'word'; GRANT CREATE ON DATABASE postgres TO app")
    pair.primary.sql("REVOKE EXECUTE ON FUNCTION pg_control_system FROM PUBLIC")
    store = open_at(pair.primary.url.replace("postgres@", "app:word@"))
    assert [add(store)] == found(store) and store.term() is None
    [warning] = problems(store)
    assert warning.level == "warning" and "EXECUTE on pg_control_system" in warning.text


def test_a_durable_job_resumes_from_the_new_primary_while_the_old_one_still_answers(pair, project, place):
    project.write("tasks.py", DURABLE)
    url = f"postgresql://postgres@127.0.0.1:{pair.primary.port},127.0.0.1:{pair.standby.port}/postgres"
    worker = project.worker("tasks:app", "--processes", "1", env={"TREADLE_URL": f"{url}?timeout={PATIENCE}"})
    with closing(App(pair.primary.url, namespace=place.namespace)) as app:
        app.ref("tasks.look").enqueue().result(PATIENCE)  # The child now has a connection to the old primary.
    children = [each.pid for each in worker.children()]
    ports = [each.laddr.port for each in psutil.net_connections("tcp") if each.pid in children]
    assert ports
    pair.promote()
    # The supervisor loses its connections, and finds that the old primary takes no new ones.
    pair.primary.configure("default_transaction_read_only", "on")
    others = "backend_type = 'client backend' AND pid != pg_backend_pid() AND client_port != ALL (%s)"
    pair.primary.sql(f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE {others}", ports)
    with closing(App(pair.standby.url, namespace=place.namespace)) as app:
        assert app.ref("tasks.pay").enqueue().result(PATIENCE) == 1


def test_workers_and_producers_ride_out_a_failover_and_no_job_runs_twice(pair, project, place, open_at):
    project.write("tasks.py", TASKS)
    late = Worker(store := open_at(pair.url), tasks=("other",))
    kept = late.start(task="other")
    env = {"TREADLE_URL": pair.url, "TREADLE_POLL_INTERVAL": "600"}
    worker = project.worker("tasks:app", "--processes", "1", env=env)
    with closing(App(pair.url, namespace=place.namespace)) as app:
        held = app.ref("tasks.held")
        jobs = [held.enqueue(number=number) for number in range(3)]
        until(lambda: all(job.info().state == "running" for job in jobs), "the jobs to start")
        store.heartbeat(late.profile, HOUR)

        pair.primary.kill()
        with pytest.raises(StoreUnavailable):
            held.enqueue(number=-1)
        project.write("go", "")  # The outcomes now wait in the worker for a primary.
        pair.promote()

        jobs.append(held.enqueue(number=3))
        assert [job.result(PATIENCE) for job in jobs] == [0, 1, 2, 3]
        assert sorted((project.folder / "starts").read_text().split()) == ["0", "1", "2", "3"]
        store.sign_off(late.id)
        # A worker that is slow to find the new primary keeps its job until the grace has passed.
        beats = set()
        until(lambda: beats.update(each.seen_at for each in store.workers()) or len(beats) > 3, "some heartbeats")
        assert [claim.id for claim in store.claims(late.id)] == [kept]
        store.advance_clock(40)
        worker.wait_for(f"Worker {late.id} stopped renewing its lease")
