"""The store protocol on PostgreSQL. `Store` has each method's contract."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress

import msgspec

from treadle._model.records import (
    Accepted,
    Backlog,
    Blocker,
    Cause,
    Claim,
    Count,
    Document,
    Exchange,
    Exchanged,
    Filter,
    Finding,
    JobRecord,
    JobSummary,
    Kind,
    LimitRule,
    LimitUse,
    NewJob,
    Refused,
    State,
    Submission,
    Swap,
    TenantRecord,
    Topic,
    Totals,
    WorkerProfile,
    WorkerRecord,
)
from treadle._model.urls.postgres import PostgresUrl
from treadle._store.parts import exchange_in_parts
from treadle._store.postgres import (
    counts,
    dependencies,
    doctor,
    expiry,
    inserting,
    listing,
    quotas,
    tenants,
    transactional,
)
from treadle._store.postgres.codec import BIGINT, FLOAT, TEXT, array, as_json
from treadle._store.postgres.database import Database
from treadle._store.postgres.exchange import Exchanger
from treadle._store.postgres.leases import ClaimLister
from treadle._store.postgres.notify import MergedListener, PostgresListener
from treadle._store.protocol import BATCH, Listener, Notifier, Statements

_COLUMNS = {
    "state": "state::text",
    "group": "group_name",
    "revoked": "revoked AND worker IS NOT NULL",
    "expires_at": expiry.EXPIRES_AT,
}
_RECORD = ", ".join(_COLUMNS.get(field, field) for field in JobRecord.__struct_fields__)
_NOW = "(SELECT treadle.now())"
_HEARTBEAT = """
INSERT INTO treadle.workers SELECT $1, now, now, now + $2, $3 FROM treadle.now()
ON CONFLICT (id) DO UPDATE
SET seen_at = excluded.seen_at, lease_ends_at = excluded.lease_ends_at, profile = excluded.profile
RETURNING seen_at
"""
_SIGN_OFF = f"UPDATE treadle.workers SET lease_ends_at = least(lease_ends_at, {_NOW} - 1) WHERE id = $1"
_ABANDONED = f"""
SELECT {_RECORD} FROM treadle.jobs
WHERE worker = ANY (ARRAY(SELECT id FROM treadle.workers WHERE lease_ends_at <= {_NOW} AND id <> ALL ($1)))
LIMIT {BATCH}
"""
# When one session crashes, the server drops every connection and resets its statistics, but keeps its start time. On a
# standby that was promoted, the last commit that it replayed is about when its primary stopped.
_SERVING_SINCE = """
SELECT extract(epoch FROM greatest(pg_postmaster_start_time(), stats_reset, pg_last_xact_replay_timestamp()))::float8
FROM pg_stat_archiver
"""
_MINUTES = "SELECT * FROM treadle.figures WHERE minute >= floor($1::float8 / 60) * 60 AND minute < 'infinity'"
_LIMIT_USE = """
SELECT key, running, rate_opens_at, held_until
FROM treadle.now(), jsonb_each($1::json::jsonb), treadle.limit_use(key, value, now)
"""
_DOCUMENTS = "SELECT name, value, due_at FROM treadle.documents WHERE kind = $1"
_WORKERS = f"""
SELECT profile, started_at, seen_at,
    (SELECT count(*) FROM treadle.jobs WHERE worker = workers.id AND state = 'running')
