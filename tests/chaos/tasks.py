"""The campaign's app. Each run has a name, which it writes to its journal and gives the store as result or error."""

import asyncio
import hashlib
import itertools
import logging
import os
import signal
import sys
import threading
import time
from contextlib import contextmanager, suppress

from tests.chaos import journal
from tests.chaos.journal import Batched, Doomed, Ended, Finished, Fleeted, Started
from treadle import App, Limit, RetryLater, SoftTimeout, current_job

LEASE = 2.0
CONCURRENCY = 2  # For each account.
RATE = 4  # A second, for each burst.
CAPPED_TENANT, CAP = "capped", 3
DOOMED_RETRIES = 1
BATCH_SIZE = 5
QUEUES = ("default", "mail")
FICKLE = "fickle"  # The queue of the jobs that are cancelled.
PAUSED = {"p0": "paused-p0", "p1": "paused-p1"}  # Each producer has a queue that it pauses and resumes.
OVERRIDDEN = "overridden"  # An account whose name starts with this has a concurrency of 1.
TIMEOUT = 0.2
INTERVAL = 0.25  # Of the schedules.
SECRET = "hush-"  # Each secret is this and the name of the producer's turn.
METERED_TENANT, QUOTA = "metered", 5  # A minute.
BOUNDED_TENANT, MAX_PENDING = "bounded", 2
SLOTS = 16
WORKERS = ("w0", "w1", "w2", "w3")  # Each also has a queue to itself, of its own name.
HOOKED = WORKERS[2]  # Only this one has an `on_finish` hook, since a hook changes how a worker settles every job.
DECLARING = WORKERS[1:3]  # These have schedules in their code, until the file `UNDECLARED` is made.
UNDECLARED = "undeclared"
FRONT_ENDS = "f0"  # The seat of the producer that goes through them.
WITH_CELERY = (*WORKERS[:2], FRONT_ENDS)  # The other processes are spared its import.
CHORD_PARTS = 3

_seat = os.environ.get("CHAOS_NODE", "").partition("-")[0]
if _seat in WITH_CELERY:
    from tests.chaos.celery_tasks import celery

    app = celery.treadle
else:
    app = App()
_runs = itertools.count()


@contextmanager
def recorded():
    job, worker = current_job(), os.environ["CHAOS_NODE"]
    process = journal.process_name(worker, os.getpid())
    run, outcome = f"{process}.{next(_runs)}", "unwound"  # As by a suspension or a cancel.
    journal.own().write(Started(run, job.id, job.attempt, worker, process, time.time()))
    try:
        yield run
        outcome = "completed"
    except RetryLater:
        outcome = "postponed"
        raise
    except Exception:
        outcome = "failed"
        raise
    finally:
        journal.own().write(Ended(run, outcome, time.time()))


@app.task(name="quick", backoff=0.05, public=True)
def quick(label: str, failing: int = 0) -> str:
    with recorded() as run:
        if current_job().attempt <= failing:
            raise RuntimeError(run)
        return run


@app.task(name="slow")
def slow(label: str, seconds: float) -> str:
    with recorded() as run:
        current_job().progress(0, 1)
        time.sleep(seconds)
        return run


@app.task(name="awaiting")
async def awaiting(label: str, seconds: float) -> str:
    with recorded() as run:
        await asyncio.sleep(seconds)
        return run


@app.task(name="isolated", isolate=True, backoff=0.05)
def isolated(label: str, failing: int = 0, seconds: float = 0) -> str:
    with recorded() as run:
        time.sleep(seconds)
        if current_job().attempt <= failing:
            raise RuntimeError(run)
        return run


# The first attempt of each of these hangs. A later one may time out too, if it is paused.
@app.task(name="overrunning", timeout=TIMEOUT, retries=1_000, backoff=0.05)
def overrunning(label: str) -> str:
    with recorded() as run:
        if current_job().attempt == 1:
            threading.Event().wait()
        return run


@app.task(name="aoverrunning", timeout=TIMEOUT, retries=1_000, backoff=0.05)
async def aoverrunning(label: str) -> str:
    with recorded() as run:
        if current_job().attempt == 1:
            await asyncio.Event().wait()
        return run


@app.task(name="tidying", soft_timeout=TIMEOUT, retries=1_000, backoff=0.05)
def tidying(label: str) -> str:
    with recorded() as run:
        if current_job().attempt == 1:
            with suppress(SoftTimeout):
                threading.Event().wait()
        return run


