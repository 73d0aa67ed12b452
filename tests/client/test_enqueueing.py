from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal
from uuid import UUID, uuid4

import pytest

from tests.support.waiting import PATIENCE
from treadle import InvalidJob, JobFailed, JobNotFound, State, current_job


def test_a_new_job_shows_its_defaults(add):
    job = add.enqueue(2, b=3)
    info = job.info()
    assert UUID(job.id).version == 7
    assert (info.id, info.task, info.args, info.state) == (job.id, "add", {"a": 2, "b": 3}, State.PENDING)
    assert (info.queue, info.tenant, info.priority, info.retries) == ("default", "default", 0, 3)
    assert (info.meta, info.parent_id, info.result, info.attempts) == ({}, None, None, ())
    assert info.created_at == info.run_at
    assert info.created_at.tzinfo is UTC


def test_using_overrides_the_task_and_leaves_it_as_it_was(app):
    task = app.task(lambda: 1, name="one", queue="slow", priority="low", retries=9)
    first = task.using(queue=" mail ", priority=" HIGH ", tenant="acme", at=datetime(2100, 1, 1, tzinfo=UTC))
    info = first.using(delay=timedelta(minutes=1), queue=None, retries=0, group="g", expires=90).enqueue().info()
    assert (info.queue, info.priority, info.tenant, info.retries, info.group) == ("mail", 50, "acme", 0, "g")
    assert (info.run_at - info.created_at).total_seconds() == pytest.approx(60, abs=0.001)
    assert (info.expires_at - info.created_at).total_seconds() == pytest.approx(90, abs=0.001)

    info = task.enqueue().info()
    assert (info.queue, info.priority, info.tenant, info.retries) == ("slow", -50, "default", 9)


def test_a_job_is_found_by_its_id_however_it_is_written(app, add):
    job = add.enqueue(1, 2)
    assert {app.job(job.id), app.job(f" {job.id.upper()}\n"), app.job(UUID(job.id))} == {job}
    for unknown in (uuid4(), "42", None, "'; --"):
        with pytest.raises(JobNotFound):
            app.job(unknown)


def test_enqueue_many_keeps_order_across_chunks(app, add):
    jobs = app.enqueue_many(add.prepare(n, 0) for n in range(1_050))
    stored = app.admin.jobs(limit=2_000)[::-1]
    assert [(info.id, info.args["a"]) for info in stored] == [(job.id, n) for n, job in enumerate(jobs)]
    assert len(jobs) == 1_050
    assert app.enqueue_many([]) == []


@pytest.mark.stores("sqlite")
def test_enqueue_many_says_how_far_it_came(app, add):
    with pytest.raises(InvalidJob, match="stored the first 1,000 jobs"):
        app.enqueue_many(add.prepare(n, 0) for n in [*range(1_001), "x"])
    assert app.admin.stats().total == 1_000


@pytest.mark.stores("sqlite")
def test_enqueue_many_takes_only_prepared_jobs_and_each_as_often_as_it_is_given(app, add):
    assert len(set(app.enqueue_many([add.prepare(1, 2)] * 3))) == 3
    with pytest.raises(InvalidJob, match=r"prepare\(...\) returns, not tuple"):
        app.enqueue_many([(1, 2)])
    with pytest.raises(InvalidJob, match="takes a list"):
        app.enqueue_many(add.prepare(1, 2))


@pytest.mark.stores("sqlite")
def test_by_name_the_worker_checks_the_arguments_and_applies_the_retries(app, other_app):
    @app.task(name="bill", retries=1, backoff=0)
    def charge(amount: Decimal, day: datetime) -> str:
        return f"{amount / amount} {day:%Y}"

    bill, day = other_app.ref("bill"), datetime(2030, 1, 1, tzinfo=UTC)
    good, unfit, failing = bill.enqueue(Decimal(2), day=day), bill.enqueue(1, "never"), bill.enqueue(0, day)
    with app.worker():
        assert good.result(PATIENCE) == "1 2030"
        with pytest.raises(JobFailed, match="argument 'day' does not fit datetime"):
            unfit.result(PATIENCE)
        with pytest.raises(JobFailed, match="InvalidOperation"):
            failing.result(PATIENCE)
    assert [len(job.info().attempts) for job in (unfit, failing)] == [1, 2]


