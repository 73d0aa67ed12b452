"""The store protocol on PostgreSQL. `Store` has each method's contract."""

from collections.abc import Collection, Sequence

import msgspec

from treadle._store.parts import exchange_in_parts
from treadle._store.postgres import doctor, inserting, listing
from treadle._store.postgres.auditing import Auditor
from treadle._store.postgres.connection import Statement
from treadle._store.postgres.database import Database
from treadle._store.postgres.exchanging import Exchanger
from treadle._store.postgres.listening import Merged, Notifications
from treadle._store.postgres.url import PostgresUrl
from treadle._store.postgres.wire import BOOLEAN, FLOAT, TEXT, Row, array
from treadle._store.protocol import BATCH, Listener, Steps, Wakeups
from treadle._store.records import (
    Claim,
    Count,
    Exchange,
    Exchanged,
    Filter,
    Finding,
    JobRecord,
    NewJob,
    State,
    Topic,
    WorkerProfile,
    WorkerRecord,
)

_COLUMNS = {"state": "state::text", "group": "group_name", "revoked": "revoked AND worker IS NOT NULL"}
_RECORD = ", ".join(_COLUMNS.get(field, field) for field in JobRecord.__struct_fields__)
_NOW = "(SELECT treadle.now())"
_CHOSEN = "id = ANY ($1) AND state::text = ANY ($2)"
_CANCEL = f"""
UPDATE treadle.jobs SET state = 'cancelled', finished_at = {_NOW}, error = NULL, unique_digest = NULL, parked_on = NULL,
    revoked = worker IS NOT NULL
"""
_RETRY = f"""
UPDATE treadle.jobs SET state = 'pending', run_at = {_NOW}, finished_at = NULL, moved_by = DEFAULT,
    failures = CASE WHEN finished_at IS NULL THEN failures ELSE 0 END,
    interruptions = CASE WHEN finished_at IS NULL THEN interruptions ELSE 0 END,
    crashes = CASE WHEN finished_at IS NULL THEN crashes ELSE 0 END,
    error = CASE WHEN finished_at IS NULL THEN error END,
    expires_at = CASE WHEN finished_at IS NULL THEN expires_at END
"""
_HEARTBEAT = """
INSERT INTO treadle.workers SELECT $1, now, now, now + $2, $3 FROM treadle.now()
ON CONFLICT (id) DO UPDATE
SET seen_at = excluded.seen_at, lease_ends_at = excluded.lease_ends_at, profile = excluded.profile
RETURNING seen_at
"""
_SIGN_OFF = f"UPDATE treadle.workers SET lease_ends_at = least(lease_ends_at, {_NOW} - 1) WHERE id = $1"
_ABANDONED = f"""
SELECT {_RECORD} FROM treadle.jobs
WHERE worker = ANY (ARRAY(SELECT id FROM treadle.workers WHERE lease_ends_at <= {_NOW})) LIMIT {BATCH}
"""
_COUNTS = """
SELECT queue, task, state::text, sum(jobs)::bigint FROM treadle.counts {}
GROUP BY queue, task, state HAVING sum(jobs) > 0
"""
_WORKERS = f"""
SELECT profile, started_at, seen_at,
    (SELECT count(*) FROM treadle.jobs WHERE worker = workers.id AND state = 'running')
FROM treadle.workers WHERE lease_ends_at > {_NOW} ORDER BY started_at
"""


