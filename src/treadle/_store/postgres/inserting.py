"""New jobs, on the store's own connection or on a caller's."""

from collections.abc import Iterator, Sequence

import msgspec

from treadle._store.postgres.database import Database
from treadle._store.postgres.wire import BOOLEAN, INTEGER
from treadle._store.protocol import Steps
from treadle._store.records import NewJob
from treadle.errors import InvalidOption

PART_BYTES = 32 * 2**20  # A message holds 1 GB, and the server keeps several copies of each.

_INSERT = "SELECT treadle.insert_jobs($1, $2, $3, $4)"
# Asked first, since a missing function would abort the caller's transaction.
_PRESENT = "SELECT to_regclass('treadle.meta') IS NOT NULL"
_ENLIST = """
SELECT to_json(treadle.insert_jobs(%s::text::json, %s::text::integer, true, NULL))::text
WHERE NOT EXISTS (SELECT FROM treadle.meta WHERE id::text <> %s::text)
"""

encode = msgspec.json.Encoder().encode


def insert(db: Database, jobs: Sequence[NewJob], *, notify: bool) -> list[str]:
    parts, how = list(_parts(jobs)), (BOOLEAN.encode(notify), db.lock_timeout)
    answers = db.send([db.statement(_INSERT, encode(part), INTEGER.encode(len(part)), *how) for part in parts])
    ids: list[str] = []
    for part, [(stand_ins,)] in zip(parts, answers, strict=True):
        ids += stand_ins or [job.id for job in part]
    return ids


def enlist(db: Database, jobs: Sequence[NewJob]) -> Steps:
    store_id = db.store_id()
    present, enlist = (db.statement(sql)[0].decode() for sql in (_PRESENT, _ENLIST))
    if not (yield present, ())[0][0]:
        raise _elsewhere(db)
    ids: list[str] = []
    for part in _parts(jobs):
        if not (rows := (yield enlist, (encode(part).decode(), str(len(part)), store_id))):
            raise _elsewhere(db)
        ids += msgspec.json.decode(rows[0][0]) if rows[0][0] else [job.id for job in part]
    return ids


def _parts(jobs: Sequence[NewJob]) -> Iterator[Sequence[NewJob]]:
    start = size = 0
    for end, job in enumerate(jobs, 1):
        size += len(job.payload) + len(job.meta or b"")
        if size > PART_BYTES or end == len(jobs):
            yield jobs[start:end]
            start, size = end, 0


def _elsewhere(db: Database) -> InvalidOption:
    db.store_id(fresh=True)  # The store may have been dropped and made anew, and then the next call works.
    return InvalidOption(f"connection must be to the store's own database, {db.location}, and is to another.")
