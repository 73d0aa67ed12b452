"""How attempts end, and what is kept of them."""

import asyncio
import logging
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.waiting import PATIENCE, until
from treadle import Backoff, GiveUp, JobCancelled, JobFailed, JobNotFound, Progress, RetryLater, current_job
from treadle._client.connection import connect, store_of


def outcomes(job):
    return [attempt.outcome for attempt in job.info().attempts]


def info_after(job, attempts):
    def ended():
        info = job.info()
        return len(info.attempts) == attempts and info.attempts[-1].finished_at and info

    return until(ended)


def raising(app, error, **options):
    @app.task(**{"backoff": 0} | options)
    def fail():
        raise error

    return fail


def test_a_job_has_four_attempts_and_is_then_dead_until_it_is_retried(app):
    @app.task(backoff=0)
    def flaky():
        if (attempt := current_job().attempt) < 7:
            raise OSError(f"down {attempt}")
        return attempt

    job = flaky.enqueue()
    with app.worker():
        with pytest.raises(JobFailed, match=r"(?s)is dead: OSError: down 4.*in flaky"):
            job.result(PATIENCE)
        info = job.info()
        assert [(each.number, each.error) for each in info.attempts] == [(n, f"OSError: down {n}") for n in range(1, 5)]
        assert app.admin.jobs(state="dead") == [info]
        assert not job.cancel()

        assert job.retry()
        assert job.result(PATIENCE) == 7
    assert outcomes(job) == ["failed"] * 6 + ["completed"]
    assert job.info().error is None
    assert not job.retry()


@pytest.mark.stores("sqlite")
@pytest.mark.slow
def test_the_wait_between_attempts_grows(app, store):
    job = raising(app, OSError(), backoff=Backoff(initial=100, factor=3, maximum=500, jitter=0)).enqueue()
    with app.worker():
        for attempts, wait in enumerate([100, 300, 500], start=1):
            info = info_after(job, attempts)
            assert (info.state, info.failures) == ("retry", attempts)
            assert info.wait_reason.startswith("will retry at")
            assert info.run_at.timestamp() - store.now() == pytest.approx(wait, abs=PATIENCE)
            store.advance_clock(wait)
        assert info_after(job, 4).state == "dead"


@pytest.mark.stores("sqlite")
@pytest.mark.parametrize(
    ("error", "options", "attempts"),
    [
        (TimeoutError(), {"retry_on": OSError}, 2),
        (KeyError(), {"retry_on": (OSError, ValueError)}, 1),
        (GiveUp("no such account"), {}, 1),
        (SystemExit(3), {}, 2),
    ],
)
def test_only_some_errors_are_retried(app, error, options, attempts):
    job = raising(app, error, retries=9, **options).using(retries=1).enqueue()
    with app.worker(), pytest.raises(JobFailed, match=f"{type(error).__name__}.*{error}"):
        job.result(PATIENCE)
    assert outcomes(job) == ["failed"] * attempts


@pytest.mark.slow
def test_retry_later_spends_no_retry(app, store):
    job = raising(app, RetryLater(600), retries=0).enqueue()
    with app.worker():
        for attempts in 1, 2:
            store.advance_clock(600)
            info = info_after(job, attempts)
            assert (info.state, info.failures, info.error) == ("scheduled", 0, None)
    assert outcomes(job) == ["postponed"] * 2


@pytest.mark.stores("sqlite")
def test_the_first_and_the_latest_attempts_are_kept(app):
    job = raising(app, OSError(), retries=24).enqueue()
    with app.worker(), pytest.raises(JobFailed):
        job.result(PATIENCE)
    assert [attempt.number for attempt in job.info().attempts] == [1, *range(7, 26)]


def test_any_error_is_kept_as_text(app):
    class Mute(Exception):
        def __str__(self):
            raise RuntimeError

    errors = [Mute(), ValueError("a\0b\ud800"), ValueError("x" * 10**6)]
    jobs = [raising(app, error, name=f"fail{n}", retries=0).enqueue() for n, error in enumerate(errors)]
    with app.worker():
        mute, odd, long = [info_after(job, 1).error for job in jobs]
    assert mute.startswith("Mute")
    assert odd == r"ValueError: a\x00b\ud800"
    assert len(long) < 3_000


def test_on_dead_enqueues_its_task_once_with_the_jobs_id(app):
    @app.task(queue="alerts")
    def alert(job_id: str):
        return app.job(job_id).info().state

    job = raising(app, OSError(), on_dead=alert.using(priority="high")).using(tenant="acme").enqueue()
    with app.worker():
        with pytest.raises(JobFailed):
            job.result(PATIENCE)
        [info] = app.admin.jobs(task=alert)
        assert app.job(info.id).result(PATIENCE) == "dead"
    assert (info.args, info.parent_id) == ({"job_id": job.id}, job.id)
    assert (info.tenant, info.queue, info.priority) == ("acme", "alerts", 50)


def test_a_waiting_job_can_be_cancelled_and_brought_back(app, add):
    job = add.enqueue(1, 2)
    assert [job.cancel(), job.cancel()] == [True, False]
    with app.worker():
        add.enqueue(0, 0).result(PATIENCE)
        with pytest.raises(JobCancelled):
            job.result()
        assert outcomes(job) == []
        assert job.retry()
        assert job.result(PATIENCE) == 3


