import asyncio
import sqlite3
import threading
from contextlib import closing

import pytest

from tests.support.waiting import PATIENCE, until
from treadle import App, InvalidJob, JobCancelled, JobFailed, StoreError, StoreUnavailable
from treadle._client.connection import connect


@pytest.fixture
def file(app, tmp_path):
    """Another program's connection to the store's file."""
    app.admin.stats()
    with closing(sqlite3.connect(tmp_path / "jobs.db", isolation_level=None)) as connection:
        yield connection


def test_many_coroutines_enqueue_and_await_each_its_own_result(app, add):
    async def one(n):
        return await (await add.aenqueue(n, 1)).aresult(PATIENCE)

    async def main():
        async with app.worker():
            return await asyncio.gather(*map(one, range(200)))

    assert asyncio.run(main()) == list(range(1, 201))


@pytest.mark.stores("sqlite")
def test_what_gathers_during_a_commit_shares_the_next(add, file):
    async def main():
        file.execute("BEGIN IMMEDIATE")
        waiting = asyncio.gather(*(add.aenqueue(n, 0) for n in range(50)))
        await asyncio.sleep(0)
        file.execute("COMMIT")
        return await waiting

    assert len({job.info().created_at for job in asyncio.run(main())}) <= 2


@pytest.mark.stores("sqlite")
def test_one_bad_job_fails_alone(app, add, file):
    file.execute(
        "CREATE TRIGGER veto BEFORE INSERT ON treadle_jobs WHEN new.queue = 'bad' BEGIN SELECT raise(ABORT, 'no'); END"
    )

    async def main():
        file.execute("BEGIN IMMEDIATE")
        calls = [add.aenqueue(1, 0), add.aenqueue(2, 0), add.using(queue="bad").aenqueue(3, 0), add.aenqueue("4", 0)]
        waiting = asyncio.gather(*calls, add.aenqueue(5, 0), return_exceptions=True)
        await asyncio.sleep(0)
        file.execute("COMMIT")
        return await waiting

    first, second, vetoed, unfit, last = asyncio.run(main())
    assert (type(vetoed), type(unfit)) == (StoreError, InvalidJob)
    assert [job.info().args["a"] for job in (first, second, last)] == [1, 2, 5]
    assert app.admin.stats().total == 3


@pytest.mark.stores("sqlite")
def test_every_coroutine_hears_of_an_outage_and_enqueueing_resumes_after_it(place, file):
    app = App(f"{place.url}?timeout=0.05")

    async def main():
        file.execute("BEGIN IMMEDIATE")
        errors = await asyncio.gather(*(app.ref("a").aenqueue() for _ in range(1_100)), return_exceptions=True)
        file.execute("COMMIT")
        await app.ref("a").aenqueue()
        return errors

    with closing(app):
        assert set(map(type, asyncio.run(main()))) == {StoreUnavailable}
        assert app.admin.stats().total == 1


@pytest.mark.stores("sqlite")
def test_a_cancelled_enqueue_does_not_disturb_the_others(add, file):
    async def main():
        file.execute("BEGIN IMMEDIATE")
        calls = [asyncio.create_task(add.aenqueue(n, 0)) for n in range(10)]
        await asyncio.sleep(0)
        for call in calls[::2]:
            call.cancel()
        await asyncio.wait(calls[::2])
        file.execute("COMMIT")
        return await asyncio.gather(*calls[1::2])

    assert [job.info().args["a"] for job in asyncio.run(main())] == [1, 3, 5, 7, 9]


@pytest.mark.stores("sqlite")
def test_waiters_hold_no_thread_and_one_that_leaves_changes_nothing(app, add):
    job = add.enqueue(1, 2)
    watcher = connect(app._client).watcher

    async def main():
        threads = threading.active_count()
        leaving, *staying = [asyncio.create_task(job.aresult(PATIENCE)) for _ in range(100)]
        await asyncio.to_thread(until, lambda: len(watcher._waiting) == 100)
        assert threading.active_count() - threads < 50
        leaving.cancel()
        with pytest.raises(TimeoutError, match="still pending"):
            await job.aresult(0.01)
        async with app.worker():
            return await asyncio.gather(*staying)

    assert asyncio.run(main()) == [3] * 99
    assert not watcher._waiting


@pytest.mark.stores("sqlite")
def test_aenqueue_many_reads_its_jobs_on_the_callers_thread(app, add, file):
    rows = file.execute("VALUES (1), (2), (3)")
    jobs = asyncio.run(app.aenqueue_many(add.prepare(n, 0) for (n,) in rows))
    assert [job.info().args["a"] for job in jobs] == [1, 2, 3]


@pytest.mark.stores("sqlite")
def test_the_other_async_variants_do_as_their_blocking_ones(app):
    admin, failing = app.admin, app.task(lambda: 1 / 0, name="failing", retries=0)

    async def main():
        await admin.apause("default")
        job = await app.ajob((await failing.aenqueue()).id)
        assert await job.acancel()
        with pytest.raises(JobCancelled):
            await job.aresult()
        assert await job.aretry()
        await admin.aresume("default")
        async with app.worker():
            assert len(await admin.aworkers()) == 1
            with pytest.raises(JobFailed, match="ZeroDivisionError"):
                await job.aresult(PATIENCE)
        assert await admin.ajobs() == [await job.ainfo()]
        assert [await admin.aretry(), await admin.acancel(task=failing), await admin.adelete(task=failing)] == [1] * 3
        assert (await admin.astats()).total == 0

    asyncio.run(main())
