"""The store protocol on Redis. `Store` has each method's contract, and each is one script in `lua/`."""

import logging
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress

import msgspec

from treadle._store.parts import exchange_in_parts, parts_of
from treadle._store.protocol import Listener, Steps
from treadle._store.records import (
    Claim,
    Count,
    Demand,
    Exchange,
    Exchanged,
    Filter,
    Finding,
    JobRecord,
    NewJob,
    Note,
    Settlement,
    State,
    Topic,
    WorkerProfile,
    WorkerRecord,
)
from treadle._store.redis import doctor, wire
from treadle._store.redis.failures import explain
from treadle._store.redis.listener import Subscriber
from treadle._store.redis.scripts import FORMAT, Scripts, text
from treadle._store.redis.server import FAILURES, Server
from treadle._store.redis.url import RedisUrl
from treadle.errors import InvalidOption

log = logging.getLogger("treadle.store")

DAMAGED = "its record in the store is damaged"
_decode = msgspec.msgpack.decode


class RedisStore:
    def __init__(self, url: str, namespace: str) -> None:
        self._server, self._namespace = Server(RedisUrl.parse("url", url)), namespace
        self.location = self._server.url.location + ("" if namespace == "treadle" else f" (namespace {namespace})")
        self._scripts = Scripts(self._server, namespace, self.location)
        self._read, self._write = self._scripts.read, self._scripts.write
        self._last_queue = ""

    def insert(self, jobs: Sequence[NewJob]) -> list[str]:
        return [job_id for part in parts_of(jobs) for job_id in self._insert(part)]

    def enlist(self, jobs: Sequence[NewJob]) -> Steps:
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
        jobs = map(wire.stored, (record for records in self._read("claims", worker) for record in records))
        return [Claim(job.id, job.token, job.queue, job.revoked) for job in jobs if job and job.token]

    def abandoned(self) -> list[JobRecord]:
        ids, records, payloads, *values = self._write("abandoned")
        # One that has lost its payload is rescued like any other, so that the next claim makes it dead.
        return list(wire.records([ids, records, [payload or b"" for payload in payloads], *values]))

    def sweep(self, retention: float) -> bool:
        return bool(self._write("sweep", retention))

    def get(self, ids: Sequence[str]) -> list[JobRecord]:
        return list(wire.records(self._read("get", list(ids))))

    def states(self, ids: Sequence[str]) -> dict[str, State]:
        return {job.id: job.state for job in map(wire.stored, self._read("states", list(ids))) if job}

    def find(self, where: Filter, limit: int, before: int | None = None) -> list[tuple[int, str]]:
        request = msgspec.structs.asdict(where) | {"limit": limit, "before": before}
        return [(position, text(job_id)) for position, job_id in self._read("find", request)]

    def counts(self, tenant: str | None = None) -> list[Count]:
        totals: Counter[tuple[str, str, State]] = Counter()
        for jobs, *names in self._read("counts", tenant):
            with suppress(ValueError):  # A state that only a later release knows.
                state, queue, task = map(text, names)
                totals[queue, task, State(state)] += jobs
        return [Count(*kind, jobs) for kind, jobs in sorted(totals.items()) if jobs]

    def workers(self) -> list[WorkerRecord]:
        live = []
        for record, running in self._read("workers"):
            with suppress(ValueError):  # Its next heartbeat replaces a record that is lost or damaged.
                worker = _decode(record or b"", type=wire.Worker)
                profile = msgspec.json.decode(worker.profile, type=WorkerProfile)
                live.append(WorkerRecord(profile, worker.started_at, worker.seen_at, running))
        return sorted(live, key=lambda worker: worker.started_at)

    def paused(self) -> set[str]:
        return set(map(text, self._read("paused")))

    def cancel(self, ids: Sequence[str], states: Collection[State]) -> int:
        return self._operate("cancel", ids, states)

    def retry(self, ids: Sequence[str], states: Collection[State]) -> int:
        return self._operate("retry", ids, states)

    def delete(self, ids: Sequence[str], states: Collection[State]) -> int:
        return self._operate("delete", ids, states)

    def set_paused(self, queue: str, paused: bool) -> None:
        self._write("set_paused", (queue, paused))

    def listen(self, topics: Collection[Topic]) -> Listener:
        subscriber = Subscriber(self._server, self._namespace, topics)
        try:
            subscriber.subscribe()
        except FAILURES as error:
            raise explain(error, self._server.url, self._namespace) from None
        return subscriber

    def now(self) -> float:
        return _decode(self._read("now"), type=float)

    def advance_clock(self, seconds: float) -> None:
        self._write("advance_clock", seconds)

    def migrate(self) -> tuple[int, int]:
        before = int((self._write("migrate") or b"0").split()[0])
        return before, max(before, FORMAT)

    def diagnose(self) -> list[Finding]:
        return list(doctor.diagnose(self._server, self._scripts, self._namespace, self.location))

    def close(self) -> None:
        self._server.close()

    def _insert(self, jobs: Sequence[NewJob]) -> list[str]:
        ids = [job.id for job in jobs]
        for number, substitute in self._write("insert", [wire.draft(job) for job in jobs]):
            ids[number - 1] = text(substitute)
        return ids

    def _exchange(self, exchange: Exchange) -> Exchanged:
        request = wire.request(exchange, self._last_queue)
        reply, ids, records, payloads, metas, histories = self._write("exchange", request)
        answer = _decode(reply, type=Exchanged)
        jobs = list(map(wire.claimed, records, payloads, metas, histories))
        answer.jobs = [job for job in jobs if job is not None]
        if answer.jobs:
            self._last_queue = answer.jobs[-1].queue
        if exchange.demand and len(answer.jobs) < len(jobs):
            damaged = {text(job_id): past for job_id, past, job in zip(ids, histories, jobs, strict=True) if not job}
            self._give_up(damaged, exchange.demand, answer)
        return answer

    def _give_up(self, histories: dict[str, bytes | None], demand: Demand, answer: Exchanged) -> None:
        """Make dead the claimed jobs that turned out to be unreadable. Held jobs move up into their slots."""
        dead = [Settlement(job_id, demand.token, State.DEAD, past, error=DAMAGED) for job_id, past in histories.items()]
        started = [Note(job.id, demand.token, answer.now) for job in answer.jobs[: demand.slots]]
        self.exchange(Exchange(dead, notes=started))
        answer.next_due = answer.now
        for job_id in histories:
            log.error("Job %r is damaged in the store, and is now dead. Run `treadle doctor`.", job_id)

    def _operate(self, script: str, ids: Sequence[str], states: Collection[State]) -> int:
        return int(self._write(script, {"ids": list(ids), "states": list(states)}))
