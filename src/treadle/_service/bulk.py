"""Retrying, cancelling and deleting many jobs. Each function blocks, and returns how many jobs it changed."""

from collections.abc import Iterator
from contextlib import suppress

from msgspec.structs import replace

from treadle._client.client import Client
from treadle._rules.transitions import CANCELLABLE, RETRYABLE
from treadle._service.callers import Caller, require_admin
from treadle._service.errors import Forbidden, OverQuota
from treadle._service.jobs import PART, in_sight
from treadle._service.orders import reachable
from treadle._service.submitting import submission
from treadle._store.protocol import BATCH, Store
from treadle._store.records import Filter, Refused, State
from treadle.errors import JobNotFound
from treadle.job import clean_id

Selection = Filter | list[str]
_DEAD = frozenset({State.DEAD})


def retry(client: Client, caller: Caller, jobs: Selection) -> int:
    if not caller.admin:
        return _replay(client, caller, jobs)
    return sum(client.store.retry(*batch) for batch in _batches(client.store, caller, jobs, RETRYABLE))


def cancel(client: Client, caller: Caller, jobs: Selection) -> int:
    return sum(client.store.cancel(*batch) for batch in _batches(client.store, caller, jobs, CANCELLABLE))


def delete(client: Client, caller: Caller, jobs: Selection) -> int:
    require_admin(caller)
    return sum(client.store.delete(*batch) for batch in _batches(client.store, caller, jobs, frozenset(State)))


def _replay(client: Client, caller: Caller, jobs: Selection) -> int:
    """A tenant retries only dead jobs of public tasks, until its quota is used. If that is none, it is told why."""
    store, public = client.store, reachable(client, caller)
    changed, private = 0, False
    for ids, _ in _batches(store, caller, jobs, _DEAD, PART):
        dead = [job for job in store.get(ids) if job.state is State.DEAD]
        private = private or any(job.task not in public for job in dead)
        asked = [submission(client, job.tenant, replay=job.id) for job in dead if job.task in public]
        answers = store.submit(asked) if asked else []
        changed += sum(answer.added[0] for answer in answers if not isinstance(answer, Refused))
        if refusals := [answer for answer in answers if isinstance(answer, Refused)]:
            if changed:
                return changed
            raise OverQuota(asked[0].tenant, refusals[0])
    if private and not changed:
        raise Forbidden("Only an admin may retry these jobs, since their tasks are not public.")
    return changed


def _batches(
    store: Store, caller: Caller, jobs: Selection, states: frozenset[State], size: int = BATCH
) -> Iterator[tuple[list[str], frozenset[State]]]:
    """The selected jobs that the caller may see, and the states in which to change them."""
    if isinstance(jobs, list):
        ids = list(dict.fromkeys(_clean_ids(jobs)))
        for start in range(0, len(ids), PART):
            if own := [job.id for job in store.get(ids[start : start + PART]) if caller.tenant in (None, job.tenant)]:
                yield own, states
        return
    where, before = replace(in_sight(store, caller, jobs), states=jobs.states & states), None
    # The position only falls, so this ends even if jobs come to match again as fast as they are changed.
    while where.states and (found := store.find(where, size, before)):
        yield [job_id for _, job_id in found], where.states
        before = found[-1][0]


def _clean_ids(texts: list[str]) -> Iterator[str]:
    for text in texts:
        with suppress(JobNotFound):
            yield clean_id(text)
