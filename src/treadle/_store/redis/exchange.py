"""An exchange, which is one run of exchange.lua, and what a handle remembers from one to the next."""

import logging

import msgspec

from treadle._model.records import (
    DAMAGED_CAUSE,
    ClaimRequest,
    Exchange,
    Exchanged,
    ProgressUpdate,
    Settlement,
    State,
)
from treadle._store.parts import exchange_in_parts
from treadle._store.protocol import EXPIRED_BATCH
from treadle._store.redis.codec import draft, readable_jobs, string
from treadle._store.redis.database import Database

log = logging.getLogger("treadle.store")

DAMAGED = "its record in the store is damaged"
_NOTHING = (None,) * 9


class Exchanger:
    def __init__(self, db: Database) -> None:
        self._db = db
        self._last_queue = ""
        self.fetch_expired = True  # Each sweep sets this again (E4).

    def exchange(self, exchange: Exchange) -> Exchanged:
        encoded = _encode(exchange, self._last_queue, self.fetch_expired)
        reply, *claimed = self._db.write("exchange", encoded)
        answer = msgspec.msgpack.decode(reply, type=Exchanged)
        damaged: dict[str, bytes | None] = {}
        answer.jobs, answer.unkeyed, answer.expired = (readable_jobs(jobs, damaged) if jobs else [] for jobs in claimed)
        if encoded["claim_request"]:
            self.fetch_expired &= len(answer.expired) >= EXPIRED_BATCH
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
        exchange_in_parts(Exchange(dead, updates=started), self.exchange)
        answer.next_due = answer.now
        for job_id in histories:
            log.error("Job %r is damaged in the store, and is now dead. Run `treadle doctor`.", job_id)


def _encode(e: Exchange, last_queue: str, fetch_expired: bool) -> dict[str, object]:
    updates = [(u.id, u.token, u.started_at, string(u.progress), string(u.log), u.lent or None) for u in e.updates]
    request = e.request if e.request and e.request.wanted else None
    return {
        "updates": updates,
        "settlements": [_settlement(each) for each in e.settlements],
        "releases": e.releases + e.keyed,
        "claim_request": request and _claim_request(request, last_queue, fetch_expired),
    }


def _claim_request(request: ClaimRequest, last_queue: str, fetch_expired: bool) -> dict[str, object]:
    queues = request.queues and sorted(set(request.queues), key=lambda queue: (queue <= last_queue, queue))
    return msgspec.structs.asdict(request) | {
        "queues": queues,
        "limits": request.limits or None,
        "last_queue": last_queue,
        "fetch_expired": EXPIRED_BATCH if fetch_expired else None,
    }


def _settlement(s: Settlement) -> tuple[object, ...]:
    """Return the arguments of `settle` in settling.lua. A first attempt that went well needs only the first few."""
    start = s.id, s.token, s.state, string(s.history), string(s.result)
    counters = s.failures or None, s.interruptions or None, s.crashes or None
    rest = *counters, s.delay, s.error, string(s.progress), s.followup and draft(s.followup), s.hold, s.cause
    return start if rest == _NOTHING else start + rest
