"""Submissions, and what counts against tenants' quotas."""

from collections.abc import Sequence
from itertools import islice

import msgspec

from treadle._model.records import Accepted, Refused, Submission, TenantRecord
from treadle._store.postgres.codec import TEXT, array
from treadle._store.postgres.database import Database
from treadle._store.postgres.inserting import correct_stand_ins, encode

_SUBMIT = "SELECT treadle.submit($1)"
_NOTIFY = "SELECT treadle.ring('{jobs}')::text"
_TENANTS = """
WITH counted AS (
    SELECT tenant AS name, sum(jobs) AS kept, sum(jobs) FILTER (WHERE waits) AS waiting,
        sum(submitted) FILTER (WHERE waits) AS pending
    FROM treadle.counts, LATERAL (SELECT state IN ('scheduled', 'blocked', 'pending', 'retry')) AS its (waits)
    WHERE {counted} GROUP BY 1
), known AS (
    SELECT name, sum(waiting) AS waiting, sum(pending) AS pending FROM (
        SELECT name, waiting, pending FROM counted WHERE kept > 0 UNION ALL SELECT name, 0, 0 FROM {named}
    ) AS either GROUP BY name
)
SELECT name, weight, max_concurrent, max_per_minute, max_pending, treadle.running(name),
    coalesce(waiting, 0)::bigint, coalesce(pending, 0)::bigint, spent,
    CASE WHEN spent > 0 THEN treadle.falls_to(spent - 1, treadle.minute_of(name), now, 60) - now ELSE 0 END
FROM known LEFT JOIN treadle.tenants USING (name), treadle.now(), treadle.spent(treadle.minute_of(name), now, 60)
ORDER BY name COLLATE "C"
"""
_ALL_TENANTS = _TENANTS.format(counted="true", named="treadle.tenants")
_NAMED_TENANTS = _TENANTS.format(counted="tenant = ANY ($1)", named="unnest($1) AS name")


def submit(db: Database, submissions: Sequence[Submission], *, notify: bool) -> list[Accepted | Refused]:
    """A busy tenant's requests mostly all fit, and as one they cost the server a fraction."""
    terms = {(each.tenant, each.max_per_minute, each.replay) for each in submissions}
    if len(submissions) > 1 and len(terms) == 1 and submissions[0].replay is None:
        joined = msgspec.structs.replace(submissions[0], jobs=[job for each in submissions for job in each.jobs])
        if isinstance(answer := _submit(db, [joined], notify)[0], Accepted):
            ids, added = iter(answer.ids), iter(answer.added)
            sizes = [len(each.jobs) for each in submissions]
            return [Accepted(list(islice(ids, size)), list(islice(added, size))) for size in sizes]
    return _submit(db, submissions, notify)


def tenants(db: Database, names: Sequence[str] | None) -> list[TenantRecord]:
    rows = db.query(_ALL_TENANTS) if names is None else db.query(_NAMED_TENANTS, array(TEXT, names))
    found = {row[0]: TenantRecord(*row) for row in rows}
    return [found[name] for name in (found if names is None else names)]


def _submit(db: Database, submissions: Sequence[Submission], notify: bool) -> list[Accepted | Refused]:
    rows = db.run(db.statement(_SUBMIT, encode(submissions)), *[db.statement(_NOTIFY)] * notify)[0]
    answers = [_answer(each, msgspec.json.decode(answer)) for each, (answer,) in zip(submissions, rows, strict=True)]
    for submission, answer in zip(submissions, answers, strict=True):
        if isinstance(answer, Accepted):
            correct_stand_ins(db, submission.jobs, answer.ids, answer.added)
    return answers


def _answer(submission: Submission, answer: dict[str, object]) -> Accepted | Refused:
    if "quota" in answer:
        return msgspec.convert(answer, Refused)
    own_ids = [job.id for job in submission.jobs] if submission.replay is None else [submission.replay]
    return msgspec.convert(answer | {"ids": answer["ids"] or own_ids}, Accepted)
