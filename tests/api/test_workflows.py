"""Jobs that come after others, and groups."""

import asyncio
import itertools
import threading
from uuid import UUID, uuid4

import pytest

from tests.support.waiting import PATIENCE, until
from treadle import GiveUp, InvalidJob, InvalidOption, JobCancelled, current_job


@pytest.fixture
def gather(app):
    @app.task(name="gather")
    def gather() -> list[tuple[str, int | None]]:
        return [(str(part.state), part.result) for part in current_job().upstream]

    return gather


def test_a_job_sees_its_upstream_jobs_in_the_order_given(app, add, gather):
    one, two, three = (add.enqueue(n, 0) for n in (1, 2, 3))
    last = gather.using(after=iter([three, one.id.upper(), UUID(two.id), three])).enqueue()
    assert last.info().state == "blocked"
    assert "(pending) and 2 more, and no worker serves" in last.info().wait_reason
    with app.worker():
        assert last.result(PATIENCE) == [("completed", 3), ("completed", 1), ("completed", 2)]
        assert gather.using(after=one).enqueue().result(PATIENCE) == [("completed", 1)]
        assert gather.using(after=[]).enqueue().result(PATIENCE) == []


def test_a_dead_upstream_job_blocks_until_it_is_retried_unless_failure_is_allowed(app, gather):
    @app.task
    def flaky() -> int:
        if current_job().attempt == 1:
            raise GiveUp
        return 7

    part = flaky.enqueue()
    strict, lenient = (gather.using(after=part, allow_failed=allowed).enqueue() for allowed in (False, True))
    with app.worker():
        assert lenient.result(PATIENCE) == [("dead", None)]
        with pytest.raises(TimeoutError, match=rf"waiting for upstream job {part.id} \(dead until it is retried\)"):
            strict.result(0)
        part.retry()
        assert strict.result(PATIENCE) == [("completed", 7)]


def test_cancelling_a_job_cancels_the_chain_below_it_and_retrying_mends_it(app, add, gather):
    first = add.enqueue(1, 1)
    second = add.using(after=first).enqueue(2, 2)
    third = gather.using(after=second).enqueue()
    first.cancel()
    with app.worker():
        with pytest.raises(JobCancelled, match=f"upstream job {second.id} was cancelled"):
            third.result(PATIENCE)
        assert all(job.retry() for job in (first, second, third))
        assert third.result(PATIENCE) == [("completed", 4)]


def test_an_unknown_or_foreign_upstream_job_is_refused_and_nothing_is_stored(app, add):
    foreign = add.using(tenant="acme").enqueue(1, 1)
    for upstream in (foreign.id, str(uuid4())):
        with pytest.raises(InvalidJob, match=upstream):
            add.using(after=upstream).enqueue(2, 2)
        with pytest.raises(InvalidJob, match=upstream):
            asyncio.run(add.using(after=upstream).aenqueue(2, 2))
    assert app.admin.stats().total == 1


def test_after_takes_only_enqueued_jobs_and_not_too_many(unused):
    task = unused.ref("task")
    for wrong in (task.prepare(), task, "seven", [None]):
        with pytest.raises(InvalidOption, match="jobs that have been enqueued, or their ids"):
            task.using(after=wrong)
    with pytest.raises(InvalidOption, match="at most 100,000 jobs"):
        task.using(after=itertools.repeat(str(uuid4())))


def test_a_unique_job_stands_only_for_one_with_the_same_upstream_jobs(app, add):
    merge = app.task(lambda: None, name="merge", unique=True)
    one, two = add.enqueue(1, 1), add.enqueue(2, 2)
    assert len({merge.using(after=after).enqueue() for after in (one, one, two, None)}) == 3


def test_a_group_gives_its_jobs_as_they_end_with_those_that_join(app, other_app):
    gate = threading.Event()

    @app.task(name="crawl")
    def crawl(depth: int) -> int:
        if depth < 0:
            gate.wait()
        elif depth:
            crawl.using(group="site").enqueue(depth - 1)
        return depth

    for depth in (-1, 2):
        crawl.using(group="site").enqueue(depth)
    crawl.enqueue(0)
    with app.worker():
        jobs = other_app.group("site").as_completed(PATIENCE)
        try:
            assert sorted(next(jobs).result() for _ in range(3)) == [0, 1, 2]
        finally:
            gate.set()
        assert [job.result() for job in jobs] == [-1]
    assert {state: n for state, n in app.group("site").counts().items() if n} == {"completed": 4}


def test_a_large_group_can_be_followed_by_a_coroutine(app, add):
    jobs = app.enqueue_many(add.using(group="sums").prepare(n, 0) for n in range(1_100))

    async def follow():
        async with app.worker():
            return [job async for job in app.group("sums").as_completed(PATIENCE)]

    assert sorted(job.id for job in asyncio.run(follow())) == sorted(job.id for job in jobs)


def test_a_group_times_out_with_a_reason_and_is_cancelled_by_tenant(app, add):
    jobs = [add.using(group="sums", tenant=tenant).enqueue(1, 1) for tenant in ("acme", "globex")]
    with pytest.raises(TimeoutError, match=r"group 'sums' that are not final: 2. .* no worker serves"):
        next(app.group("sums").as_completed(0.01))
    assert app.group("sums", tenant="acme").cancel() == 1
    assert [job.info().state for job in jobs] == ["cancelled", "pending"]
    assert [*app.group("sums", tenant="acme").as_completed(0)] == jobs[:1]
    assert [*app.group("empty").as_completed()] == []


@pytest.mark.stores("sqlite")
def test_a_job_that_follows_its_own_group_does_not_wait_for_itself(app, add):
    @app.task(retries=0)
    def root() -> list[int]:
        add.using(group="sums").enqueue(1, 2)
        return [job.result() for job in app.group("sums").as_completed(PATIENCE)]

    with app.worker():
        assert root.using(group="sums").enqueue().result(PATIENCE) == [3]


def test_a_task_that_follows_a_group_lends_its_slot_and_its_tenants(app, add):
    @app.task
    def parent() -> int:
        for n in range(3):
            add.using(group="children").enqueue(n, 1)
        return sum(job.result() for job in app.group("children").as_completed())

    app.admin.set_tenant("acme", max_concurrent=1)
    with app.worker(concurrency=1):
        assert parent.using(tenant="acme").enqueue().result(PATIENCE) == 6
        until(lambda: app.admin.tenants()[0].running == 0)
