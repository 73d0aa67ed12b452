"""PgQueuer: logged tables, and two workers on asyncpg and uvloop that take batches of 2,000."""

import asyncpg
import uvloop
from pgqueuer import PgQueuer, Queries

from benchmarks.peers.stopwatch import URL, started

WORKERS = 2 * [f"python -m {__name__}"]
BACKLOG = 50_000


async def connect():
    queries = Queries.from_asyncpg_connection(await asyncpg.connect(URL))
    if not await queries.schema_is_installed():
        await queries.install()

    async def enqueue(n):
        await queries.enqueue("task", b"%d" % n)

    async def enqueue_many(numbers):
        await queries.enqueue(["task"] * len(numbers), [b"%d" % n for n in numbers], [0] * len(numbers))

    return enqueue, enqueue_many


async def work():
    queuer = PgQueuer.from_asyncpg_connection(await asyncpg.connect(URL))

    @queuer.entrypoint("task")
    async def task(job):
        started(int(job.payload))

    await queuer.run(batch_size=2_000)


if __name__ == "__main__":
    uvloop.run(work())
