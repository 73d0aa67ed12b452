"""One child, as its supervisor sees it: the jobs that it was sent, their deadlines, and what its end means for them."""

import asyncio
import logging
import math
import socket
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import partial
from itertools import islice

import msgspec

from treadle._base.threads import CallThread
from treadle._model.records import SLOW_SECONDS, Term
from treadle._model.rules.attempts import AttemptResult, Blame
from treadle._model.rules.history import Outcome
from treadle._worker import messages
from treadle._worker.messages import Report
from treadle._worker.supervisor import cut_short
from treadle._worker.supervisor.channel import Channel
from treadle._worker.supervisor.in_flight import InFlightJob
from treadle._worker.supervisor.launcher import Launcher
from treadle._worker.supervisor.outbox import Outbox
from treadle._worker.supervisor.prefetch import PREFETCH_TIMEOUT, Prefetcher
from treadle._worker.supervisor.samples import Sample

log = logging.getLogger("treadle.worker")

START_CHECK_INTERVAL = 0.02  # How often to check which of its queued jobs the child has taken.
STOP_TIMEOUT = 3.0  # How long a cancelled job has to end, and a child to exit while jobs still run in it.
STACK_TIMEOUT = 0.25  # How long a child that is to be killed has to tell a task's stack, in each of the two ways.
QUEUE_TIMEOUT = 2 * PREFETCH_TIMEOUT  # By then each prefetched job has started, or been handed back.
QUIT_TIMEOUT = 10.0  # How long an idle child has for its shutdown hooks.


