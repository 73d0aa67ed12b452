"""The store protocol on Redis. `Store` has each method's contract, and each is one script in `lua/`."""

import logging
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from operator import attrgetter
from typing import Any

import msgspec

from treadle._model.filters import Filter
from treadle._model.records import (
    DAMAGED_CAUSE,
    Accepted,
    Backlog,
    Blocker,
    Cause,
    Claim,
    Claimed,
    ClaimRequest,
    Count,
    Document,
    Exchange,
    Exchanged,
    Finding,
    JobRecord,
    JobSummary,
    Kind,
    LimitRule,
    LimitUse,
    NewJob,
    ProgressUpdate,
    Refused,
    Settlement,
    State,
    Submission,
    Swap,
    TenantRecord,
    Topic,
    Totals,
    WorkerProfile,
    WorkerRecord,
)
from treadle._model.urls.redis import RedisUrl
from treadle._store.parts import exchange_in_parts, parts_of
from treadle._store.protocol import BATCH, EXPIRED_BATCH, Listener, Statements
from treadle._store.redis import codec, doctor, edges, listing
from treadle._store.redis.connection import FAILURES, Server
from treadle._store.redis.durability import read_info
from treadle._store.redis.notify import RedisListener
from treadle._store.redis.scripts import FORMAT, Scripts, text
from treadle.errors import InvalidOption

log = logging.getLogger("treadle.store")

DAMAGED = "its record in the store is damaged"
_decode = msgspec.msgpack.decode
_upstream = attrgetter("after")


