"""python -m benchmarks.order [sqlite] [postgres] [redis]

Ordered keys, replacing and batches, each set against plain jobs. The two sides of a ratio are measured in turns.
"""

import time
from contextlib import contextmanager, suppress
from statistics import median

from benchmarks import flow
from benchmarks.harness import new_app, report
from benchmarks.order_tasks import declare
from treadle import JobFailed

TURNS = 5
SLOTS, KEYS = 500, 1_000
JOBS, ORDERED_JOBS = 50_000, 20_000
STUCK_JOBS = 1_000_000
ENQUEUES = 1_000
PATIENCE = 120

TARGETS = {
    "1,000 ordered keys in 500 slots, against plain jobs": "0.25 or more",
    "plain jobs beside a million behind a stuck key, against none": "over 0.8",
    "ordered jobs beside the same, against none": "over 0.8",
    "replacing, against a plain enqueue": "0.5 or more",
    "batches of 100, against plain jobs": "1 or more",
}


@contextmanager
def served(kind, *flags):
    """An app and its tasks, with a worker that has run a job."""
    with new_app(kind) as app, flow.worker(app, "benchmarks.order_tasks", *flags):
        tasks = declare(app)
        tasks.noop.enqueue(0).result(PATIENCE)
        yield app, tasks


def drain(app, prepared):
    """Jobs a second, by the store's clock, from the moment that their queue is resumed to the end of the last."""
    app.admin.pause("default")
    done = app.admin.stats().counts["completed"]
    jobs = app.enqueue_many(prepared)
    began = time.time()
    app.admin.resume("default")
    while app.admin.stats().counts["completed"] < done + len(jobs):
        assert time.time() < began + PATIENCE
        time.sleep(0.1)
    return len(jobs) / (max(job.finished_at for job in app.admin.jobs(limit=KEYS)).timestamp() - began)


def plain(app, tasks):
    return drain(app, (tasks.noop.prepare(n) for n in range(JOBS)))


def ordered(app, tasks):
    return drain(app, (tasks.deliver.prepare(n % KEYS, n) for n in range(ORDERED_JOBS)))


def batched(app, tasks):
    return drain(app, (tasks.gather.prepare(n) for n in range(JOBS)))


def in_turns(first, second):
    """The median of each measure, and that of their ratio."""
    turns = [(first(), second()) for _ in range(TURNS)]
    return *map(median, zip(*turns, strict=True)), median(one / other for one, other in turns)


def beside_stuck_key(kind):
    with served(kind, "--concurrency", str(SLOTS)) as stuck, served(kind, "--concurrency", str(SLOTS)) as free:
        app, tasks = stuck
        with suppress(JobFailed):
            tasks.deliver.enqueue(-1, -1).result(PATIENCE)
        app.enqueue_many(tasks.deliver.prepare(-1, n) for n in range(STUCK_JOBS))
        return [in_turns(lambda: jobs(*stuck), lambda: jobs(*free))[2] for jobs in (plain, ordered)]  # noqa: B023


def enqueue_rate(task):
    began = time.perf_counter()
    for n in range(ENQUEUES):
        task.enqueue(n)
    return ENQUEUES / (time.perf_counter() - began)


def measure(kind):
    with served(kind, "--concurrency", str(SLOTS)) as each:
        in_order, in_slots, order_ratio = in_turns(lambda: ordered(*each), lambda: plain(*each))
    with served(kind) as each:
        in_batches, one_by_one, batch_ratio = in_turns(lambda: batched(*each), lambda: plain(*each))
    with new_app(kind) as app:
        noop = declare(app).noop
        debounced = noop.using(replace_key="one", delay=60)
        replacing, _, replace_ratio = in_turns(lambda: enqueue_rate(debounced), lambda: enqueue_rate(noop))
    ratios = order_ratio, *beside_stuck_key(kind), replace_ratio, batch_ratio
    return dict(zip(TARGETS, ratios, strict=True)) | {
        "ordered jobs a second in 500 slots": in_order,
        "plain jobs a second in 500 slots": in_slots,
        "jobs a second in batches": in_batches,
        "plain jobs a second": one_by_one,
        "replacements a second": replacing,
    }


if __name__ == "__main__":
    report(measure, TARGETS, __doc__.splitlines()[0])