def test_an_idempotency_key_returns_its_job_while_that_is_kept(app, add):
    keyed = add.using(idempotency_key="order 7")
    job = keyed.enqueue(1, 2)
    with app.worker():
        job.result(PATIENCE)
    assert keyed.enqueue(3, 4) == job
    assert keyed.using(tenant="acme").enqueue(1, 2) != job
    assert app.ref("other").using(idempotency_key="order 7").enqueue() != job

    app.admin.delete(state="completed")
    first, second = app.enqueue_many([keyed.prepare(5, 6), keyed.prepare(7, 8)])
    assert first == second != job
    assert first.info().args == {"a": 5, "b": 6}


def test_twenty_callers_that_race_for_a_key_get_one_job(app, add):
    with ThreadPoolExecutor(20) as pool:
        jobs = set(pool.map(lambda n: add.using(idempotency_key="once").enqueue(n, 0), range(20)))
    assert len(jobs) == app.admin.stats().total == 1


def test_unique_returns_the_equal_job_until_it_starts(app):
    @app.task(unique=True)
    def refresh(page: int, again: bool = False):
        return refresh.using(delay=60).enqueue(page).id

    job = refresh.enqueue(1)
    assert refresh.enqueue(page=1, again=False) == job
    assert len({job, refresh.enqueue(2), refresh.using(tenant="acme").enqueue(1)}) == 3
    with app.worker():
        follower = app.job(job.result(PATIENCE))
    assert refresh.enqueue(1) == follower != job
    follower.cancel()
    assert refresh.enqueue(1) != follower


@dataclass
class Tags:
    names: set[int]


NOON = datetime(2030, 1, 1, 12, tzinfo=UTC)


@pytest.mark.stores("sqlite")
@pytest.mark.parametrize(
    ("annotation", "one", "equal", "other"),
    [
        (dict, {"a": 1, "b": 2}, {"b": 2, "a": 1}, {"a": 2, "b": 1}),
        (float, 1, 1.0, 1.5),
        (Tags, Tags({0, 8}), Tags({8, 0}), Tags({8})),
        (Decimal, Decimal("1.50"), Decimal("1.5"), Decimal("1.5" + "0" * 40 + "1")),
        (datetime, NOON, NOON.astimezone(timezone(timedelta(hours=2))), NOON.replace(tzinfo=None)),
        (list[str], ["a", "b"], ["a", "b"], ['a","b']),
    ],
)
def test_unique_goes_by_equality_and_not_by_spelling(app, annotation, one, equal, other):
    @app.task(unique=True)
    def take(value: annotation): ...

    assert take.enqueue(one) == take.enqueue(equal) != take.enqueue(other)


def test_a_job_enqueued_inside_a_job_inherits_its_tenant_and_records_its_parent(app, add):
    @app.task
    def fan():
        jobs = [add.enqueue(1, 1), *app.enqueue_many([add.prepare(1, 1)]), add.using(tenant="zeta").enqueue(1, 1)]
        return [job.id for job in jobs]

    @app.task
    async def afan():
        return [job.id for job in [await add.aenqueue(1, 1), *await app.aenqueue_many([add.prepare(1, 1)])]]

    with app.worker():
        for task, tenants in (fan, ["acme", "acme", "zeta"]), (afan, ["acme", "acme"]):
            parent = task.using(tenant="acme", meta={"trace": 1}).enqueue()
            children = [app.job(child).info() for child in parent.result(PATIENCE)]
            assert [(c.tenant, c.parent_id, c.meta) for c in children] == [(t, parent.id, {}) for t in tenants]


def test_a_task_sees_its_job(app):
    @app.task
    def look() -> tuple[str, int, str, dict, datetime, bool]:
        job = current_job()
        return job.id, job.attempt, job.tenant, job.meta, job.scheduled_for, job.cancelled

    meta = {"trace": ["a\0b", 2**70, None]}
    job = look.using(tenant="acme", meta=meta).enqueue()
    with app.worker():
        assert job.result(PATIENCE) == (job.id, 1, "acme", meta, job.info().run_at, False)
    assert job.info().meta == meta
