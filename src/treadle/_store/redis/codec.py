"""Records as the scripts take and return them."""

import logging
from collections.abc import Iterator, Sequence
from struct import Struct as Layout
from typing import Any

import msgspec
from msgspec import Raw, Struct

from treadle._model.records import JSON, Accepted, Claimed, JobRecord, NewJob, Refused, State, Submission, Swap
from treadle._store.redis.database import text

log = logging.getLogger("treadle.store")

_string_header = Layout(">BI").pack
_STR32 = 0xDB


def string(value: bytes | None) -> Raw | None:
    """Encode bytes as a string. Redis's MessagePack has no binary type, but its strings hold any bytes."""
    return None if value is None else Raw(_string_header(_STR32, len(value)) + value)


class _Job(Struct, gc=False):
    """The fields that a job's record takes over from its draft."""

    id: str
    task: str
    queue: str
    tenant: str
    format: str = JSON
    priority: int = 0
    expires_at: float | None = None
    retries: int | None = None
    timeout: float | None = None
    idempotency_key: str | None = None
    group: str | None = None
    parent_id: str | None = None
    limit_key: str | None = None
    blocked: int | None = None  # The number of its upstream jobs, until it is first unblocked.
    allow_failed: bool = False


class Draft(_Job, omit_defaults=True):
    """A new job. The script completes it, and stores it as the job's record."""

    payload: Raw | None = None
    meta: Raw | None = None
    delay: float | None = None
    at: float | None = None
    expires_in: float | None = None
    unique_key: str | None = None
    holdable: bool = True
    after: tuple[str, ...] | None = None
    needed: bool = False  # A later job of its batch depends on it.


class Stored(_Job, kw_only=True):
    """A job's record, without its opaque values."""

    state: State
    created_at: float
    run_at: float
    finished_at: float | None = None
    failures: int = 0
    interruptions: int = 0
    crashes: int = 0
    error: str | None = None
    worker: str | None = None
    token: str | None = None
    started_at: float | None = None
    revoked: bool = False
    position: int = 0
    cause: str | None = None


class Worker(Struct):
    profile: str  # As JSON, which the scripts pass through.
    started_at: float
    seen_at: float


_decode = msgspec.msgpack.Decoder(Stored).decode


def draft(job: NewJob) -> Draft:
    return Draft(
        job.id,
        job.task,
        job.queue,
        job.tenant,
        JSON if job.format == JSON else job.format,  # msgspec leaves out a default only if it is the same object.
        job.priority,
        job.expires_at,
        job.retries,
        job.timeout,
        job.idempotency_key,
        job.group,
        job.parent_id,
        job.limit_key,
        None,  # inserting.py sets `blocked` and `allow_failed`.
        False,
        string(job.payload),
        string(job.meta),
        job.delay or None,
        job.at,
        job.expires_in,
        job.unique_key,
        job.holdable,
    )


def ids(jobs: Sequence[NewJob], substitutes: Sequence[tuple[int, bytes]]) -> list[str]:
    """Return the id that stands for each job, given the reply of a script that inserts."""
    job_ids = [job.id for job in jobs]
    for number, substitute in substitutes:
        job_ids[number - 1] = text(substitute)
    return job_ids


def submission(s: Submission) -> dict[str, object]:
    return msgspec.structs.asdict(s) | {"jobs": [draft(job) for job in s.jobs]}


def answers(reply: bytes) -> list[Accepted | Refused]:
    """Decode the reply of submit.lua."""
    decoded = msgspec.msgpack.decode(reply)
    return [Refused(**{"retry_in": None} | each) if "quota" in each else Accepted(**each) for each in decoded]


def swap(s: Swap) -> dict[str, object]:
    return msgspec.structs.asdict(s) | {"old": string(s.old), "new": string(s.new), "job": s.job and draft(s.job)}


def stored(record: bytes | None) -> Stored | None:
    try:
        return _decode(record) if record else None
    except (ValueError, RecursionError):
        return None


def _claimed(record: bytes, payload: bytes | None, meta: bytes | None, history: bytes | None) -> Claimed | None:
    if payload is None or not (job := stored(record)):
        return None
    return Claimed(
        job.id,
        job.task,
        job.queue,
        job.tenant,
        job.format,
        payload,
        meta,
        history,
        job.run_at,
        job.expires_at,
        job.retries,
        job.timeout,
        job.failures,
        job.interruptions,
        job.crashes,
    )


def readable_jobs(columns: Sequence[Sequence[Any]], damaged: dict[str, bytes | None]) -> list[Claimed]:
    """Return the claimed jobs that can be decoded, and add the histories of the others to `damaged`."""
    ids, stored, payloads, metas, histories = columns
    jobs = list(map(_claimed, stored, payloads, metas, histories))
    readable = [job for job in jobs if job is not None]
    if len(readable) < len(jobs):
        damaged |= {text(job_id): past for job_id, past, job in zip(ids, histories, jobs, strict=True) if not job}
    return readable


def records(columns: Sequence[Sequence[Any]]) -> Iterator[JobRecord]:
    """Decode the reply of `read_columns` in codec.lua."""
    for job_id, record, payload, meta, history, result, progress, job_log in zip(*columns, strict=True):
        if payload is not None and (job := stored(record)):
            values = {"payload": payload, "meta": meta, "history": history, "result": result, "progress": progress}
            fields = msgspec.structs.asdict(job)
            del fields["position"], fields["cause"], fields["blocked"], fields["allow_failed"]
            yield JobRecord(**fields, **values, log=job_log)
        elif record is not None or payload is not None:
            log.error(
                "Job %r is damaged in the store and is left out. Run `treadle doctor`, or delete it.", text(job_id)
            )
