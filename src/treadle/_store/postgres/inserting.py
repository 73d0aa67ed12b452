"""New jobs, on the store's own connection or on a caller's."""

from collections.abc import Iterator, Sequence
from operator import attrgetter

import msgspec
from msgspec.structs import replace

from treadle._model.records import NewJob
from treadle._store.parts import parts_of, runs_of
from treadle._store.postgres.codec import BOOLEAN, BYTES, FLOAT, INTEGER, TEXT, columns
from treadle._store.postgres.connection import Statement
from treadle._store.postgres.database import Database
from treadle._store.protocol import Statements
from treadle._store.upstream import missing_upstream
from treadle.errors import InvalidOption

_INSERT = "SELECT treadle.insert_jobs($1, $2, $3, $4)"
_INSERT_PLAIN = "SELECT treadle.insert_plain($1, $2, $3)"
# The commonest enqueue, of one plain job, is faster still as a prepared statement.
_INSERT_ONE = """
WITH added AS (
    INSERT INTO treadle.jobs (
        seq, state, created_at, run_at,
        id, queue, tenant, task, priority, holdable, retries, timeout, group_name, parent_id, format, payload, meta
    )
    SELECT nextval('treadle.jobs_seq'), 'pending', now, now, $1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13
    FROM (SELECT date_part('epoch', statement_timestamp()) + (SELECT clock_shift FROM treadle.meta) OFFSET 0)
        AS clock (now)
    {} ON CONFLICT (id) DO NOTHING RETURNING tenant, queue, task
)
INSERT INTO treadle.count_deltas SELECT *, 'pending', 0, 1, 1, 0 FROM added
"""
# Two statements, since with `notify` as a parameter the server plans every call anew.
_ONE_QUIET = _INSERT_ONE.format("")
_ONE_NOTIFYING = _INSERT_ONE.format("WHERE pg_notify('treadle.jobs', '') IS NOT NULL")
_PLAIN = {
    "id": TEXT,
    "queue": TEXT,
    "tenant": TEXT,
    "task": TEXT,
    "priority": INTEGER,
    "holdable": BOOLEAN,
    "retries": INTEGER,
    "timeout": FLOAT,
    "group": TEXT,
    "parent_id": TEXT,
    "format": TEXT,
    "payload": BYTES,
    "meta": BYTES,
}
_plain_row, _PLAIN_TYPES = attrgetter(*_PLAIN), [*_PLAIN.values()]
_frills = attrgetter("idempotency_key", "unique_key", "limit_key", "delay", "at", "expires_in", "expires_at")
_NO_FRILLS = _frills(NewJob("", "", b""))
# Asked first, since a missing function would abort the caller's transaction.
_PRESENT = "SELECT to_regclass('treadle.meta') IS NOT NULL"
_ENLIST = """
SELECT to_json(treadle.insert_jobs(%s::text::json, %s::text::integer, true, NULL, enlisted => true))::text
WHERE NOT EXISTS (SELECT FROM treadle.meta WHERE id::text <> %s::text)
"""
_DUPLICATES = """
SELECT number::integer, id FROM unnest(treadle.stand_ins($1, false)) WITH ORDINALITY AS kept (id, number)
WHERE id IS NOT NULL
"""
_INSERT_DEPENDENTS = "SELECT * FROM treadle.insert_dependents($1, $2, $3, false, false)"
_ENLIST_DEPENDENTS = """
SELECT to_json(ids)::text, missing FROM (
    SELECT (treadle.insert_dependents(%s::text::json, %s::text::integer, %s::text::json, true, true)) AS answer
    WHERE NOT EXISTS (SELECT FROM treadle.meta WHERE id::text <> %s::text) OFFSET 0
) AS inserted, LATERAL (SELECT (answer).*) AS fields
"""

encode = msgspec.json.Encoder().encode


