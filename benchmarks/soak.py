"""python -m benchmarks.soak [sqlite] [postgres] [redis]

Twenty minutes at half the rate at which jobs can be enqueued and run at once, with finished jobs kept for 30 s. It
compares the last five minutes with the second five, by when vacuums and pruning have found their rhythm.
"""

import sys
import time
from statistics import mean, quantiles

from benchmarks import flow, tasks
from benchmarks.harness import new_app, report, stored_bytes

MINUTES = 20
RETENTION = 30
PEAK_SECONDS = 20
TICK = 0.05

TARGETS = {f"{name}, end against start": "about 1" for name in ("worker's memory", "store's size", "pick-up, p99")}


def peak_rate(app, stamp):
    """With the producer and the pruning on the same cores, which is well under the rate of a drain."""
    began, sent, last = time.monotonic(), 0, []
    while time.monotonic() < began + RETENTION + PEAK_SECONDS:
        last.append(app.enqueue_many(stamp.prepare(n) for n in range(5_000))[-1])
        sent += 5_000 * (time.monotonic() > began + RETENTION)
        if len(last) > 2:
            last.pop(0).result(timeout=60)
    last[-1].result(timeout=60)
    return sent / PEAK_SECONDS


def one_minute(app, stamp, rate):
    """How long the first job of each batch waited to start, in ms."""
    began, waits, unread = time.monotonic(), [], []
    for tick in range(round(60 / TICK)):
        time.sleep(max(0, began + tick * TICK - time.monotonic()))
        sent = time.monotonic()
        unread.append((app.enqueue_many(stamp.prepare(n) for n in range(round(rate * TICK)))[0], sent))
        if len(unread) > 40:
            job, sent = unread.pop(0)
            waits.append(1000 * (job.result(timeout=60) - sent))
    return waits


def measure(kind):
    with new_app(kind, retention=RETENTION) as app, flow.worker(app) as worker:
        stamp = app.task(tasks.stamp)
        rate, memory, size, waits = peak_rate(app, stamp) / 2, [], [], []
        for minute in range(MINUTES):
            waits.append(one_minute(app, stamp, rate))
            memory.append(sum(each.memory_full_info().pss for each in [worker, *worker.children()]) / 1e6)
            size.append(stored_bytes(app) / 1e6)
            print(
                f"{minute + 1}: {memory[-1]:.0f} MB, store {size[-1]:.0f} MB, p99 {p99([waits[-1]]):.0f} ms",
                file=sys.stderr,
            )
    figures = {"jobs/s": rate}
    for name, unit, values, of in (
        ("worker's memory", "MB", memory, mean),
        ("store's size", "MB", size, mean),
        ("pick-up, p99", "ms", waits, p99),
    ):
        figures[f"{name} ({unit})"] = of(values[-5:])
        figures[f"{name}, end against start"] = of(values[-5:]) / of(values[5:10])
    return figures


def p99(minutes):
    return quantiles([wait for minute in minutes for wait in minute], n=100)[-1]


if __name__ == "__main__":
    report(measure, TARGETS, __doc__)
