"""Enqueueing, draining, picking up and idling, through the public interface and a real worker."""

import os
import random
import subprocess
import sys
import time
from contextlib import contextmanager
from statistics import median

import psutil

from benchmarks import tasks

SINGLES = 3_000
BACKLOG = 100_000
SAMPLES = 60
IDLE_SECONDS = 10


@contextmanager
def worker(app, module="benchmarks.tasks"):
    env = os.environ | {"TREADLE_URL": app.settings.url, "TREADLE_NAMESPACE": app.settings.namespace}
    command = [sys.executable, "-m", "treadle", "worker", module, "--log-level", "warning"]
    with psutil.Popen(command, env=env, stdin=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.terminate()


def per_second(count, work):
    began = time.perf_counter()
    result = work()
    return count / (time.perf_counter() - began), result


def pick_up(stamp):
    time.sleep(random.uniform(0.03, 0.07))
    sent = time.monotonic()
    job = stamp.enqueue(0)
    time.sleep(0.02)  # So that waiting for the result does not compete with the worker.
    return job.result(timeout=10) - sent


def idle(process):
    tree = [process, *process.children(recursive=True)]
    before = sum(sum(each.cpu_times()[:2]) for each in tree)
    time.sleep(IDLE_SECONDS)
    used = sum(sum(each.cpu_times()[:2]) for each in tree) - before
    memory = sum(each.memory_full_info().pss for each in tree)
    return {"idle worker (MB)": memory / 1e6, "idle worker (% of a core)": 100 * used / IDLE_SECONDS}


def measure(app):
    stamp = app.task(tasks.stamp)
    with worker(app) as process:
        stamp.enqueue(0).result(timeout=30)
        at_rest = idle(process)
        wait = median(pick_up(stamp) for _ in range(SAMPLES))

    single, jobs = per_second(SINGLES, lambda: [stamp.enqueue(n) for n in range(SINGLES)])
    bulk, more = per_second(BACKLOG, lambda: app.enqueue_many(stamp.prepare(n) for n in range(BACKLOG)))
    with worker(app):
        while (stats := app.admin.stats()).counts["completed"] < stats.total:
            time.sleep(0.25)
    drain = (len(jobs) + len(more)) / (more[-1].result() - jobs[0].result())
    return {
        "enqueue, one at a time (jobs/s)": single,
        "enqueue_many (jobs/s)": bulk,
        "drain, one worker (jobs/s)": drain,
        "pick-up (ms)": 1000 * wait,
        **at_rest,
    }