@pytest.fixture(params=["def", "async def"])
def stuck(app, request):
    """A task that runs until it is stopped, with an event for each of the two."""
    started, stopped = threading.Event(), threading.Event()

    def blocking():
        started.set()
        until(lambda: current_job().cancelled)
        stopped.set()
        return "late"

    async def awaiting():
        try:
            started.set()
            await asyncio.Event().wait()
        finally:
            stopped.set()

    return app.task(blocking if request.param == "def" else awaiting, backoff=0), started, stopped


def test_cancelling_stops_a_running_job_and_drops_its_late_result(app, stuck):
    task, started, stopped = stuck
    job = task.enqueue()
    with app.worker():
        assert started.wait(PATIENCE)
        assert job.cancel()
        assert stopped.wait(PATIENCE)
        info = info_after(job, 1)
    assert (info.state, info.result, outcomes(job)) == ("cancelled", None, ["cancelled"])


@pytest.mark.stores("sqlite")
@pytest.mark.slow
def test_a_timeout_stops_an_attempt_and_spends_a_retry(app, stuck):
    task, _, stopped = stuck
    job = task.using(timeout=0.2, retries=1).enqueue()
    with app.worker():
        with pytest.raises(JobFailed, match=r"0\.2 s"):
            job.result(PATIENCE)
        assert stopped.wait(PATIENCE)
    assert (job.info().result, outcomes(job)) == (None, ["timed_out"] * 2)


def test_deleting_a_job_releases_those_who_wait_for_it(app, add):
    job = add.enqueue(1, 2)
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(job.result, PATIENCE)
        until(lambda: connect(app._client).watcher._waiting)
        app.admin.delete(task=add)
        assert isinstance(waiting.exception(), JobNotFound)


def test_progress_and_log_show_while_a_job_runs_and_stay_afterwards(app):
    seen = threading.Event()

    @app.task
    def copy():
        logging.getLogger("shop").warning("copying %s", "a\0b")
        for done in range(1, 1_001):
            current_job().progress(done, 2_000, "halfway")
        seen.wait(PATIENCE)
        current_job().progress(0.5)

    job = copy.enqueue()
    with app.worker():
        until(lambda: job.info().progress == Progress(1_000, 2_000, "halfway"))
        info = job.info()
        seen.set()
        job.result(PATIENCE)
        [worker] = app.admin.workers()
    assert (info.state, info.attempts[0].outcome, info.attempts[0].finished_at) == ("running", None, None)
    [attempt] = job.info().attempts
    assert attempt.log == info.attempts[0].log == "WARNING shop: copying a\\x00b\n"
    assert attempt.worker == worker.id
    assert attempt.started_at <= attempt.finished_at
    assert job.info().progress == Progress(0.5, None, "")


@pytest.mark.stores("sqlite")
@pytest.mark.parametrize("done", ["half", float("nan"), 10**400], ids=["text", "nan", "huge"])
def test_progress_must_be_a_number(app, done):
    job = app.task(lambda: current_job().progress(done), name="copy", retries=0).enqueue()
    with app.worker(), pytest.raises(JobFailed, match="progress's done must be a finite number"):
        job.result(PATIENCE)


@pytest.mark.parametrize(
    ("errors", "attempts", "named"),
    [
        ([ConnectionError("reset")], ["failed"] * 2, "ConnectionError: reset"),
        ([ExceptionGroup("inner", [ConnectionError("a"), ConnectionError("b")])], ["failed"] * 2, "ConnectionError: a"),
        ([ConnectionError("reset"), KeyError("id")], ["failed"], "KeyError: 'id'"),
        ([ConnectionError("reset"), GiveUp("why")], ["failed"], "GiveUp: why"),
        ([RetryLater(0), ConnectionError("reset")], ["failed"] * 2, "ConnectionError: reset"),
    ],
)
def test_the_errors_inside_a_task_group_decide_and_are_named(app, errors, attempts, named):
    async def fail(error):
        raise error

    @app.task(retry_on=ConnectionError, retries=1, backoff=0)
    async def fan_out():
        async with asyncio.TaskGroup() as group:
            for error in errors:
                group.create_task(fail(error))

    with app.worker(), pytest.raises(JobFailed):
        (job := fan_out.enqueue()).result(PATIENCE)
    assert outcomes(job) == attempts
    assert job.info().error.startswith(named)
    assert [cause.cause.split()[0] for cause in store_of(app._client).causes()] == [named.split(":")[0]]


@pytest.mark.stores("sqlite")
def test_retry_later_and_give_up_work_inside_a_group(app):
    postponed = raising(app, ExceptionGroup("both", [RetryLater(60), RetryLater(3_600)]), name="postponed").enqueue()
    given_up = raising(app, ExceptionGroup("one", [GiveUp("why")]), name="given up").enqueue()
    with app.worker():
        info = info_after(postponed, 1)
        assert (info.state, info.failures) == ("scheduled", 0)
        assert (info.run_at - info.created_at).total_seconds() > 3_000
        assert info_after(given_up, 1).state == "dead"
