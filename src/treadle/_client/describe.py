"""From the store's records to what users read."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

import msgspec

from treadle._rules import history
from treadle._rules.history import Outcome
from treadle._rules.waiting import Surroundings, is_waiting, wait_reason
from treadle._store.protocol import Store
from treadle._store.records import JobRecord, WorkerRecord
from treadle.info import Attempt, JobInfo, Progress, WorkerInfo


def surroundings(store: Store) -> Surroundings:
    return Surroundings(store.location, store.now(), store.paused(), [worker.profile for worker in store.workers()])


def describe_jobs(store: Store, jobs: Sequence[JobRecord]) -> list[JobInfo]:
    around = surroundings(store) if any(map(is_waiting, jobs)) else None
    return [_describe(job, wait_reason(job, around) if around and is_waiting(job) else None) for job in jobs]


def describe_worker(worker: WorkerRecord) -> WorkerInfo:
    profile = worker.profile
    return WorkerInfo(
        id=profile.id,
        host=profile.host,
        pid=profile.pid,
        version=profile.version,
        queues=profile.queues,
        tasks=profile.tasks,
        concurrency=profile.concurrency,
        running=worker.running,
        started_at=_moment(worker.started_at),
        seen_at=_moment(worker.seen_at),
    )


def _describe(job: JobRecord, reason: str | None) -> JobInfo:
    damaged = []

    def read(what: str, text: bytes | None, kind: Any = Any) -> Any:
        try:
            return None if text is None else msgspec.json.decode(text, type=kind)
        except (ValueError, RecursionError):
            damaged.append(what)
            return None

    attempts = _attempts(job)
    progress = read("progress", job.progress, tuple[int | float, int | float | None, str])
    return JobInfo(
        id=job.id,
        task=job.task,
        args=read("arguments", job.payload, dict[str, Any]) or {},
        state=job.state,
        queue=job.queue,
        tenant=job.tenant,
        priority=job.priority,
        group=job.group,
        meta=read("meta", job.meta, dict[str, Any]) or {},
        parent_id=job.parent_id,
        idempotency_key=job.idempotency_key,
        retries=job.retries,
        failures=job.failures,
        created_at=_moment(job.created_at),
        run_at=_moment(job.run_at),
        expires_at=None if job.expires_at is None else _moment(job.expires_at),
        started_at=attempts[-1].started_at if attempts else None,
        finished_at=None if job.finished_at is None else _moment(job.finished_at),
        result=read("result", job.result),
        error=job.error or (f"damaged in the store: {', '.join(damaged)}" if damaged else None),
        progress=Progress(*progress) if progress else None,
        wait_reason=reason,
        attempts=attempts,
    )


def _attempts(job: JobRecord) -> tuple[Attempt, ...]:
    attempts = [
        Attempt(
            past.number,
            past.worker,
            _moment(past.started_at),
            _moment(past.finished_at),
            past.outcome,
            past.error,
            past.traceback,
            past.log,
        )
        for past in history.read(job.history)
    ]
    if job.worker is not None and job.started_at is not None:
        number, log = history.next_number(job.history), (job.log or b"").decode(errors="replace")
        outcome = Outcome.CANCELLED if job.revoked else None
        attempts.append(Attempt(number, job.worker, _moment(job.started_at), None, outcome, None, None, log))
    return tuple(attempts)


def _moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)
