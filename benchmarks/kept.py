"""python -m benchmarks.kept [sqlite] [postgres] [redis]

What finished jobs cost a drain, and the disk or memory. Real workers run them all: up to twenty minutes a store.
"""

from statistics import median

from benchmarks import flow, tasks
from benchmarks.harness import new_app, report, stored_bytes

KEPT = {"sqlite": 10_000_000, "postgres": 10_000_000, "redis": 1_000_000}
STEP = 500_000
TURNS = 3

TARGETS = {"drain with them kept, against a new store": "0.7 or more"}


def measure(kind):
    with new_app(kind) as full:
        stamp = full.task(tasks.stamp)
        for _ in range(KEPT[kind] // STEP):
            full.enqueue_many(stamp.prepare(n) for n in range(STEP))
            flow.work_off(full)
        size, ratios = stored_bytes(full), []
        for _ in range(TURNS):
            with new_app(kind) as empty:
                ratios.append(flow.drain(full, stamp) / flow.drain(empty, empty.task(tasks.stamp)))
    return {
        "finished jobs": KEPT[kind],
        "bytes a job": size / KEPT[kind],
        "drain with them kept, against a new store": median(ratios),
    }


if __name__ == "__main__":
    report(measure, TARGETS, __doc__)