FROM treadle.workers WHERE lease_ends_at > {_NOW} ORDER BY started_at
"""


class PostgresStore:
    def __init__(self, url: str, namespace: str, notifier: Notifier | None = None) -> None:
        self._db = Database(PostgresUrl.parse("url", url.partition("://")[2]), namespace, notifier)
        self._exchanger, self._claim_lister = Exchanger(self._db), ClaimLister(self._db)
        self.location = self._db.location

    def insert(self, jobs: Sequence[NewJob]) -> list[str]:
        return inserting.insert(self._db, jobs)

    def duplicates(self, jobs: Sequence[NewJob]) -> dict[str, str]:
        return inserting.duplicates(self._db, jobs)

    def submit(self, submissions: Sequence[Submission]) -> list[Accepted | Refused]:
        return quotas.submit(self._db, submissions)

    def insert_statements(self, jobs: Sequence[NewJob]) -> Statements:
        return transactional.insert_statements(self._db, jobs)

    def exchange(self, exchange: Exchange) -> Exchanged:
        return exchange_in_parts(exchange, self._exchanger.exchange)

    def heartbeat(self, worker: WorkerProfile, lease: float) -> float:
        [(now,)] = self._db.query(_HEARTBEAT, worker.id.encode(), FLOAT.encode(lease), msgspec.json.encode(worker))
        return float(now)

    def sign_off(self, worker: str) -> None:
        self._db.query(_SIGN_OFF, worker.encode())

    def claims(self, worker: str | None = None) -> list[Claim]:
        return self._claim_lister.claims(worker)

    def abandoned(self, except_of: Sequence[str] = ()) -> list[JobRecord]:
        return msgspec.convert(self._db.query(_ABANDONED, array(TEXT, except_of)), list[JobRecord])

    def last_seen(self, workers: Sequence[str]) -> dict[str, float]:
        rows = self._db.query("SELECT id, seen_at FROM treadle.workers WHERE id = ANY ($1)", array(TEXT, workers))
        return {worker: float(seen_at) for worker, seen_at in rows}

    def serving_since(self) -> float:
        return float(self._db.query(_SERVING_SINCE)[0][0])

    def sweep(self, retention: float) -> bool:
        self._exchanger.fetch_expired = True
        parameters = FLOAT.encode(retention), self._db.server_notifies
        [(more, topics)] = self._db.query("SELECT * FROM treadle.sweep($1, $2)", *parameters)
        self._db.notify(set(map(Topic, topics)))
        return bool(more)

    def add_totals(self, totals: Totals) -> None:
        self._db.query("SELECT treadle.add_totals($1)::text", as_json(totals))

    def get(self, ids: Sequence[str]) -> list[JobRecord]:
        rows = self._db.query(f"SELECT {_RECORD} FROM treadle.jobs WHERE id = ANY ($1)", array(TEXT, ids))
        by_id = {job.id: job for job in msgspec.convert(rows, list[JobRecord])}
        return [by_id[job_id] for job_id in ids if job_id in by_id]

    def summaries(self, ids: Sequence[str]) -> list[JobSummary]:
        return listing.summaries(self._db, ids)

    def states(self, ids: Sequence[str]) -> dict[str, State]:
        rows = self._db.query("SELECT id, state::text FROM treadle.jobs WHERE id = ANY ($1)", array(TEXT, ids))
        return {job_id: State(state) for job_id, state in rows}

    def find(self, where: Filter, limit: int, before: int | None = None) -> list[tuple[int, str]]:
        return listing.find(self._db, where, limit, before)

    def counts(self, tenant: str | None = None) -> list[Count]:
        return counts.counts(self._db, tenant)

    def workers(self) -> list[WorkerRecord]:
        live = []
        for profile, *rest in self._db.query(_WORKERS):
            with suppress(ValueError):  # Its next heartbeat replaces a damaged profile.
                live.append(WorkerRecord(msgspec.json.decode(profile, type=WorkerProfile), *rest))
        return live

    def paused(self) -> set[str]:
        return {queue for (queue,) in self._db.query("SELECT queue FROM treadle.paused")}

    def tally(self, where: Filter) -> dict[State, int]:
        return listing.tally(self._db, where)

    def upstream(self, id: str) -> list[str]:
        sql = "SELECT ARRAY(SELECT upstream FROM treadle.edges WHERE dependent = $1 ORDER BY position)"
        return list(self._db.query(sql, id.encode())[0][0])

    def blockers(self, ids: Sequence[str]) -> dict[str, Blocker]:
        return dependencies.blockers(self._db, ids)

    def lost_upstream(self, ids: Sequence[str]) -> dict[str, list[str]]:
        return dependencies.lost_upstream(self._db, ids)

    def limit_use(self, rules: Mapping[str, LimitRule]) -> dict[str, LimitUse]:
        return {key: LimitUse(*use) for key, *use in self._db.query(_LIMIT_USE, as_json(dict(rules)))}

    def tenants(self, names: Sequence[str] | None = None) -> list[TenantRecord]:
        return tenants.records(self._db, names)

    def backlog(self) -> list[Backlog]:
        return [Backlog(*row) for row in self._db.query("SELECT * FROM treadle.backlog()")]

    def causes(self, tenant: str | None = None) -> list[Cause]:
        return counts.causes(self._db, tenant)

    def lasting_totals(self) -> dict[str, float]:
        return dict(self._db.query("SELECT name, value FROM treadle.figures WHERE minute = 'infinity'"))

    def minutes(self, since: float) -> dict[float, dict[str, float]]:
        found: dict[float, dict[str, float]] = {}
        for minute, name, value in self._db.query(_MINUTES, FLOAT.encode(since)):
            found.setdefault(minute, {})[name] = value
        return found

    def cancel(self, ids: Sequence[str], states: Collection[State]) -> int:
        return self._operate("cancel", ids, states, {Topic.JOBS, Topic.RESULTS, Topic.REVOCATIONS})

    def retry(self, ids: Sequence[str], states: Collection[State]) -> int:
        return self._operate("retry", ids, states, {Topic.JOBS, Topic.RESULTS})

    def delete(self, ids: Sequence[str], states: Collection[State]) -> int:
        return self._operate("delete", ids, states, {Topic.JOBS, Topic.RESULTS, Topic.REVOCATIONS})

    def set_paused(self, queue: str, paused: bool) -> None:
        if paused:
            self._db.query("INSERT INTO treadle.paused VALUES ($1) ON CONFLICT DO NOTHING", queue.encode())
        else:
            self._db.write(
                {Topic.JOBS}, self._db.statement("DELETE FROM treadle.paused WHERE queue = $1", queue.encode())
            )

    def set_tenant(self, name: str, settings: Mapping[str, int | None]) -> None:
        sql = "SELECT treadle.set_tenant($1, $2::json::jsonb)::text"
        self._db.write({Topic.JOBS}, self._db.statement(sql, name.encode(), as_json(dict(settings))))

    def documents(self, kind: Kind, names: Sequence[str] | None = None) -> list[Document]:
        if names is None:
            rows = self._db.query(f"{_DOCUMENTS} ORDER BY name", kind.encode())
        else:
            rows = self._db.query(f"{_DOCUMENTS} AND name = ANY ($2) ORDER BY name", kind.encode(), array(TEXT, names))
        return [Document(*row) for row in rows]

    def soonest(self, kind: Kind, limit: int) -> list[Document]:
        sql = f"{_DOCUMENTS} AND due_at IS NOT NULL ORDER BY due_at LIMIT $2"
        return [Document(*row) for row in self._db.query(sql, kind.encode(), BIGINT.encode(limit))]

    def swap(self, kind: Kind, swaps: Sequence[Swap]) -> list[bool]:
        topics = {Topic.JOBS if swap.job else Topic.SCHEDULES for swap in swaps if swap.job or kind is Kind.SCHEDULE}
        change = self._db.statement("SELECT treadle.swap($1, $2)", kind.encode(), as_json(swaps))
        changed = {name for (name,) in self._db.write(topics, change)[0]}
        return [swap.name in changed for swap in swaps]

    def listen(self, topics: Collection[Topic]) -> Listener:
        if not self._db.notifier:
            return PostgresListener(self._db, topics)
        listener = self._db.notifier.listen(topics)
        # Only the server knows when a caller's own transaction commits, so it still notifies the jobs enqueued there.
        return MergedListener(listener, PostgresListener(self._db, {Topic.JOBS})) if Topic.JOBS in topics else listener

    def now(self) -> float:
        return float(self._db.query("SELECT treadle.now()")[0][0])

    def advance_clock(self, seconds: float) -> None:
        sql = "UPDATE treadle.meta SET clock_shift = clock_shift + $1"
        self._db.write(set(Topic), self._db.statement(sql, FLOAT.encode(seconds)))

    def exists(self) -> bool:
        return self._db.exists()

    def migrate(self) -> tuple[int, int]:
        return self._db.migrate()

    def diagnose(self) -> list[Finding]:
        return [*doctor.diagnose(self._db), *(self._db.notifier.diagnose() if self._db.notifier else [])]

    def close(self) -> None:
        self._db.close()
        if self._db.notifier:
            self._db.notifier.close()

    def _operate(self, verb: str, ids: Sequence[str], states: Collection[State], topics: set[Topic]) -> int:
        change = self._db.statement(f"SELECT treadle.{verb}($1, $2)", array(TEXT, ids), array(TEXT, states))
        return int(self._db.write(topics, change, self._db.statement(inserting.FOLLOW_UP))[0][0][0])
