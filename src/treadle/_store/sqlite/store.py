"""The store protocol on SQLite: the transaction that each call runs in. `Store` has each method's contract."""

from collections.abc import Collection, Mapping, Sequence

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
from treadle._model.urls.sqlite import SqliteUrl
from treadle._store.protocol import EXPIRED_BATCH, Listener, Statements
from treadle._store.sqlite import (
    aftermath,
    backlog,
    claiming,
    codec,
    counts,
    dependencies,
    doctor,
    documents,
    duplicates,
    inserting,
    leases,
    listing,
    operating,
    quotas,
    settling,
    sweeping,
    tenants,
    totals,
    transactional,
)
from treadle._store.sqlite.codec import LISTED, RECORD, as_list
from treadle._store.sqlite.database import Database
from treadle._store.sqlite.fairness import Ring
from treadle._store.sqlite.limits import Limit


class SqliteStore:
    def __init__(self, url: SqliteUrl, namespace: str) -> None:
        self._db = Database(url, namespace)
        self._namespace, self._ring = namespace, Ring()
        self._fetch_expired = True
        self.location = self._db.location if namespace == "treadle" else f"{self._db.location} (namespace {namespace})"

    def insert(self, jobs: Sequence[NewJob]) -> list[str]:
        with self._db.write() as tx:
            return inserting.insert(tx, jobs).ids

    def duplicates(self, jobs: Sequence[NewJob]) -> dict[str, str]:
        with self._db.read() as tx:
            return tx.run(duplicates.duplicates(jobs))

    def submit(self, submissions: Sequence[Submission]) -> list[Accepted | Refused]:
        with self._db.write() as tx:
            return quotas.submit(tx, submissions)

    def insert_statements(self, jobs: Sequence[NewJob]) -> Statements:
        ids = yield from transactional.insert_statements(jobs, self._db.path, self._namespace)
        # Nothing tells of the caller's commit. But it has the write lock, so a worker that wakes now claims just after.
        self._db.ringer.notify({Topic.JOBS})
        return ids

    def exchange(self, exchange: Exchange) -> Exchanged:
        # A claim alone needs no flush: whatever loses it also ends the worker, which is on the same host.
        with self._db.write(flush=bool(exchange.settlements)) as tx:
            settling.note(tx, exchange.updates)
            refused = settling.settle(tx, exchange.settlements)
            settling.release(tx, exchange.releases)
            settling.release_keyed(tx, exchange.keyed)
            frees = exchange.settlements or any(note.lent for note in exchange.updates)
            more = aftermath.follow_up(tx) if frees else dependencies.move_on(tx)
            due = claiming.promote(tx)
            answer = Exchanged(tx.now)
            if (request := exchange.request) and request.slots + request.prefetch:
                answer = claiming.claim(tx, request, self._ring, self._fetch_expired)
                self._fetch_expired &= len(answer.expired) >= EXPIRED_BATCH
        answer.refused = refused
        answer.next_due = tx.now if more else min(filter(None, (due, answer.next_due)), default=None)
        return answer

    def heartbeat(self, worker: WorkerProfile, lease: float) -> float:
        with self._db.write(flush=False) as tx:
            leases.renew(tx, worker, lease)
        return tx.now

    def sign_off(self, worker: str) -> None:
        with self._db.write(flush=False) as tx:
            leases.end(tx, worker)

    def claims(self, worker: str | None = None) -> list[Claim]:
        with self._db.read() as tx:
            return leases.claims(tx, worker)

    def abandoned(self, except_of: Sequence[str] = ()) -> list[JobRecord]:
        with self._db.read() as tx:
            found = leases.abandoned(tx, except_of)
        if unreadable := [seq for seq, job in found.items() if job is None]:
            with self._db.write(flush=False) as tx:  # Nobody can settle these. The next claim decides their fate.
                leases.release_abandoned(tx, unreadable)
        return [job for job in found.values() if job]

    def last_seen(self, workers: Sequence[str]) -> dict[str, float]:
        with self._db.read() as tx:
            return leases.last_seen(tx, workers)

    def serving_since(self) -> None:
        return None

    def sweep(self, retention: float) -> bool:
        self._fetch_expired = True
        with self._db.write(flush=False) as tx:
            return sweeping.sweep(tx, retention)

    def add_totals(self, added: Totals) -> None:
        with self._db.write(flush=False) as tx:
            totals.add(tx, added)

    def get(self, ids: Sequence[str]) -> list[JobRecord]:
        with self._db.read() as tx:
            found = tx.execute(f"SELECT {RECORD} FROM treadle_jobs WHERE id IN {LISTED}", as_list(ids))
            by_id = {job.id: job for row in found if (job := codec.record(row))}
        return [by_id[job_id] for job_id in ids if job_id in by_id]

    def summaries(self, ids: Sequence[str]) -> list[JobSummary]:
        with self._db.read() as tx:
            return listing.summaries(tx, ids)

    def states(self, ids: Sequence[str]) -> dict[str, State]:
        with self._db.read() as tx:
            sql = f"SELECT id, state FROM treadle_jobs WHERE {operating.CHOSEN}"
            return {job_id: State(state) for job_id, state in tx.execute(sql, as_list(ids), as_list(State))}

    def find(self, where: Filter, limit: int, before: int | None = None) -> list[tuple[int, str]]:
        with self._db.read() as tx:
            return listing.find(tx, where, limit, before)

    def counts(self, tenant: str | None = None) -> list[Count]:
        with self._db.read() as tx:
            return counts.counts(tx, tenant)

    def workers(self) -> list[WorkerRecord]:
        with self._db.read() as tx:
            return leases.workers(tx)

    def paused(self) -> set[str]:
        with self._db.read() as tx:
            return {queue for (queue,) in tx.execute("SELECT queue FROM treadle_paused")}

    def tally(self, where: Filter) -> dict[State, int]:
        with self._db.read() as tx:
            return listing.tally(tx, where)

    def upstream(self, id: str) -> list[str]:
        with self._db.read() as tx:
            return dependencies.upstream(tx, id)

    def blockers(self, ids: Sequence[str]) -> dict[str, Blocker]:
        with self._db.read() as tx:
            return dependencies.blockers(tx, ids)

    def lost_upstream(self, ids: Sequence[str]) -> dict[str, list[str]]:
        with self._db.read() as tx:
            return dependencies.lost_upstream(tx, ids)

    def limit_use(self, rules: Mapping[str, LimitRule]) -> dict[str, LimitUse]:
        with self._db.read() as tx:
            return {key: Limit(tx, key, rule).use() for key, rule in rules.items()}

    def tenants(self, names: Sequence[str] | None = None) -> list[TenantRecord]:
        with self._db.read() as tx:
            return tenants.records(tx, names)

    def backlog(self) -> list[Backlog]:
        with self._db.read() as tx:
            return backlog.backlog(tx)

    def causes(self, tenant: str | None = None) -> list[Cause]:
        with self._db.read() as tx:
            return counts.causes(tx, tenant)

    def lasting_totals(self) -> dict[str, float]:
        with self._db.read() as tx:
            return totals.lasting(tx)

    def minutes(self, since: float) -> dict[float, dict[str, float]]:
        with self._db.read() as tx:
            return totals.minutes(tx, since)

    def cancel(self, ids: Sequence[str], states: Collection[State]) -> int:
        with self._db.write() as tx:
            return operating.cancel(tx, ids, states)

    def retry(self, ids: Sequence[str], states: Collection[State]) -> int:
        with self._db.write() as tx:
            return operating.retry(tx, ids, states)

    def delete(self, ids: Sequence[str], states: Collection[State]) -> int:
        with self._db.write() as tx:
            return operating.delete(tx, ids, states)

    def set_paused(self, queue: str, paused: bool) -> None:
        with self._db.write() as tx:
            if paused:
                tx.execute("INSERT OR IGNORE INTO treadle_paused VALUES (?)", queue)
            else:
                tx.execute("DELETE FROM treadle_paused WHERE queue = ?", queue)
                tx.topics.add(Topic.JOBS)

    def set_tenant(self, name: str, settings: Mapping[str, int | None]) -> None:
        with self._db.write() as tx:
            tenants.change(tx, name, settings)

    def documents(self, kind: Kind, names: Sequence[str] | None = None) -> list[Document]:
        with self._db.read() as tx:
            return documents.read(tx, kind, names)

    def soonest(self, kind: Kind, limit: int) -> list[Document]:
        with self._db.read() as tx:
            return documents.soonest(tx, kind, limit)

    def swap(self, kind: Kind, swaps: Sequence[Swap]) -> list[bool]:
        with self._db.write() as tx:
            return [documents.swap(tx, kind, change) for change in swaps]

    def listen(self, topics: Collection[Topic]) -> Listener:
        return self._db.listen(topics)

    def now(self) -> float:
        with self._db.read() as tx:
            return tx.now

    def advance_clock(self, seconds: float) -> None:
        with self._db.write(flush=False) as tx:
            tx.execute("UPDATE treadle_meta SET clock_shift = clock_shift + ?", seconds)
            tx.topics.update(Topic)

    def exists(self) -> bool:
        return self._db.exists()

    def migrate(self) -> tuple[int, int]:
        return self._db.migrate()

    def diagnose(self) -> list[Finding]:
        return list(doctor.diagnose(self._db))

    def close(self) -> None:
        self._db.close()