def insert(db: Database, jobs: Sequence[NewJob], *, notify: bool) -> list[str]:
    plain = set(map(_frills, jobs)) == {_NO_FRILLS}
    if plain and len(jobs) == 1:
        values = zip(_PLAIN_TYPES, _plain_row(jobs[0]), strict=True)
        parameters = [None if value is None else kind.encode(value) for kind, value in values]
        if db.send_prepared(db.statement(_ONE_NOTIFYING if notify else _ONE_QUIET, *parameters)):
            return [jobs[0].id]
    parts, how = _parts(jobs), (BOOLEAN.encode(notify), db.lock_timeout)
    if plain:
        db.send([db.statement(_INSERT_PLAIN, columns(_PLAIN_TYPES, [*map(_plain_row, part)]), *how) for part in parts])
        return [job.id for job in jobs]
    answers = db.send([db.statement(_INSERT, encode(part), INTEGER.encode(len(part)), *how) for part in parts])
    return [job_id for part, [answer] in zip(parts, answers, strict=True) for job_id in stand_ins(part, *answer)]


def dependents(db: Database, jobs: Sequence[NewJob]) -> Statement:
    """Inserts a part in which some jobs have upstream jobs. `stand_ins` reads its answer."""
    return db.statement(_INSERT_DEPENDENTS, encode(jobs), INTEGER.encode(len(jobs)), encode(list(_outside(jobs))))


def stand_ins(jobs: Sequence[NewJob], ids: list[str] | None, missing: str | None = None) -> list[str]:
    if missing is not None:
        raise missing_upstream(missing)
    return ids or [job.id for job in jobs]


def duplicates(db: Database, jobs: Sequence[NewJob]) -> dict[str, str]:
    keys = encode([replace(job, payload=b"", meta=None) for job in jobs])
    return {jobs[number - 1].id: kept for number, kept in db.query(_DUPLICATES, keys)}


def correct_stand_ins(db: Database, jobs: Sequence[NewJob], ids: list[str], added: Sequence[bool]) -> None:
    """Undo the mistake that `runs_of` describes, for a batch that is all or none and so cannot be cut."""
    positions = {job.id: position for position, job in enumerate(jobs) if added[position]}
    if mistaken := [position for position, job_id in enumerate(ids) if positions.get(job_id, -1) > position]:
        found = duplicates(db, [replace(jobs[position], idempotency_key=None) for position in mistaken])
        for position in mistaken:
            ids[position] = found.get(jobs[position].id, ids[position])  # The unique job may have started meanwhile.


def insert_statements(db: Database, jobs: Sequence[NewJob]) -> Statements:
    store_id = db.store_id()
    if not (yield db.statement(_PRESENT)[0].decode(), ())[0][0]:
        raise _elsewhere(db)
    ids: list[str] = []
    for part in _parts(jobs):
        sql, values = _ENLIST, [encode(part).decode(), str(len(part))]
        if any(job.after for job in part):
            sql, values = _ENLIST_DEPENDENTS, [*values, encode(list(_outside(part))).decode()]
        if not (rows := (yield db.statement(sql)[0].decode(), (*values, store_id))):
            raise _elsewhere(db)
        kept, *missing = rows[0]
        ids += stand_ins(part, kept and msgspec.json.decode(kept), *missing)
    return ids


def _parts(jobs: Sequence[NewJob]) -> list[Sequence[NewJob]]:
    return [part for run in runs_of(jobs) for part in parts_of(run)]


def _outside(jobs: Sequence[NewJob]) -> Iterator[dict[str, object]]:
    """The upstream jobs that only the store can vouch for."""
    earlier: dict[str, str] = {}
    for number, job in enumerate(jobs, 1):
        if after := [upstream for upstream in job.after if earlier.get(upstream) != job.tenant]:
            yield {"number": number, "tenant": job.tenant, "after": after}
        earlier.setdefault(job.id, job.tenant)


def _elsewhere(db: Database) -> InvalidOption:
    db.store_id(fresh=True)  # The store may have been dropped and made anew, and then the next call works.
    return InvalidOption(f"connection must be to the store's own database, {db.location}, and is to another.")
