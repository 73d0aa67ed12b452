"""No job is lost, and none runs again without a failure or an interruption."""

import signal

import pytest

from tests.support.waiting import PATIENCE, until
from tests.worker.rig import KINDS, LEASE, around_exchange, ended, outcomes

pytestmark = pytest.mark.slow

RESCUE_DELAY = 2.5  # By then a worker has been in touch for long enough to rescue, and has looked.


def test_the_jobs_of_a_killed_worker_run_again_and_show_the_interruption(rig):
    first = rig.worker(lease=LEASE)
    jobs = [rig.run(kind, kind, "go", retries=0) for kind in (*KINDS, "report")]
    until(lambda: jobs[-1].info().attempts[0].log)
    first.signal(signal.SIGKILL)
    second = rig.worker(lease=LEASE)
    rig.seen("start", times=2 * len(jobs))
    rig.open("go")

    for job in jobs:
        assert job.result(PATIENCE) == second.pid
        assert outcomes(job) == ["interrupted", "completed"]
        assert f"-{first.pid}-" in job.info().attempts[0].error
    assert "at report" in jobs[-1].info().attempts[0].log
    assert "Jobs rescued: 4" in second.output


def test_rescue_survives_a_killed_rescuer_and_needs_no_free_slot(rig):
    dies_in_rescue = around_exchange("""
        def around(call, exchange):
            if exchange.settlements:
                os.kill(os.getpid(), 9)
            return call()
    """)
    victim = rig.worker("--concurrency", 1, lease=LEASE)
    job = rig.run("thread", "orphan", "go")
    victim.signal(signal.SIGKILL)
    assert rig.launch(code=dies_in_rescue, lease=LEASE).wait() == -signal.SIGKILL
    assert job.info().state == "running"

    rig.enqueue("thread", "long", "go", priority="high")
    rig.worker("--concurrency", 1, lease=LEASE)
    until(lambda: job.info().state == "pending")
    assert rig.labels("start") in (["orphan"], ["orphan", "long"])
    rig.open("go")
    job.result(PATIENCE)
    assert outcomes(job) == ["interrupted", "completed"]


@pytest.mark.stores("sqlite")
def test_a_task_that_always_crashes_goes_dead_and_its_neighbours_spend_nothing(rig):
    worker = rig.worker("--processes", 1)
    neighbours = [rig.run(kind, kind, "go", retries=0) for kind in ("thread", "coroutine")]
    poison = rig.enqueue("crash", "poison", signal.SIGKILL)

    info = ended(poison)
    assert (info.state, info.failures, info.error) == ("dead", 0, "its process was killed by SIGKILL")
    assert rig.seen("alert").label == poison.id
    rig.open("go")
    for job in neighbours:
        assert job.result(PATIENCE) == worker.pid
        assert job.info().failures == 0
        assert len(outcomes(job)) <= 3
    assert rig.labels("alert") == [poison.id]


def test_a_job_of_an_unknown_task_waits_visibly_for_a_newer_worker(rig):
    rig.worker("--concurrency", 1)
    new = rig.enqueue("novelty", priority="high")
    rig.enqueue("thread", "behind it").result(PATIENCE)
    info = new.info()
    assert (info.state, info.attempts) == ("pending", ())
    assert "knows task 'novelty'" in info.wait_reason

    rig.worker(code="app.task(lambda: 42, name='novelty')")
    assert new.result(PATIENCE) == 42
    assert outcomes(new) == ["completed"]


@pytest.mark.stores("sqlite")
def test_jobs_that_wait_or_last_for_many_leases_run_once(rig):
    rig.worker("--processes", 1, lease=LEASE)
    delayed = rig.enqueue("thread", "delayed", delay=60 * LEASE)
    jobs = [rig.run("solo", "long", "go"), rig.run("block_loop", "blocker", "go")]
    with rig.gil_held() as hog:
        rig.worker(lease=LEASE)
        rig.outlast(5 * LEASE)
    rig.open("go")
    rig.completed(3)
    assert delayed.info().state == "scheduled"
    rig.store.advance_clock(60 * LEASE)

    rig.completed(4)
    assert sorted(rig.labels("start")) == ["blocker", "delayed", "gil", "long"]
    assert all(outcomes(job) == ["completed"] for job in (*jobs, hog, delayed))


