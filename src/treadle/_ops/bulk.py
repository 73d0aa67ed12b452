"""Retrying, cancelling and deleting many jobs. Each function blocks.

`as_of` is when the caller looked at the jobs. Those that have come to match since then are left alone, so a change does
no more than was confirmed, and a repeated retry does not run a job that has failed again.
"""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from weakref import WeakValueDictionary

from msgspec import Struct
from msgspec.structs import replace

from treadle._client.client import Client
from treadle._client.connection import store_of
from treadle._model.records import Filter, JobRecord, Refused, State
from treadle._model.rules import history
from treadle._model.rules.transitions import CANCELLABLE, RETRYABLE
from treadle._ops import retry_order
from treadle._ops.callers import Caller, require_admin
from treadle._ops.dependents import HiddenDependents, needed_elsewhere
from treadle._ops.errors import OverQuota, WrongState
from treadle._ops.reading import in_parts
from treadle._ops.submitting import submission
from treadle._ops.visibility import in_sight, visible_jobs
from treadle._store.protocol import BATCH
from treadle.errors import JobNotFound, TreadleError
from treadle.job import clean_id

Selection = Filter | list[str]

PART = 50
_DEAD = frozenset({State.DEAD})
_retrying = WeakValueDictionary[tuple[Caller, float], threading.Semaphore]()
_retrying_lock = threading.Lock()


class Changed(Struct, omit_defaults=True):
    """How many jobs were changed. If others were refused, `reason` says why."""

    changed: int
    reason: str | None = None


def retry(client: Client, caller: Caller, jobs: Selection, as_of: float | None = None) -> Changed:
    with _one_at_a_time(caller, as_of):
        if not caller.admin:
            return _replay(client, caller, jobs, as_of)
        changed, reason = retry_order.retry(store_of(client), batches(client, caller, jobs, RETRYABLE, as_of))
        return _all_but(changed, WrongState(reason)) if reason else Changed(changed)


def cancel(client: Client, caller: Caller, jobs: Selection, as_of: float | None = None) -> Changed:
    """A tenant's jobs that hidden ones need are left alone."""
    hidden, protected, changed = HiddenDependents(client, caller), set[str](), 0
    for ids, states in batches(client, caller, jobs, CANCELLABLE, as_of):
        protected |= hidden.protect(ids)
        changed += store_of(client).cancel([job_id for job_id in ids if job_id not in protected], states)
    return _all_but(changed, needed_elsewhere(min(protected))) if protected else Changed(changed)


def delete(client: Client, caller: Caller, jobs: Selection, as_of: float | None = None) -> Changed:
    require_admin(caller)
    return Changed(
        sum(store_of(client).delete(*batch) for batch in batches(client, caller, jobs, frozenset(State), as_of))
    )


def _all_but(changed: int, refusal: TreadleError) -> Changed:
    """A request that has changed nothing fails, and one that has changed something must still say how much."""
    if not changed:
        raise refusal
    return Changed(changed, str(refusal))


def _one_at_a_time(caller: Caller, as_of: float | None) -> AbstractContextManager[object]:
    """A repeat that overtook its first request would read a job before that one retries it, and retry it too."""
    with _retrying_lock:
        return nullcontext() if as_of is None else _retrying.setdefault((caller, as_of), threading.Semaphore())


def _replay(client: Client, caller: Caller, jobs: Selection, as_of: float | None) -> Changed:
    """A tenant retries only dead jobs, until its quota is used."""
    assert caller.tenant is not None
    changed = 0
    for ids, _ in batches(client, caller, jobs, _DEAD, as_of, PART):
        answers = store_of(client).submit([submission(client, caller.tenant, replay=job_id) for job_id in ids])
        changed += sum(answer.added[0] for answer in answers if not isinstance(answer, Refused))
        if refusals := [answer for answer in answers if isinstance(answer, Refused)]:
            return _all_but(changed, OverQuota(caller.tenant, refusals[0]))
    return Changed(changed)


def batches(
    client: Client,
    caller: Caller,
    jobs: Selection,
    states: frozenset[State],
    as_of: float | None = None,
    size: int = BATCH,
) -> Iterator[tuple[list[str], frozenset[State]]]:
    """The selected jobs that the caller may see, and the states in which to change them."""
    store = store_of(client)
    # With `as_of` each job is read, and a small batch is changed before what was read of it is out of date.
    for ids, within in _matching(client, caller, jobs, states, size if as_of is None else PART):
        newer = set()
        if as_of is not None:
            read = (job for part in in_parts(store, store.summaries(ids)) for job in part)
            newer = {job.id for job in read if _matching_since(job, within) > as_of}
        if left := [job_id for job_id in ids if job_id not in newer]:
            yield left, within


def _matching_since(job: JobRecord, states: frozenset[State]) -> float:
    """When the job came into one of the states, as far as its record tells."""
    if State.RUNNING in states:  # Then it matched before its last attempt ended, too.
        return job.created_at
    attempts = history.read(job.history)
    return job.finished_at or (attempts[-1].finished_at if attempts else job.created_at)


def _matching(
    client: Client, caller: Caller, jobs: Selection, states: frozenset[State], size: int
) -> Iterator[tuple[list[str], frozenset[State]]]:
    if isinstance(jobs, list):
        ids = [job.id for job in visible_jobs(client, caller, list(dict.fromkeys(_clean_ids(jobs))))]
        yield from ((ids[start : start + size], states) for start in range(0, len(ids), size))
        return
    where, before = in_sight(client, caller, replace(jobs, states=jobs.states & states)), None
    # The position only falls, so this ends even if jobs come to match again as fast as they are changed.
    while where.states and (found := store_of(client).find(where, size, before)):
        yield [job_id for _, job_id in found], where.states
        before = found[-1][0]


def _clean_ids(texts: list[str]) -> Iterator[str]:
    for text in texts:
        with suppress(JobNotFound):
            yield clean_id(text)