@app.task(name="expiring")
def expiring(label: str) -> str:
    return quick(label)


@app.task(name="fleeting", retention=0.5)
def fleeting(label: str) -> None:
    journal.own().write(Fleeted(current_job().id))


@app.task(name="reporting")
def reporting(label: str) -> str:
    with recorded() as run:
        logging.getLogger(__name__).warning(run)
        current_job().progress(1, 1, run)
        return f"{run} {current_job().meta['note']}"


@app.task(name="single", unique=True)
def single(key: str) -> str:
    return quick(key)


@app.task(name="confiding")
def confiding(label: str, secret) -> str:  # With an annotation, every process would import pydantic.
    with recorded() as run:
        return f"{run} {digest(secret.get_secret_value())}"


def digest(text):
    return hashlib.sha256(text.encode()).hexdigest()


@app.task(name="postponing")
def postponing(label: str) -> str:
    with recorded() as run:
        if current_job().attempt == 1:
            raise RetryLater(0.2)
        return run


@app.task(name="limited", limit=Limit(concurrency=CONCURRENCY, by="account"))
def limited(label: str, account: str) -> str:
    with recorded() as run:
        time.sleep(0.05)
        return run


@app.task(name="rated", limit=Limit(rate=f"{RATE}/s", by="burst"))
def rated(label: str, burst: str) -> str:
    with recorded() as run:
        return run


@app.task(name="ordered", limit=Limit(by="line", ordered=True), backoff=0.05)
def ordered(label: str, line: str, place: int, failing: int) -> str:
    return quick(label, failing)


@app.task(name="debounced")
def debounced(key: str, version: int) -> str:
    with recorded() as run:
        return f"{run} {version}"


@app.batch(name="batched", size=BATCH_SIZE, wait=0.1, by="kind", retries=2, backoff=0.05)
def batched(items: list[dict[str, str]]) -> list[str | Exception]:
    """A poisoned item fails any batch of several, so all that meet it depend on their last attempt being alone."""
    journal.own().write(Batched([item["label"] for item in items], current_job().tenant, time.time()))
    if len(items) > 1 and any(item["fate"] == "poison" for item in items):
        raise RuntimeError("poisoned")
    return [ValueError(item["label"]) if item["fate"] == "dead" else item["label"] for item in items]


@app.task(name="mourn")
def mourn(dead: str) -> str:
    with recorded() as run:
        return run


@app.task(name="doomed", retries=DOOMED_RETRIES, backoff=0.05, on_dead=mourn)
def doomed(label: str) -> str:
    with recorded() as run:
        raise RuntimeError(run)


@app.task(name="crashing")
def crashing(label: str, always: bool) -> str:
    with recorded() as run:
        if always or current_job().attempt == 1:
            journal.own().write(Doomed(run.rpartition(".")[0], time.time()))
            os._exit(1)
        return run


@app.task(name="killing", retries=0, on_dead=mourn)
def killing(label: str) -> None:
    with recorded():
        journal.own().write(Doomed(os.environ["CHAOS_NODE"], time.time()))
        os.kill(os.getppid(), signal.SIGKILL)
        threading.Event().wait()


@app.task(name="forking")
def forking(label: str, exits: bool) -> str | None:
    if not os.fork():
        return sys.exit() if exits else None
    with recorded() as run:
        return run


@app.task(name="hanging")
def hanging(label: str) -> None:
    with recorded():
        threading.Event().wait()


@app.task(name="tick")
def tick(schedule: str) -> str:
    with recorded() as run:
        return f"{run} {current_job().scheduled_for.isoformat()}"


@app.task(name="lap")
def lap() -> str:
    """It takes longer than the interval of its schedule, which allows no overlap."""
    with recorded() as run:
        time.sleep(2 * INTERVAL)
        return run


def finished(job):
    journal.own().write(Finished(job.id, job.attempts[-1].number, job.attempts[-1].outcome))


if _seat == HOOKED:
    app.on_finish(finished)
if _seat in DECLARING and not os.path.exists(UNDECLARED):
    app.schedule("declared", tick.prepare(schedule="declared"), every=2 * INTERVAL, overlap=True)
    app.schedule("cron", tick.prepare(schedule="cron"), cron="* * * * *", tz="Europe/Berlin")
