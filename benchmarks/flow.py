"""Real workers, for the benchmarks that go through the public interface."""

import os
import random
import subprocess
import sys
import time
from contextlib import contextmanager

import psutil

BACKLOG = 100_000


@contextmanager
def worker(app, module="benchmarks.tasks", *flags):
    settings = {name: getattr(app.settings, name) for name in ("url", "namespace", "retention")}
    env = os.environ | {f"TREADLE_{name.upper()}": str(value) for name, value in settings.items()}
    command = [sys.executable, "-m", "treadle", "worker", module, "--log-level", "warning", *flags]
    with psutil.Popen(command, env=env, stdin=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.terminate()


def work_off(app, *flags):
    """Run all jobs, and return the CPU time that the supervisor took from its first one on."""
    with worker(app, "benchmarks.tasks", *flags) as process:
        while not app.admin.workers():
            time.sleep(0.05)
        began = sum(process.cpu_times()[:2])
        while (stats := app.admin.stats()).counts["completed"] < stats.total:
            time.sleep(0.25)
        return sum(process.cpu_times()[:2]) - began


def drain(app, stamp):
    """Jobs a second, from the first one's start to the last one's."""
    jobs = app.enqueue_many(stamp.prepare(n) for n in range(BACKLOG))
    work_off(app)
    return BACKLOG / (jobs[-1].result() - jobs[0].result())


def pick_up(stamp):
    time.sleep(random.uniform(0.03, 0.07))
    sent = time.monotonic()
    job = stamp.enqueue(0)
    time.sleep(0.02)  # So that waiting for the result does not compete with the worker.
    return job.result(timeout=10) - sent
