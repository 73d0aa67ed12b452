"""python -m benchmarks.sharing [sqlite] [postgres] [redis]"""

import time
from contextlib import contextmanager
from statistics import median

from benchmarks import flow
from benchmarks.harness import new_app, report
from benchmarks.sharing_tasks import RATE, declare

BACKLOG = 100_000
SAMPLES = 40
DRAINED = 30_000
TURNS = 3
TENANTS = 1_000
HELD = 1_000_000
KEYS = 10_000
WINDOWS = 5

TARGETS = {
    "newcomer behind 100,000 jobs of 20 ms, slowest (ms)": "under 100",
    "newcomer behind 100,000 instant jobs, slowest (ms)": "under 100",
    "drain, 1,000 tenants against one": "0.5 or more",
    "drain, a million held against none": "over 0.8",
    "window of a rate of 20/s, shortest (ms)": "900 or more",
    "window of a rate of 20/s, longest (ms)": "1,100 or less",
}


class Bench:
    """A store, and the tasks that its workers know."""

    def __init__(self, app):
        self.app, self.tasks = app, declare(app)

    def worker(self):
        return flow.worker(self.app, "benchmarks.sharing_tasks")

    def completed(self):
        return self.app.admin.stats().counts["completed"]

    def work_off(self, count):
        goal = self.completed() + count
        with self.worker():
            while self.completed() < goal:
                time.sleep(0.25)


@contextmanager
def new_bench(kind):
    with new_app(kind) as app:
        yield Bench(app)


def newcomer(bench, task):
    """How long another tenant's jobs wait to start, for as long as the backlog lasts."""
    busy, other = task.using(tenant="busy", priority="high"), bench.tasks.stamp.using(tenant="other")
    backlog, waits = bench.app.enqueue_many(busy.prepare(n) for n in range(BACKLOG)), []
    with bench.worker():
        backlog[1_000].result(timeout=60)
        while len(waits) < SAMPLES and backlog[-1].info().state == "pending":
            waits.append(1000 * flow.pick_up(other))
    return waits


def drain(bench, tenants=1):
    """Jobs a second, from the first start to the last."""
    senders = [bench.tasks.stamp.using(tenant=f"tenant{n}") for n in range(tenants)]
    jobs = bench.app.enqueue_many(senders[n % tenants].prepare(n) for n in range(DRAINED))
    bench.work_off(DRAINED)
    first, last = ([job.result() for job in ends] for ends in (jobs[:tenants], jobs[-tenants:]))
    return DRAINED / (max(last) - min(first))


def hold(bench):
    """Half of the jobs on one key and half on many, ahead of the others in their queue and tenant."""
    daily = bench.tasks.daily.using(tenant="tenant0", priority="high")
    for start in range(0, HELD + KEYS, KEYS):
        bench.app.enqueue_many(daily.prepare(n if start % (2 * KEYS) == 0 else 0) for n in range(KEYS))
    bench.work_off(KEYS)


def windows(bench):
    """By the tasks' own clocks, the time from each start to the start that had to wait for it, on two workers."""
    with bench.worker(), bench.worker():
        while len(bench.app.admin.workers()) < 2:
            time.sleep(0.1)
        jobs = bench.app.enqueue_many(bench.tasks.rated.prepare(n) for n in range((WINDOWS + 2) * RATE))
        # The workers start their children during the first windows.
        starts = sorted(job.result(timeout=60) for job in jobs)[2 * RATE :]
    return [1000 * (later - earlier) for earlier, later in zip(starts, starts[RATE:], strict=False)]


def measure(kind):
    figures = {}
    for name, task in (("jobs of 20 ms", "nap"), ("instant jobs", "stamp")):
        with new_bench(kind) as bench:
            waits = newcomer(bench, getattr(bench.tasks, task))
        figures[f"newcomer behind 100,000 {name}, median (ms)"] = median(waits)
        figures[f"newcomer behind 100,000 {name}, slowest (ms)"] = max(waits)
    with new_bench(kind) as plain, new_bench(kind) as held:
        spans = windows(plain)
        hold(held)
        turns = [(drain(plain), drain(plain, TENANTS), drain(held)) for _ in range(TURNS)]
    one, many, behind = map(median, zip(*turns, strict=True))
    return figures | {
        "drain, one tenant (jobs/s)": one,
        "drain, 1,000 tenants against one": many / one,
        "drain, a million held against none": behind / one,
        "window of a rate of 20/s, shortest (ms)": min(spans),
        "window of a rate of 20/s, longest (ms)": max(spans),
    }


if __name__ == "__main__":
    report(measure, TARGETS, __doc__)