def test_a_worker_that_was_paused_past_its_lease_has_its_outcome_refused(rig):
    paused = rig.worker(lease=LEASE)
    finishing, lasting = rig.run("thread", "finishing", "go"), rig.run("coroutine", "lasting", "later")
    rig.suspend(paused)
    rig.open("go")
    other = rig.worker(lease=LEASE)
    assert finishing.result(PATIENCE) == other.pid
    rig.seen("start", "lasting", times=2)
    rig.resume(paused)

    assert rig.seen("unwound", "lasting").worker_pid == paused.pid
    rig.seen("end", "finishing", times=2)
    paused.wait_for(f"{lasting.id} was deleted or given to another worker")
    paused.signal(signal.SIGTERM)
    assert paused.wait() == 0
    rig.open("later")
    for job in (finishing, lasting):
        assert job.result(PATIENCE) == other.pid
        assert outcomes(job) == ["interrupted", "completed"]


def test_clocks_that_are_minutes_apart_change_nothing(rig):
    rig.store.advance_clock(300)
    skewed = "real_time = time.time; time.time = lambda: real_time() + {}"
    began = rig.store.now()
    rig.worker(code=skewed.format(-300), lease=LEASE)
    long = rig.run("thread", "long", "go", expires=60)
    rig.worker(code=skewed.format(600), lease=LEASE)
    soon, later = rig.enqueue("thread", "soon", delay=0.2), rig.enqueue("thread", "later", delay=200)
    rig.outlast(RESCUE_DELAY)
    rig.open("go")

    for job in (long, soon):
        [attempt] = ended(job).attempts
        assert attempt.outcome == "completed"
        assert began - 5 < attempt.started_at.timestamp() <= attempt.finished_at.timestamp() < rig.store.now() + 5
    assert later.info().state == "scheduled"
    assert sorted(rig.labels("start")) == ["long", "soon"]


def test_lost_replies_neither_strand_a_job_nor_double_it(rig):
    loses_replies = around_exchange("""
        from treadle import StoreUnavailable

        lost = set()

        def around(call, exchange):
            answer = call()
            carried = {"claim": answer.jobs, "release": exchange.releases, "settlement": exchange.settlements}
            if kinds := {what for what, items in carried.items() if items} - lost:
                lost.update(kinds)
                for what in kinds:
                    record("lost", what)
                raise StoreUnavailable("The reply was lost.")
            return answer
    """)
    jobs = rig.enqueue_many("thread", [[f"job {n}"] for n in range(5)])
    doomed = rig.enqueue("fail", "doomed", retries=0, priority="high")
    worker = rig.burst(code=loses_replies)

    assert sorted(rig.labels("lost")) == ["claim", "release", "settlement"]
    assert sorted(rig.labels("start")) == ["doomed", *(f"job {n}" for n in range(5))]
    assert all(outcomes(job) == ["completed"] for job in jobs)
    assert rig.labels("alert") == [doomed.id]
    assert "is back after" in worker.output


@pytest.mark.stores("sqlite")
def test_a_claim_whose_reply_comes_after_the_lease_is_not_started(rig):
    delays_the_claim = around_exchange("""
        def around(call, exchange):
            if (answer := call()).jobs:
                pass_through("reply", "reply")
            return answer
    """)
    job = rig.enqueue("thread", "job")
    slow = rig.worker(code=delays_the_claim, lease=LEASE)
    rig.seen("start", "reply")
    other = rig.worker(lease=LEASE)
    assert job.result(PATIENCE) == other.pid
    other.signal(signal.SIGTERM)
    assert other.wait() == 0

    rig.open("reply")
    assert rig.enqueue("thread", "next").result(PATIENCE) == slow.pid
    assert len(rig.events("start", "job")) == 1


def test_a_sleep_of_every_process_causes_no_second_run(rig):
    busy = rig.worker(lease=LEASE)
    jobs = [rig.run(kind, kind, "go") for kind in KINDS]
    idle = rig.worker(lease=LEASE)
    rig.outlast(RESCUE_DELAY)
    for worker in (busy, idle):
        rig.suspend(worker)
    rig.store.advance_clock(10 * LEASE)
    for worker in (idle, busy):  # The one that could rescue wakes first.
        rig.resume(worker)
        rig.outlast(0)
    rig.outlast(RESCUE_DELAY)
    rig.open("go")

    assert [job.result(PATIENCE) for job in jobs] == [busy.pid] * len(jobs)
    assert sorted(rig.labels("start")) == sorted(KINDS)
    rig.enqueue("thread", "afterwards").result(PATIENCE)
