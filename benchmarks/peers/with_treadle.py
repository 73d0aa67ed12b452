"""Treadle with its default settings, and a `def` task."""

from benchmarks.peers.stopwatch import URL, started
from treadle import App

WORKERS = [f"treadle worker {__name__} --log-level warning"]
BACKLOG = 100_000

app = App(URL)
task = app.task(started)


def connect():
    return task.enqueue, lambda numbers: app.enqueue_many(task.prepare(n) for n in numbers)