class PostgresStore:
    def __init__(self, url: str, namespace: str, wakeups: Wakeups | None = None) -> None:
        self._db = Database(PostgresUrl.parse("url", url.partition("://")[2]), namespace)
        # NOTIFY takes a lock on the whole cluster until its commit is flushed, so `wakeups` replace it.
        self._wakeups = wakeups
        self._exchanger = Exchanger(self._db, notify=not wakeups)
        self._auditor = Auditor(self._db)
        self.location = self._db.location

    def insert(self, jobs: Sequence[NewJob]) -> list[str]:
        ids = inserting.insert(self._db, jobs, notify=not self._wakeups)
        self._ring({Topic.JOBS})
        return ids

    def enlist(self, jobs: Sequence[NewJob]) -> Steps:
        return inserting.enlist(self._db, jobs)

    def exchange(self, exchange: Exchange) -> Exchanged:
        return exchange_in_parts(exchange, self._exchange)

    def heartbeat(self, worker: WorkerProfile, lease: float) -> float:
        [(now,)] = self._db.query(_HEARTBEAT, worker.id.encode(), FLOAT.encode(lease), msgspec.json.encode(worker))
        return float(now)

    def sign_off(self, worker: str) -> None:
        self._db.query(_SIGN_OFF, worker.encode())

    def claims(self, worker: str | None = None) -> list[Claim]:
        return self._auditor.claims(worker)

    def abandoned(self) -> list[JobRecord]:
        return msgspec.convert(self._db.query(_ABANDONED), list[JobRecord])

    def sweep(self, retention: float) -> bool:
        notify = BOOLEAN.encode(not self._wakeups)
        [(more, topics)] = self._db.query("SELECT * FROM treadle.sweep($1, $2)", FLOAT.encode(retention), notify)
        self._ring(set(map(Topic, topics)))
        return bool(more)

    def get(self, ids: Sequence[str]) -> list[JobRecord]:
        rows = self._db.query(f"SELECT {_RECORD} FROM treadle.jobs WHERE id = ANY ($1)", array(TEXT, ids))
        by_id = {job.id: job for job in msgspec.convert(rows, list[JobRecord])}
        return [by_id[job_id] for job_id in ids if job_id in by_id]

    def states(self, ids: Sequence[str]) -> dict[str, State]:
        rows = self._db.query("SELECT id, state::text FROM treadle.jobs WHERE id = ANY ($1)", array(TEXT, ids))
        return {job_id: State(state) for job_id, state in rows}

    def find(self, where: Filter, limit: int, before: int | None = None) -> list[tuple[int, str]]:
        return listing.find(self._db, where, limit, before)

    def counts(self, tenant: str | None = None) -> list[Count]:
        if tenant is None:
            rows = self._db.query(_COUNTS.format(""))
        else:
            rows = self._db.query(_COUNTS.format("WHERE tenant = $1"), tenant.encode())
        return [Count(queue, task, State(state), jobs) for queue, task, state, jobs in rows]

    def workers(self) -> list[WorkerRecord]:
        rows = self._db.query(_WORKERS)
        return [WorkerRecord(msgspec.json.decode(profile, type=WorkerProfile), *rest) for profile, *rest in rows]

    def paused(self) -> set[str]:
        return {queue for (queue,) in self._db.query("SELECT queue FROM treadle.paused")}

    def cancel(self, ids: Sequence[str], states: Collection[State]) -> int:
        return self._operate(_CANCEL, ids, states, {Topic.RESULTS, Topic.REVOCATIONS})

    def retry(self, ids: Sequence[str], states: Collection[State]) -> int:
        return self._operate(_RETRY, ids, states, {Topic.JOBS})

    def delete(self, ids: Sequence[str], states: Collection[State]) -> int:
        return self._operate("DELETE FROM treadle.jobs", ids, states, {Topic.RESULTS, Topic.REVOCATIONS})

    def set_paused(self, queue: str, paused: bool) -> None:
        if paused:
            self._db.query("INSERT INTO treadle.paused VALUES ($1) ON CONFLICT DO NOTHING", queue.encode())
        else:
            self._write({Topic.JOBS}, self._db.statement("DELETE FROM treadle.paused WHERE queue = $1", queue.encode()))

    def listen(self, topics: Collection[Topic]) -> Listener:
        if not self._wakeups:
            return Notifications(self._db, topics)
        if Topic.JOBS not in topics:
            return self._wakeups.listen(topics)
        # Only the server knows when a caller's own transaction commits.
        return Merged(self._wakeups.listen(topics), Notifications(self._db, {Topic.JOBS}))

    def now(self) -> float:
        return float(self._db.query("SELECT treadle.now()")[0][0])

    def advance_clock(self, seconds: float) -> None:
        sql = "UPDATE treadle.meta SET clock_shift = clock_shift + $1"
        self._write({Topic.JOBS}, self._db.statement(sql, FLOAT.encode(seconds)))

    def migrate(self) -> tuple[int, int]:
        return self._db.migrate()

    def diagnose(self) -> list[Finding]:
        findings = list(doctor.diagnose(self._db, listens=not self._wakeups))
        return findings + self._wakeups.diagnose() if self._wakeups else findings

    def close(self) -> None:
        self._db.close()
        if self._wakeups:
            self._wakeups.close()

    def _exchange(self, exchange: Exchange) -> Exchanged:
        answer, topics = self._exchanger.exchange(exchange)
        self._ring(topics)
        return answer

    def _operate(self, change: str, ids: Sequence[str], states: Collection[State], topics: set[Topic]) -> int:
        chosen = array(TEXT, ids)
        sql = f"WITH changed AS ({change} WHERE {_CHOSEN} RETURNING 1) SELECT count(*) FROM changed"
        lock = self._db.statement("SELECT treadle.lock_jobs($1)", chosen)
        return int(self._write(topics, lock, self._db.statement(sql, chosen, array(TEXT, states)))[1][0][0])

    def _write(self, topics: set[Topic], *statements: Statement) -> list[list[Row]]:
        notify = [] if self._wakeups else [self._db.statement("SELECT treadle.ring($1)", array(TEXT, topics))]
        answers = self._db.run(*statements, *notify)
        self._ring(topics)
        return answers

    def _ring(self, topics: set[Topic]) -> None:
        if self._wakeups and topics:
            self._wakeups.ring(topics)
