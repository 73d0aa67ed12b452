"""Enqueues the jobs that are faults, cancels and retries durable jobs, and makes a backup.

It works on threads, since the driver may have to end a fault before it can.
"""

import itertools
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

from tests.chaos import durable_tasks, sender
from tests.chaos.journal import BackedUp, Cancelled, Enqueued, Meddled
from tests.chaos.workflow_tasks import answer
from tests.support.project import TREADLE
from tests.support.waiting import PATIENCE, until

CANCEL_WITHIN = 3.0  # Jobs that are to hang are cancelled once all of them run, or after this long.
BACKUP = "backup.db"
MEDDLED = 3  # How many jobs of each durable task and state one fault cancels.


class Operator:
    def __init__(self, app, journal, folder, env):
        self._app, self._journal, self._folder, self._env = app, journal, folder, env
        self._threads, self._calls, self._numbers = ThreadPoolExecutor(8), [], itertools.count()

    def enqueue(self, task, arguments, queue, cancel=False):
        labelled = [{"label": f"operator.{next(self._numbers)}", **each} for each in arguments]
        self._calls.append(self._threads.submit(self._enqueue, task, labelled, queue, cancel))

    def meddle(self):
        self._calls.append(self._threads.submit(self._meddle))

    def back_up(self):
        self._calls.append(self._threads.submit(until, self._back_up, "a backup", timeout=10 * PATIENCE))

    def finish(self):
        self._threads.shutdown()
        for call in self._calls:
            call.result()

    def see_durable_jobs_through(self, signalled):
        """Retry the dead ones, and send what the producers have not. Sending any other again would hide its loss."""
        self._retry(self._durable_jobs("dead", "cancelled"))
        for job in self._durable_jobs("pending", "scheduled", "blocked", "running"):
            for name, value in durable_tasks.SIGNALS:
                if (job.id, value) not in signalled and not answer(sender.send, job, name, value, self._journal):
                    break

    def _back_up(self):
        """Return whether it got to its end. If a fault cuts it short, the next call goes on from there."""
        command, began = [*TREADLE, "copy", "env:TREADLE_URL", f"sqlite:///{BACKUP}", "--backup"], time.time()
        with (self._folder / "backup.log").open("a") as log:
            code = subprocess.call(command, cwd=self._folder, env=self._env, stdout=log, stderr=log)
        if not code:
            self._journal.write(BackedUp(BACKUP, began, time.time()))
        return not code

    def _meddle(self):
        """A running job is retried at once, while its revoked claim lasts. The others stay cancelled for a moment."""
        cancelled = []
        for state in ("blocked", "scheduled", "running"):
            for job in self._durable_jobs(state, limit=MEDDLED):
                self._journal.write(Meddled(job.id))
                answer(job.cancel)
                if state == "running":
                    self._retry([job])
                else:
                    cancelled.append(job)
        self._retry(cancelled + self._durable_jobs("dead"))

    def _retry(self, jobs):
        for job in jobs:
            answer(job.retry)

    def _durable_jobs(self, *states, limit=10_000):
        pages = [answer(self._app.admin.jobs, task=task, state=states, limit=limit) for task in durable_tasks.SIGNALLED]
        return [answer(self._app.job, job.id) for page in pages for job in page]

    def _enqueue(self, task, arguments, queue, cancel):
        task = self._app.ref(task).using(queue=queue, priority=100)
        prepared = [task.using(idempotency_key=each["label"]).prepare(**each) for each in arguments]
        jobs = _insist(lambda: self._app.enqueue_many(prepared))
        self._journal.write(
            *(Enqueued(job.id, each["label"], 0, []) for job, each in zip(jobs, arguments, strict=True))
        )
        if cancel:
            deadline = time.monotonic() + CANCEL_WITHIN
            _insist(lambda: time.monotonic() > deadline or jobs[-1].info().state == "running")
            for job in jobs:
                _insist(lambda job=job: job.cancel() or job.info().state == "cancelled")
                self._journal.write(Cancelled(job.id))


def _insist(call):
    """Repeat the call until it returns something true."""
    return until(lambda: answer(call), "the store", timeout=4 * PATIENCE)