class RedisStore:
    def __init__(self, url: str, namespace: str) -> None:
        self._server = Server(RedisUrl.parse("url", url), namespace)
        self.location = self._server.location
        self._scripts = Scripts(self._server, durable=self._server.url.durable)
        self._read, self._write = self._scripts.read, self._scripts.write
        self._last_queue = ""
        self._fetch_expired = True

    def insert(self, jobs: Sequence[NewJob]) -> list[str]:
        if any(map(_upstream, jobs)):
            return edges.insert(self._scripts, jobs)
        ids = []
        for part in parts_of(jobs):
            ids += codec.ids(part, self._write("insert", [codec.draft(job) for job in part]))
        return ids

    def duplicates(self, jobs: Sequence[NewJob]) -> dict[str, str]:
        names = ("tenant", "task", "idempotency_key", "unique_key")
        keys = [{name: value for name in names if (value := getattr(job, name))} for job in jobs]
        kept = self._read("duplicates", keys)
        return {job.id: text(job_id) for job, job_id in zip(jobs, kept, strict=True) if job_id}

    def submit(self, submissions: Sequence[Submission]) -> list[Accepted | Refused]:
        answers = _decode(self._write("submit", [codec.submission(each) for each in submissions]))
        return [Refused(**{"retry_in": None} | each) if "quota" in each else Accepted(**each) for each in answers]

    def insert_statements(self, jobs: Sequence[NewJob]) -> Statements:
        raise InvalidOption(
            "connection= needs a PostgreSQL or SQLite store: Redis cannot take part in your transaction. "
            "Enqueue after the commit instead, with an idempotency_key so that trying again is safe."
        )

    def exchange(self, exchange: Exchange) -> Exchanged:
        return exchange_in_parts(exchange, self._exchange)

    def heartbeat(self, worker: WorkerProfile, lease: float) -> float:
        profile = msgspec.json.encode(worker).decode()
        return _decode(self._write("heartbeat", (worker.id, profile, lease)), type=float)

    def sign_off(self, worker: str) -> None:
        self._write("sign_off", worker)

    def claims(self, worker: str | None = None) -> list[Claim]:
        jobs = map(codec.stored, (record for records in self._read("claims", worker) for record in records))
        return [Claim(job.id, job.token, job.queue, job.revoked) for job in jobs if job and job.token]

    def abandoned(self, except_of: Sequence[str] = ()) -> list[JobRecord]:
        ids, records, payloads, *values = self._write("abandoned", list(except_of))
        # A job that has lost its payload is rescued like any other, so that the next claim makes it dead.
        return list(codec.records([ids, records, [payload or b"" for payload in payloads], *values]))

    def last_seen(self, workers: Sequence[str]) -> dict[str, float]:
        return dict(_decode(self._read("last_seen", list(workers)), type=list[tuple[str, float]]))

    def serving_since(self) -> float:
        try:
            info = read_info(self._server.call, "server")
        except FAILURES as error:
            raise self._server.explain(error) from None
        if not {"server_time_usec", "uptime_in_seconds"} <= info.keys():
            return 0.0  # Workers then know of a restart only from their own failed calls.
        # Redis reports its start in whole seconds. This rounds up, in case a worker was seen within that second.
        return float(int(info["server_time_usec"]) // 1_000_000 - int(info["uptime_in_seconds"]) + 1)

    def sweep(self, retention: float) -> bool:
        self._fetch_expired = True
        return bool(self._write("sweep", retention))

    def add_totals(self, totals: Totals) -> None:
        self._write("add_totals", totals)

    def get(self, ids: Sequence[str]) -> list[JobRecord]:
        return list(codec.records(self._read("get", list(ids))))

    def summaries(self, ids: Sequence[str]) -> list[JobSummary]:
        return listing.summaries(self._scripts, ids)

    def states(self, ids: Sequence[str]) -> dict[str, State]:
        return {job.id: job.state for job in map(codec.stored, self._read("states", list(ids))) if job}

    def find(self, where: Filter, limit: int, before: int | None = None) -> list[tuple[int, str]]:
        return listing.find(self._scripts, where, limit, before)

    def counts(self, tenant: str | None = None) -> list[Count]:
        return listing.counts(self._scripts, Filter(tenant=tenant))

    def workers(self) -> list[WorkerRecord]:
        live = []
        for record, running in self._read("workers"):
            with suppress(ValueError):  # Its next heartbeat replaces a record that is lost or damaged.
                worker = _decode(record or b"", type=codec.Worker)
                profile = msgspec.json.decode(worker.profile, type=WorkerProfile)
                live.append(WorkerRecord(profile, worker.started_at, worker.seen_at, running))
        return sorted(live, key=lambda worker: worker.started_at)

    def paused(self) -> set[str]:
        return set(map(text, self._read("paused")))

    def tally(self, where: Filter) -> dict[State, int]:
        return listing.tally(self._scripts, where)

    def upstream(self, id: str) -> list[str]:
        ids: list[str] = []
        while page := self._read("upstream", (id, len(ids))):
            ids += map(text, page)
            if len(page) < BATCH:
                break
        return ids

    def blockers(self, ids: Sequence[str]) -> dict[str, Blocker]:
        found = self._read("blockers", list(ids))
        return {text(id): Blocker(text(other), State(text(state)), left) for id, other, state, left in found}

    def lost_upstream(self, ids: Sequence[str]) -> dict[str, list[str]]:
        jobs = filter(None, map(codec.stored, self._read("states", list(ids))))
        waiting = [job.id for job in jobs if job.state is State.CANCELLED and job.blocked and not job.allow_failed]
        return {job_id: lost for job_id in waiting if (lost := self._cancelled_or_deleted(self.upstream(job_id)))}

    def limit_use(self, rules: Mapping[str, LimitRule]) -> dict[str, LimitUse]:
        return {text(key): _decode(use, type=LimitUse) for key, use in self._read("limit_use", dict(rules))}

    def tenants(self, names: Sequence[str] | None = None) -> list[TenantRecord]:
        if names is None:
            names = sorted({text(name) for some in self._read("tenant_names") for name in some})
        batches = (self._read("tenants", list(names[start : start + BATCH])) for start in range(0, len(names), BATCH))
        return [_decode(record, type=TenantRecord) for batch in batches for record in batch]

    def backlog(self) -> list[Backlog]:
        return sorted(_decode(self._read("backlog"), type=list[Backlog]), key=attrgetter("queue", "tenant"))

    def causes(self, tenant: str | None = None) -> list[Cause]:
        causes = []
        for name, jobs, first, last in self._read("causes", tenant):
            task, _, cause = text(name).partition("\0")
            causes.append(Cause(task, cause, jobs, float(first), float(last)))
        return causes

    def lasting_totals(self) -> dict[str, float]:
        return _totals(self._read("lasting_totals"))

    def minutes(self, since: float) -> dict[float, dict[str, float]]:
        return {float(start): _totals(totals) for start, totals in self._read("minutes", since)}

    def cancel(self, ids: Sequence[str], states: Collection[State]) -> int:
        return int(self._write("cancel", {"ids": list(ids), "states": list(states)}))

    def retry(self, ids: Sequence[str], states: Collection[State]) -> int:
        return int(self._write("retry", {"ids": list(ids), "states": list(states)}))

    def delete(self, ids: Sequence[str], states: Collection[State]) -> int:
        return int(self._write("delete", {"ids": list(ids), "states": list(states)}))

    def set_paused(self, queue: str, paused: bool) -> None:
        self._write("set_paused", (queue, paused))

    def set_tenant(self, name: str, settings: Mapping[str, int | None]) -> None:
        self._write("set_tenant", (name, list(settings.items())))

    def documents(self, kind: Kind, names: Sequence[str] | None = None) -> list[Document]:
        documents = self._documents(kind, names=None if names is None else list(set(names)))
        return sorted(documents, key=attrgetter("name"))

    def soonest(self, kind: Kind, limit: int) -> list[Document]:
        return self._documents(kind, soonest=limit)

    def swap(self, kind: Kind, swaps: Sequence[Swap]) -> list[bool]:
        return [bool(made) for made in self._write("swap", {"kind": kind, "swaps": list(map(codec.swap, swaps))})]

    def listen(self, topics: Collection[Topic]) -> Listener:
        listener = RedisListener(self._server, topics)
        try:
            listener.subscribe()
        except FAILURES as error:
            raise self._server.explain(error) from None
        return listener

    def now(self) -> float:
        return _decode(self._read("now"), type=float)

    def advance_clock(self, seconds: float) -> None:
        self._write("advance_clock", seconds)

    def exists(self) -> bool:
        return bool(self._read("exists"))

    def migrate(self) -> tuple[int, int]:
        before = int((self._write("migrate") or b"0").split()[0])
        return before, max(before, FORMAT)

    def diagnose(self) -> list[Finding]:
        return list(doctor.diagnose(self._server))

    def close(self) -> None:
        self._server.close()

    def _exchange(self, exchange: Exchange) -> Exchanged:
        encoded = codec.exchange(exchange, self._last_queue, self._fetch_expired)
        reply, *claimed = self._write("exchange", encoded)
        answer = _decode(reply, type=Exchanged)
        damaged: dict[str, bytes | None] = {}
        answer.jobs, answer.unkeyed, answer.expired = (_readable(jobs, damaged) if jobs else [] for jobs in claimed)
        if encoded["claim_request"]:
            self._fetch_expired &= len(answer.expired) >= EXPIRED_BATCH
        if answer.jobs:
            self._last_queue = answer.jobs[-1].queue
        if exchange.request and damaged:
            self._make_dead(damaged, exchange.request, answer)
        return answer

    def _make_dead(self, histories: dict[str, bytes | None], request: ClaimRequest, answer: Exchanged) -> None:
        """Make dead the claimed jobs that are unreadable (C6). Prefetched jobs move up into their slots."""
        dead = [
            Settlement(job_id, request.token, State.DEAD, past, error=DAMAGED, cause=DAMAGED_CAUSE)
            for job_id, past in histories.items()
        ]
        started = [ProgressUpdate(job.id, request.token, answer.now) for job in answer.jobs[: request.slots]]
        self.exchange(Exchange(dead, updates=started))
        answer.next_due = answer.now
        for job_id in histories:
            log.error("Job %r is damaged in the store, and is now dead. Run `treadle doctor`.", job_id)

    def _cancelled_or_deleted(self, ids: list[str]) -> list[str]:
        states: dict[str, State] = {}
        for start in range(0, len(ids), BATCH):
            states |= self.states(ids[start : start + BATCH])
        return [job_id for job_id in ids if states.get(job_id) in (None, State.CANCELLED)]

    def _documents(self, kind: Kind, **which: object) -> list[Document]:
        found = self._read("documents", {"kind": kind, **which})
        return [Document(text(name), value, due_at and float(due_at)) for name, value, due_at in found]


def _readable(columns: Sequence[Sequence[Any]], damaged: dict[str, bytes | None]) -> list[Claimed]:
    """Return the claimed jobs that can be decoded, and add the histories of the others to `damaged`."""
    ids, records, payloads, metas, histories = columns
    jobs = list(map(codec.claimed, records, payloads, metas, histories))
    readable = [job for job in jobs if job is not None]
    if len(readable) < len(jobs):
        damaged |= {text(job_id): past for job_id, past, job in zip(ids, histories, jobs, strict=True) if not job}
    return readable


def _totals(pairs: Sequence[bytes]) -> dict[str, float]:
    return dict(zip(map(text, pairs[::2]), map(float, pairs[1::2]), strict=True))
