"""What a tenant sees of one of its jobs.

Each field and each wording is listed here, so that whatever is added to jobs later stays hidden until it is listed too.
"""

import re
import zlib

from treadle import errors
from treadle._model.info import Attempt, JobInfo
from treadle._model.records import EXPIRED, UPSTREAM_LOST, JobRecord, State
from treadle._model.rules import waiting
from treadle._model.rules.attempts import CRASHES, EXPIRED_POSTPONED, LOSES_WORKERS
from treadle._model.rules.history import Outcome
from treadle._model.rules.waiting import WaitContext

SUBMITTED_META = "line_protocol"  # This key of `meta` holds only what the job's submitter said.

# The messages of Treadle's own exceptions name other jobs, workers and the store's location.
_OURS = [
    name for name, kind in vars(errors).items() if isinstance(kind, type) and issubclass(kind, errors.TreadleError)
]
_OUR_MESSAGE = re.compile(rf"\b({'|'.join(_OURS)}): .*", re.DOTALL)
_OUR_TIMEOUT = re.compile(r"\b(TimeoutError): (?:Job [0-9a-f-]{36}|Jobs of group) .*", re.DOTALL)
_INTERRUPTED = "its worker or process was stopped or lost"


def job_for_tenant(job: JobInfo) -> JobInfo:
    """Its `wait_reason` must have come from `wait_reason_for_tenant`."""
    return JobInfo(
        id=job.id,
        task=job.task,
        args=job.args,
        state=job.state,
        queue=job.queue,
        tenant=job.tenant,
        priority=job.priority,
        group=job.group,
        meta={key: value for key, value in job.meta.items() if key == SUBMITTED_META},
        parent_id=None,
        idempotency_key=job.idempotency_key,
        replace_key=job.replace_key,
        retries=job.retries,
        failures=job.failures,
        created_at=job.created_at,
        run_at=job.run_at,
        expires_at=job.expires_at,
        started_at=job.started_at,
        finished_at=job.finished_at,
        result=job.result,
        error=_job_error(job),
        progress=job.progress,
        wait_reason=job.wait_reason,
        attempts=tuple(map(_attempt, job.attempts)),
    )


def wait_reason_for_tenant(job: JobRecord, context: WaitContext) -> str:
    """It names no worker and no other job, and has no figure that other jobs add to."""
    obstacle = obstacle_for_tenant(context, job.queue, job.task)
    if first := "waiting for upstream jobs" if job.state is State.BLOCKED else waiting.time_reason(job, context):
        return f"{first}, and {obstacle}" if obstacle else first
    if job.revoked:
        return "its cancelled attempt has not stopped yet"
    if job.worker is not None:
        return "next in line on a worker"
    if obstacle:
        return obstacle
    if waiting.order_reason(job, context):
        return "waiting for an earlier job, since its limit is ordered"
    if waiting.limit_reason(job, context):
        return "waiting for its turn under a limit"
    if waiting.tenant_reason(job, context):
        return f"tenant {job.tenant!r} is at its max_concurrent limit"
    return waiting.batch_reason(job, context) or "waiting for a free slot on a worker"


def obstacle_for_tenant(context: WaitContext, queue: str, task: str) -> str | None:
    if queue in context.paused:
        return f"queue {queue!r} is paused"
    if not context.serving(queue):
        return f"no worker serves queue {queue!r}"
    return context.obstacle(queue, task) and f"no worker of queue {queue!r} knows task {task!r}"


def cause_for_tenant(cause: str) -> str:
    """The rest of a cause may name a source file or a worker, so a tenant gets a number that tells causes apart."""
    if cause in (CRASHES, LOSES_WORKERS) or cause.isidentifier():
        return cause
    kind = re.match(r"(\w+) at ", cause)
    return f"{kind[1] if kind else 'another cause'} #{zlib.crc32(cause.encode()):08x}"


def _attempt(attempt: Attempt) -> Attempt:
    return Attempt(
        number=attempt.number,
        worker="",
        started_at=attempt.started_at,
        finished_at=attempt.finished_at,
        outcome=attempt.outcome,
        error=_attempt_error(attempt),
        traceback=None,
        log="",
    )


def _attempt_error(attempt: Attempt) -> str | None:
    """A tenant reads what the task itself raised."""
    if attempt.error is None:
        return None
    if attempt.outcome not in (Outcome.FAILED, Outcome.TIMED_OUT):
        return _INTERRUPTED
    return _OUR_TIMEOUT.sub(r"\1", _OUR_MESSAGE.sub(r"\1", attempt.error))


def _job_error(job: JobInfo) -> str | None:
    if job.error in (None, EXPIRED, EXPIRED_POSTPONED):
        return job.error
    for attempt in reversed(job.attempts):
        if attempt.error == job.error:
            return _attempt_error(attempt)
    if re.fullmatch(UPSTREAM_LOST.format(r"\S+"), job.error):
        return "an upstream job was cancelled or deleted"
    return "it could not be run, for a reason that the server's operator can see"
