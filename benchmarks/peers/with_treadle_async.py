"""Treadle with its default settings, an `async def` task, and `aenqueue`."""

from benchmarks.peers.stopwatch import URL, started
from treadle import App

WORKERS = [f"treadle worker {__name__} --log-level warning"]
BACKLOG = 100_000

app = App(URL)


@app.task
async def task(n: int) -> None:
    started(n)


def connect():
    return task.aenqueue, lambda numbers: app.enqueue_many(task.prepare(n) for n in numbers)
