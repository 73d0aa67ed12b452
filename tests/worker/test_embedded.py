"""`app.worker()`, where nothing can be killed."""

import asyncio
import signal
import sys
import threading

import pytest

from tests.support.waiting import PATIENCE, until
from tests.worker.rig import ended, outcomes
from treadle import WorkerError, current_job

pytestmark = pytest.mark.stores("sqlite")


@pytest.fixture
def release():
    event = threading.Event()
    yield event
    event.set()


def test_a_thread_that_times_out_gives_up_its_slot_and_its_late_result(app, release):
    late = threading.Event()

    @app.task(timeout=0.05, retries=0)
    def hang():
        release.wait()
        late.set()
        return "late"

    with app.worker(concurrency=1):
        jobs = [hang.enqueue(), hang.enqueue()]
        until(lambda: all(outcomes(job) == ["timed_out"] for job in jobs))
        release.set()
        assert late.wait(PATIENCE)
    assert [(job.info().state, job.info().result) for job in jobs] == [("dead", None)] * 2


@pytest.mark.slow
def test_a_thread_that_ignores_its_cancellation_is_still_held_to_its_timeout(app, release):
    @app.task(timeout=0.5)
    def hang():
        until(lambda: app.job(current_job().id).info().state == "running")
        app.job(current_job().id).cancel()
        release.wait()

    with app.worker(concurrency=1, grace=0):
        assert ended(hang.enqueue()).state == "cancelled"


def test_leaving_hands_back_what_outlasts_the_grace_and_ends_every_thread(app, release):
    before = set(threading.enumerate())
    hang = app.task(lambda: release.wait(), name="hang")
    with app.worker(grace=0):
        job = hang.enqueue()
        until(lambda: job.info().state == "running")
    assert job.info().state == "pending"

    release.set()
    until(lambda: set(threading.enumerate()) <= before, "the worker's threads to end")


def test_a_worker_stops_by_itself_if_the_wait_for_its_start_is_cancelled(app, release):
    shut_down = threading.Event()
    app.on_startup(lambda: release.wait())
    app.on_shutdown(lambda: shut_down.set())

    async def enter():
        async with asyncio.timeout(0.01), app.worker():
            pass

    with pytest.raises(TimeoutError):
        asyncio.run(enter())
    release.set()
    assert shut_down.wait(PATIENCE)
    until(lambda: not app.admin.workers())


def test_entering_raises_what_a_startup_hook_raised(app):
    app.on_startup(lambda: 1 / 0)
    with pytest.raises(WorkerError, match="ZeroDivisionError"), app.worker():
        pass
    assert app.admin.workers() == []


@pytest.mark.slow
def test_ctrl_c_in_a_script_says_what_it_waits_for_and_a_second_hands_the_job_back(project, app):
    script = """
        import threading

        from treadle import App

        app = App()

        @app.task
        def hang():
            print("hanging", flush=True)
            threading.Event().wait()

        with app.worker(grace=600):
            hang.enqueue().result()
    """
    process = project.start(sys.executable, str(project.write("script.py", script)))
    process.wait_for("hanging")

    process.signal(signal.SIGINT)
    process.wait_for("Running jobs have 600 s to finish")
    process.signal(signal.SIGINT)

    assert process.wait() != 0
    [info] = app.admin.jobs()
    assert (info.state, info.failures) == ("pending", 0)
