"""The store protocol on SQLite. `Store` has each method's contract."""

from collections.abc import Collection, Sequence

import msgspec

from treadle._store.protocol import BATCH, Listener, Steps
from treadle._store.records import (
    EXPIRED,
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
from treadle._store.sqlite import claiming, doctor, enlisting, inserting, listing, rows, settling
from treadle._store.sqlite.database import Database
from treadle._store.sqlite.ring import Ring
from treadle._store.sqlite.rows import RECORD, as_list
from treadle._store.sqlite.url import SqliteUrl

_BY_ID = "id IN (SELECT value FROM json_each(?))"
# The plus keeps the planner off the index on state.
_CHOSEN = f"{_BY_ID} AND +state IN (SELECT value FROM json_each(?))"
_CANCELLED = "state = 'cancelled', finished_at = ?, error = ?, unique_key = NULL, parked_on = NULL"
_CANCEL = f"UPDATE treadle_jobs SET {_CANCELLED}, revoked = worker IS NOT NULL WHERE {_CHOSEN}"
_REVIVE = f"""
UPDATE treadle_jobs SET failures = 0, interruptions = 0, crashes = 0, error = NULL, expires_at = NULL
WHERE finished_at IS NOT NULL AND {_CHOSEN}
"""
_RETRY = f"UPDATE treadle_jobs SET state = 'pending', run_at = ?, finished_at = NULL WHERE {_CHOSEN}"
_EXPIRE = f"""
UPDATE treadle_jobs SET {_CANCELLED} WHERE seq IN (
    SELECT seq FROM treadle_jobs INDEXED BY treadle_expiring
    WHERE expires_at <= ? AND finished_at IS NULL AND worker IS NULL LIMIT {BATCH}
)
"""
_PRUNE = f"""
DELETE FROM treadle_jobs WHERE seq IN (
    SELECT seq FROM treadle_jobs INDEXED BY treadle_prunable
    WHERE state IN ('completed', 'cancelled') AND finished_at <= ? LIMIT {BATCH}
)
"""
_FORGET_WORKERS = """
DELETE FROM treadle_workers
WHERE lease_ends_at <= ? AND NOT EXISTS (SELECT 1 FROM treadle_jobs WHERE worker = treadle_workers.id)
"""
_HEARTBEAT = """
INSERT INTO treadle_workers VALUES (?, ?, ?, ?, ?)
ON CONFLICT (id) DO UPDATE
SET seen_at = excluded.seen_at, lease_ends_at = excluded.lease_ends_at, profile = excluded.profile
"""
_CLAIMS = "SELECT id, token, queue, revoked FROM treadle_jobs INDEXED BY treadle_claimed WHERE worker"
_LOST = "worker IS NOT NULL AND worker IN (SELECT id FROM treadle_workers WHERE lease_ends_at <= ?)"
_ABANDONED = f"SELECT {RECORD}, seq FROM treadle_jobs INDEXED BY treadle_claimed WHERE {_LOST} LIMIT {BATCH}"
_RELEASE_LOST = f"{settling.RELEASE} WHERE seq IN (SELECT value FROM json_each(?)) AND {_LOST}"
_WORKERS = """
SELECT id, profile, started_at, seen_at,
    (SELECT count(*) FROM treadle_jobs WHERE worker = treadle_workers.id AND +state = 'running')
FROM treadle_workers WHERE lease_ends_at > ? ORDER BY started_at
"""


class SqliteStore:
    def __init__(self, url: SqliteUrl, namespace: str) -> None:
        self._db = Database(url, namespace)
        self._namespace, self._ring = namespace, Ring()
        self.location = self._db.location if namespace == "treadle" else f"{self._db.location} (namespace {namespace})"

    def insert(self, jobs: Sequence[NewJob]) -> list[str]:
        with self._db.write() as tx:
            return inserting.insert(tx, jobs)

    def enlist(self, jobs: Sequence[NewJob]) -> Steps:
        ids = yield from enlisting.enlist(jobs, self._db.path, self._namespace)
        # Nothing tells of the caller's commit. But it has the write lock, so a worker that wakes now claims just after.
        self._db.ringer.ring({Topic.JOBS})
        return ids

    def exchange(self, exchange: Exchange) -> Exchanged:
        # A claim alone needs no flush: whatever loses it also ends the worker, which is on the same host.
        with self._db.write(flush=bool(exchange.settlements)) as tx:
            settling.note(tx, exchange.notes)
            answer = Exchanged(tx.now, refused=settling.settle(tx, exchange.settlements))
            settling.release(tx, exchange.releases)
            answer.next_due = claiming.promote(tx)
            if (demand := exchange.demand) and demand.slots + demand.ahead:
                picked = claiming.claim(tx, demand, self._ring)
                answer.jobs = picked.jobs
                if picked.cut_short:
                    answer.next_due = tx.now
        return answer

    def heartbeat(self, worker: WorkerProfile, lease: float) -> float:
        with self._db.write(flush=False) as tx:
            tx.execute(_HEARTBEAT, worker.id, tx.now, tx.now, tx.now + lease, msgspec.json.encode(worker))
        return tx.now

    def sign_off(self, worker: str) -> None:
        with self._db.write(flush=False) as tx:
            tx.execute("UPDATE treadle_workers SET lease_ends_at = 0 WHERE id = ?", worker)

    def claims(self, worker: str | None = None) -> list[Claim]:
        with self._db.read() as tx:
            found = tx.execute(f"{_CLAIMS} IS NOT NULL") if worker is None else tx.execute(f"{_CLAIMS} = ?", worker)
            return [Claim(job_id, token, queue, bool(revoked)) for job_id, token, queue, revoked in found]

    def abandoned(self) -> list[JobRecord]:
        with self._db.read() as tx:
            found = {row[-1]: rows.record(row) for row in tx.execute(_ABANDONED, tx.now)}
        if unreadable := [seq for seq, job in found.items() if job is None]:
            with self._db.write(flush=False) as tx:  # Nobody can settle these. The next claim decides their fate.
                tx.execute(_RELEASE_LOST, as_list(unreadable), tx.now)
                tx.topics.add(Topic.JOBS)
        return [job for job in found.values() if job]

    def sweep(self, retention: float) -> bool:
        with self._db.write(flush=False) as tx:
            if expired := tx.execute(_EXPIRE, tx.now, EXPIRED, tx.now).rowcount:
                tx.topics.add(Topic.RESULTS)
            if pruned := tx.execute(_PRUNE, tx.now - retention).rowcount:
                tx.execute("DELETE FROM treadle_counts WHERE jobs = 0")
            tx.execute(_FORGET_WORKERS, tx.now)
        return BATCH in (expired, pruned)

    def get(self, ids: Sequence[str]) -> list[JobRecord]:
        with self._db.read() as tx:
            found = tx.execute(f"SELECT {RECORD} FROM treadle_jobs WHERE {_BY_ID}", as_list(ids))
            by_id = {job.id: job for row in found if (job := rows.record(row))}
        return [by_id[job_id] for job_id in ids if job_id in by_id]

    def states(self, ids: Sequence[str]) -> dict[str, State]:
        with self._db.read() as tx:
            sql = f"SELECT id, state FROM treadle_jobs WHERE {_CHOSEN}"
            return {job_id: State(state) for job_id, state in tx.execute(sql, as_list(ids), as_list(State))}

    def find(self, where: Filter, limit: int, before: int | None = None) -> list[tuple[int, str]]:
        with self._db.read() as tx:
            return listing.find(tx, where, limit, before)

    def counts(self, tenant: str | None = None) -> list[Count]:
        of_tenant, parameters = ("", ()) if tenant is None else ("AND tenant = ?", (tenant,))
        sql = f"""
            SELECT CAST(queue AS TEXT), CAST(task AS TEXT), state, sum(jobs) FROM treadle_counts
            WHERE jobs > 0 AND state IN (SELECT value FROM json_each(?)) {of_tenant} GROUP BY 1, 2, 3
        """
        with self._db.read() as tx:
            found = tx.execute(sql, as_list(State), *parameters)
            return [Count(queue, task, State(state), jobs) for queue, task, state, jobs in found]

    def workers(self) -> list[WorkerRecord]:
        with self._db.read() as tx:
            return [worker for row in tx.execute(_WORKERS, tx.now) if (worker := rows.worker(row))]

    def paused(self) -> set[str]:
        with self._db.read() as tx:
            return {queue for (queue,) in tx.execute("SELECT queue FROM treadle_paused")}

    def cancel(self, ids: Sequence[str], states: Collection[State]) -> int:
        with self._db.write() as tx:
            tx.topics |= {Topic.RESULTS, Topic.REVOCATIONS}
            return tx.execute(_CANCEL, tx.now, None, as_list(ids), as_list(states)).rowcount

    def retry(self, ids: Sequence[str], states: Collection[State]) -> int:
        with self._db.write() as tx:
            tx.topics.add(Topic.JOBS)
            tx.execute(_REVIVE, as_list(ids), as_list(states))
            return tx.execute(_RETRY, tx.now, as_list(ids), as_list(states)).rowcount

    def delete(self, ids: Sequence[str], states: Collection[State]) -> int:
        with self._db.write() as tx:
            tx.topics |= {Topic.RESULTS, Topic.REVOCATIONS}
            return tx.execute(f"DELETE FROM treadle_jobs WHERE {_CHOSEN}", as_list(ids), as_list(states)).rowcount

    def set_paused(self, queue: str, paused: bool) -> None:
        with self._db.write() as tx:
            if paused:
                tx.execute("INSERT OR IGNORE INTO treadle_paused VALUES (?)", queue)
            else:
                tx.execute("DELETE FROM treadle_paused WHERE queue = ?", queue)
                tx.topics.add(Topic.JOBS)

    def listen(self, topics: Collection[Topic]) -> Listener:
        return self._db.listen(topics)

    def now(self) -> float:
        with self._db.read() as tx:
            return tx.now

    def advance_clock(self, seconds: float) -> None:
        with self._db.write(flush=False) as tx:
            tx.execute("UPDATE treadle_meta SET clock_shift = clock_shift + ?", seconds)
            tx.topics.add(Topic.JOBS)

    def migrate(self) -> tuple[int, int]:
        return self._db.migrate()

    def diagnose(self) -> list[Finding]:
        return list(doctor.diagnose(self._db))

    def close(self) -> None:
        self._db.close()
