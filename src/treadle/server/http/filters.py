"""Which jobs a request means, from its query or its body."""

from collections.abc import Iterable
from datetime import datetime
from typing import Annotated

from fastapi import Depends, Query
from msgspec import UNSET, Meta, Struct, UnsetType

from treadle._model import checks
from treadle._model.records import Filter, State
from treadle._ops import bulk
from treadle.errors import InvalidOption, JobNotFound
from treadle.job import clean_id
from treadle.server.http.shapes import MAX_BATCH

MAX_CAUSE = 2_000

_STATES = {str(state): state for state in State} | {"dlq": State.DEAD}


class JobFilter(Struct, forbid_unknown_fields=True):
    """Selects the jobs that match every field that is given. `after` is the id of an upstream job.

    No field may be null, since a script's unset variable would then select more jobs than were meant.
    """

    state: Annotated[list[str], Meta(min_length=1)] | UnsetType = UNSET
    queue: str | UnsetType = UNSET
    tenant: str | UnsetType = UNSET
    task: str | UnsetType = UNSET
    group: str | UnsetType = UNSET
    idempotency_key: str | UnsetType = UNSET
    after: str | UnsetType = UNSET
    cause: str | UnsetType = UNSET

    def checked(self) -> Filter:
        given = {field: value for field in _CHECKS if (value := getattr(self, field)) is not UNSET}
        return Filter(states("state", self.state or []), **checks.options("The filter", given, _CHECKS))


class Selection(Struct, forbid_unknown_fields=True):
    """Either `ids` or `filter`. `as_of` is a preview's `now`, and leaves out jobs that came to match after it."""

    ids: Annotated[list[str], Meta(max_length=MAX_BATCH)] | None = None
    filter: JobFilter | None = None
    as_of: Annotated[datetime, Meta(tz=True)] | None = None

    def checked(self) -> bulk.Selection:
        if self.ids is not None and self.filter is None:
            return self.ids
        if self.ids is not None or self.filter is None:
            raise InvalidOption("Say which jobs, with either ids or filter.")
        # A script's unset variable must not select every job.
        if self.filter == JobFilter() or not all(word.replace(",", " ").strip() for word in self.filter.state or []):
            raise InvalidOption("The filter is empty. For every job, list the states in it.")
        return self.filter.checked()


def states(option: str, texts: Iterable[str]) -> frozenset[State]:
    """None at all is every state."""
    words = [word for text in texts for word in text.lower().replace(",", " ").split()]
    for word in words:
        if word not in _STATES:
            raise checks.refuse(option, "a job's state", word, checks.suggest(word, _STATES))
    return frozenset(map(_STATES.__getitem__, words) if words else State)


async def _in_query(
    state: Annotated[list[str], Query(default_factory=list)],
    queue: str = "",
    tenant: str = "",
    task: str = "",
    group: str = "",
    idempotency_key: str = "",
    after: str = "",
    cause: str = "",
) -> Filter:
    others = (queue, tenant, task, group, idempotency_key, after, cause)
    return JobFilter(state, *(each or UNSET for each in others)).checked()


def _job_id(option: str, text: str) -> str:
    try:
        return clean_id(text)
    except JobNotFound:
        raise checks.refuse(option, "a job's id", text) from None


def _cause(option: str, text: str) -> str:
    if "\0" in text or not 0 < len(text) <= MAX_CAUSE:
        raise checks.refuse(option, "a cause from the list of failures", text)
    return text


_CHECKS: dict[str, checks.Check] = {
    "queue": checks.queue,
    "tenant": checks.name,
    "task": checks.name,
    "group": checks.name,
    "idempotency_key": checks.key,
    "after": _job_id,
    "cause": _cause,
}

Where = Annotated[Filter, Depends(_in_query)]