class ChildHandle:
    def __init__(
        self,
        launcher: Launcher,
        solo: bool,
        jobs_left: float,
        outbox: Outbox,
        prefetcher: Prefetcher,
        term: Callable[[], Term | None],
        changed: Callable[["ChildHandle"], None],
    ) -> None:
        self.solo = solo
        self.jobs_left = jobs_left  # How many more jobs it may be sent.
        self.tasks: set[str] | None = None  # The tasks that it has imported. None until it is ready.
        self.start_error: str | None = None
        self.start_warning: str | None = None
        self.tasks_checked = False
        self.is_too_large = False
        self.leaving = False
        self.stalled = False  # It failed to start a job although it had a free slot, and has sent nothing since.
        self.owes_pong = False
        self.active_at = time.monotonic()
        self.jobs: dict[int, InFlightJob] = {}  # By serial number.
        self._unstarted: dict[int, InFlightJob] = {}  # We, or the store, have yet to learn that these have started.
        self._slots = self._lent = self._hung = self._jobs_sent = self._result_bytes = 0
        self._launcher, self._outbox, self._prefetcher, self._changed = launcher, outbox, prefetcher, changed
        self._term, self._loop = term, asyncio.get_running_loop()
        self._check_timer: asyncio.TimerHandle | None = None
        self._killed_because: str | None = None
        self._is_retiring = self._culprit_known = False
        self._was_told_to_stop = False  # It gets no prefetched job until it has been idle again.
        ours, theirs = socket.socketpair()
        self._channel = Channel(ours, self._on_reports)
        self._child = launcher.launch(theirs)
        self.pid = self._child.pid

    @property
    def booting(self) -> bool:
        return self.tasks is None and not self.leaving

    @property
    def available(self) -> bool:
        return self.tasks is not None and not self.leaving and not self.stalled and self.jobs_left > 0

    @property
    def done(self) -> bool:
        """Whether it has no job left that is worth waiting for."""
        return len(self.jobs) == self._hung

    @property
    def busy(self) -> int:
        """The slots that it may be using. It rises only by `assign`, or when a job stops waiting for another."""
        return min(len(self.jobs) - self._lent - self._hung, self._slots)

    @property
    def queued(self) -> int:
        """The jobs that wait in it for a slot."""
        return len(self.jobs) - self._lent - self._hung - self.busy

    @property
    def running(self) -> Iterator[InFlightJob]:
        """Jobs start in order, so the oldest ones are those in a slot."""
        return islice((job for job in self.jobs.values() if not job.lent), self.busy)

    @property
    def slow_slots(self) -> int:
        """The slots that are not about to come free."""
        long_ago, quick = time.monotonic() - SLOW_SECONDS, self._prefetcher.quick
        return sum(job.claimed.task not in quick or (job.started or math.inf) < long_ago for job in self.running)

    @property
    def takes_prefetched(self) -> bool:
        """Whether it is a solo child whose job is about to end."""
        if not self.solo or not self.available or not (job := next(iter(self.jobs.values()), None)):
            return False
        is_plain = job.runs_alone and not job.task.is_async and not job.task.durable
        return is_plain and not self._lent and not self._was_told_to_stop and not self.slow_slots

    async def supervise(self) -> str:
        """Handle the child's reports until it ends, settle the jobs that it leaves, and say how it ended."""
        waiter = CallThread("treadle-child")
        ended = waiter.call(self._child.wait)
        waiter.close()
        await self._channel.open()
        try:
            await asyncio.wait({ended, self._channel.closed}, return_when=asyncio.FIRST_COMPLETED)
            unexpected = not self.leaving
            self.kill()
            how = await ended
            await self._channel.read_rest()
        finally:
            self.kill()
            self._channel.abort()
        if self._killed_because:
            how = f"was killed because {self._killed_because}"
        elif unexpected and self.tasks is not None and not self.jobs:  # If it had jobs, their errors report it.
            log.warning("An idle process %s", how)
        self._settle_remaining(how)
        return how

    def assign(self, slots: int, jobs: Sequence[InFlightJob], room: int = 0) -> None:
        """The child skips its prefetched jobs once it has `room` bytes of results beyond those that we have now."""
        self._was_told_to_stop &= bool(self.jobs)
        by_serial = dict(enumerate(jobs, self._jobs_sent + 1))
        assignments = [job.assignment(serial, self.solo) for serial, job in by_serial.items()]
        self._channel.send(messages.Assign(slots, assignments, self._result_bytes + room, self._term()))
        self.jobs.update(by_serial)
        self._unstarted.update(by_serial)
        self._jobs_sent += len(jobs)
        self.jobs_left -= len(jobs)
        self._slots = slots
        self._schedule_check()

    def stop(self, serial: int, outcome: Outcome) -> None:
        """End a running attempt. Every cancel and every timeout passes through here.

        A cancel only revokes the claim in the store. `Exchanger.reconcile` notices that, and calls this
        through `ChildPool.revoke`. The `Stop` message then reaches `Attempt.stop` in child/attempt.py. If the job does
        not end in time, or is a plain function with a process to itself, `_force_stop` takes over.
        """
        job = self.jobs[serial]
        if job.stopping:
            return
        job.stopping, self._was_told_to_stop = outcome, True
        if outcome is Outcome.TIMED_OUT:
            self._channel.send(messages.ReadStack(serial))
        if not self._is_killed_to_stop(job):
            self._channel.send(messages.Stop(serial, outcome))
            # A kill could hit the next job in a solo child's queue, so it waits until that queue is empty.
            awaits_queue = self.solo and job.runs_alone and not job.task.is_async
            self._set_timer(job, QUEUE_TIMEOUT if awaits_queue else STOP_TIMEOUT, partial(self._force_stop, serial))
        elif outcome is Outcome.TIMED_OUT:
            self._set_timer(job, STACK_TIMEOUT, partial(self._force_stop, serial))
        else:
            self._force_stop(serial)

    def ping(self) -> None:
        if not self.owes_pong:
            self.owes_pong = True
            self._channel.send(messages.Ping())

    def skip_queued(self) -> None:
        if self._unstarted:
            self._channel.send(messages.SkipQueued())

    def pause_durable_jobs(self, at_once: bool = False) -> None:
        if any(job.task.durable for job in self.jobs.values()):
            self._channel.send(messages.Pause(at_once))

    def quit(self) -> None:
        if self.leaving:
            return
        if self.booting or (self.solo and any(not job.task.is_async for job in self.jobs.values())):
            self.kill()
        for job in self.jobs.values():
            job.stopping = job.stopping or Outcome.INTERRUPTED
        self.leaving = True
        self._channel.send(messages.Quit())
        self._kill_after(STOP_TIMEOUT if self.jobs else QUIT_TIMEOUT)

    def kill(self, because: str | None = None) -> None:
        self.leaving, self._killed_because = True, self._killed_because or because
        self._child.kill()

    def _on_reports(self, reports: Iterable[Report]) -> None:
        self.stalled, self.active_at = False, time.monotonic()
        try:
            for report in reports:
                self._on_report(report)
        except msgspec.DecodeError:
            self.kill("a task wrote to a file descriptor that is not its own")
        self._changed(self)

    def _on_report(self, report: Report) -> None:
        match report:
            case messages.Succeeded():
                self._complete(report)
            case messages.Finished():
                self._finish(report.serial, report.started, report.ended, report.result)
            case messages.StepWritten() if job := self.jobs.get(report.serial):
                job.note_progress()
                self._outbox.write_step(job, report, self._confirm_steps)
            case messages.Ready():
                self.tasks, self.start_warning = set(report.tasks), report.warning
            case messages.Pong():
                self.owes_pong = False
            case messages.StartFailed():
                self.start_error = report.error
            case messages.Retiring(is_too_large=True):
                self._retire_for_size(report.reason)
            case messages.Retiring():
                self._retire(report.reason)
            case messages.Skipped():
                self._release(report.serial)
            case messages.Progressed() if job := self.jobs.get(report.serial):
                job.log = report.log
                if report.progress:
                    job.note_progress()
                self._outbox.update(job, job.started or time.monotonic(), report.progress)
            case messages.Stack() if job := self.jobs.get(report.serial):
                job.stack = report.frames
                if self._is_killed_to_stop(job):
                    self._force_stop(report.serial)
            case messages.Lent() if (job := self.jobs.get(report.serial)) and not job.hung:
                if not report.lent:  # It takes its slot back at once, even if that is one too many for a while.
                    self._slots = self.busy + 1
                self._lent += report.lent - job.lent
                job.lent = report.lent
                job.note_progress()
                self._outbox.update(job, job.started or time.monotonic())

    def _confirm_steps(self, serials: list[int], lost: Collection[int]) -> None:
        for serial in self.jobs.keys() & lost if lost else ():
            self.stop(serial, Outcome.CANCELLED)
        self._channel.send(messages.Confirmed(serials))

    def _complete(self, report: messages.Succeeded) -> None:
        jobs = map(self._forget, report.serials)
        samples = self._outbox.complete(zip(jobs, report.started, report.ended, report.results, strict=True))
        self._observe(samples, sum(map(len, report.results)), len(report.results))

    def _finish(self, serial: int, started: float, ended: float, result: AttemptResult) -> None:
        self._result_bytes += (size := len(result.result or b""))
        if (job := self._forget(serial)) is None:
            return
        if job.stopping and result.outcome is job.stopping:
            cut_short.explain_stop(job, result)
        if result.blame and result.outcome is Outcome.FAILED and self._launcher.uses_processes:
            self._retire(f"{job.label} found it out of file descriptors or threads")
            if self._jobs_sent > 1:  # Other jobs may have used them up, so this one spends no retry.
                result.outcome = Outcome.INTERRUPTED
        self._observe([self._outbox.settle(job, started, ended, result)], size, 1)

    def _observe(self, samples: Iterable[Sample], result_bytes: int, jobs: int) -> None:
        self._prefetcher.result_bytes.add(result_bytes, jobs)
        for sample in samples:
            self._prefetcher.observe(sample.task, sample.runs)

    def _release(self, serial: int) -> None:
        if job := self._forget(serial):
            self._outbox.release(job)

    def _forget(self, serial: int) -> InFlightJob | None:
        """Stop tracking a job. Return None if we already have, as when a report comes after the job was released."""
        if job := self.jobs.pop(serial, None):
            self._unstarted.pop(serial, None)
            if job.lent or job.hung:
                self._lent -= job.lent
                self._hung -= job.hung
            if job.timer:
                job.timer.cancel()
        return job

    @property
    def _has_one_job(self) -> bool:
        return self.solo and len(self.jobs) == 1

    def _is_killed_to_stop(self, job: InFlightJob) -> bool:
        return self._has_one_job and not job.task.is_async

    def _force_stop(self, serial: int) -> None:
        job = self.jobs[serial]
        reason = f"{job.label} did not stop when asked"
        if not self._launcher.uses_processes:
            log.warning("The %s, and under app.worker() cannot be killed. It keeps its slot until it ends", reason)
        elif job.task.is_async or self._has_one_job:
            # If another coroutine blocks the loop, then that one is to blame for this job and for any other timeouts.
            executing = self._child.taken.executing
            self._culprit_known = self._has_one_job or executing == serial
            if executing != serial and (blocker := self.jobs.get(executing)):
                reason = f"{blocker.label} blocked the event loop"
                for each in self.jobs.values():
                    if each is not blocker and each.task.is_async and each.stopping is Outcome.TIMED_OUT:
                        each.stopping = None
            if job.stopping is Outcome.TIMED_OUT and not job.stack:  # A task holds the GIL, so no answer has come.
                self.leaving, self._killed_because = True, self._killed_because or reason
                self._child.end_with_dump()
                self._kill_after(STACK_TIMEOUT)
            else:
                self.kill(reason)
        else:
            # A hung thread harms no other job, so the process is replaced only once those have finished.
            # Until then the job keeps its claim, and so still counts against any limit.
            self._lent -= job.lent
            self._hung += 1
            job.lent, job.hung = False, True
            self._retire(reason)
            self._changed(self)

    def _kill_after(self, seconds: float) -> None:
        deadline = self._loop.call_later(seconds, self.kill)
        self._channel.closed.add_done_callback(lambda _: deadline.cancel())

    def _retire(self, reason: str) -> None:
        if not self._is_retiring and not self.leaving:
            log.warning("A process will be replaced, because %s", reason)
            self._is_retiring, self.jobs_left = True, 0
            self.skip_queued()
            self.pause_durable_jobs()

    def _retire_for_size(self, reason: str) -> None:
        if not self.is_too_large and not self.leaving:
            log.warning("Process %d will be replaced, because %s", self.pid, reason)
            self.is_too_large, self.jobs_left = True, 0
            self.skip_queued()

    def _settle_remaining(self, how: str) -> None:
        for serial, job in list(self.jobs.items()):
            if job.started is None and not self._child.taken.is_marked(serial):
                self._release(serial)
        if self._culprit_known or self._has_one_job:
            blames = dict.fromkeys(self.jobs, Blame.NONE if self._culprit_known else Blame.SOLE)
        else:
            blames = cut_short.shared_blame(self.jobs, self._child.taken.executing)
        for serial, blame in blames.items():
            job, now = self.jobs[serial], time.monotonic()
            if job.stopping is Outcome.TIMED_OUT and not job.stack:
                job.stack = self._child.dumped_stack(job.task.is_async)
                if job.stack and len(blames) > 1:
                    job.stack += "  (That code held the event loop, and may be another job's.)\n"
            result = cut_short.lost_with_process(job, how, blame)
            self._finish(serial, job.started or now, now, result)

    def _schedule_check(self) -> None:
        if self._unstarted and not self._check_timer:
            self._check_timer = self._loop.call_later(START_CHECK_INTERVAL, self._check_starts)

    def _check_starts(self) -> None:
        """Start the timeout of each job that the child has taken, and release each that it has not taken in time."""
        self._check_timer, now, overdue = None, time.monotonic(), False
        for serial, job in list(self._unstarted.items()):
            if job.started is not None:
                if not job.prefetched and (job.is_reported or len(job.batch) < 2):
                    del self._unstarted[serial]
                elif now - job.started > SLOW_SECONDS:  # A quicker job is not worth an extra write to the store.
                    self._outbox.update(job, job.started)
            elif self._child.taken.is_marked(serial):
                job.started = now
                if job.timeout and not job.timer:
                    self._set_timer(job, job.timeout, partial(self.stop, serial, Outcome.TIMED_OUT))
            elif now > job.start_by + START_CHECK_INTERVAL / 2:
                overdue = True
                self._release(serial)
        if overdue and sum(bool(each.started) and not each.lent for each in self.jobs.values()) < self._slots:
            self.stalled = True
            # Its reply clears `stalled`, without our waiting for a job to end.
            self._channel.send(messages.SkipQueued())
        self._schedule_check()

    def _set_timer(self, job: InFlightJob, seconds: float, callback: Callable[[], None]) -> None:
        if job.timer:
            job.timer.cancel()
        job.timer = self._loop.call_later(seconds, callback)
