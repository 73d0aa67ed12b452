"""An exchange, which is one call of the procedure of that name, and what a handle remembers from one to the next."""

from itertools import groupby
from operator import attrgetter

import msgspec
from msgspec.structs import asdict, astuple, replace

from treadle._base.calls import in_background
from treadle._model.records import Claimed, ClaimRequest, Exchange, Exchanged, ProgressUpdate, Settlement, State, Topic
from treadle._store.postgres import codec, expiry
from treadle._store.postgres.codec import BOOLEAN, BYTES, FLOAT, INTEGER, TEXT, as_json
from treadle._store.postgres.database import Database
from treadle._store.protocol import EXPIRED_BATCH

PARALLEL_SIZE = 100  # From this many settlements and claims, a second connection is worth its thread and commit.
_CALL = "CALL treadle.exchange($1, $2, $3, $4, $5, $6, $7, $8)"
_UPDATE = (TEXT, TEXT, FLOAT, BYTES, BYTES, BOOLEAN)
_SETTLEMENT = {
    "id": TEXT,
    "token": TEXT,
    "state": TEXT,
    "history": BYTES,
    "failures": INTEGER,
    "interruptions": INTEGER,
    "crashes": INTEGER,
    "delay": FLOAT,
    "result": BYTES,
    "error": TEXT,
    "progress": BYTES,
    "cause": TEXT,
}
_settlement_row = attrgetter(*_SETTLEMENT)


class Turn(msgspec.Struct, frozen=True):
    """The tenant that a queue served last, how many jobs in a row it has had, and the stride when that began."""

    tenant: str
    taken: int
    stride: int


class Exchanger:
    """Threads may share this object: a bookmark stays valid however old it is, and turns need not be exact."""

    def __init__(self, db: Database) -> None:
        self._db = db
        self._bookmark: bytes | None = None
        self._bookmark_failures = 0
        self._last_queue = ""
        self._turns: dict[str, Turn] = {}
        self.fetch_expired = True

    def exchange(self, exchange: Exchange) -> Exchanged:
        expiry.defer(self._db, exchange.settlements)
        request = exchange.request
        answer, topics = self._with_claim(exchange, request) if request and request.wanted else self._call(exchange)
        self._db.notify(topics)
        return answer

    def _with_claim(self, exchange: Exchange, request: ClaimRequest) -> tuple[Exchanged, set[Topic]]:
        fetched = self._fetch_expired(request)
        answer, topics = self._in_parallel(exchange) if _is_worth_splitting(exchange) else self._call(exchange)
        prefetched = answer.jobs[request.slots :]
        expired = expiry.remove_expired(answer.jobs, answer.now)
        answer.expired = fetched + expired + expiry.remove_expired(answer.unkeyed, answer.now)
        if expired and prefetched:  # Prefetched jobs have moved up into the expired ones' slots, and are running now.
            started = [ProgressUpdate(job.id, request.token, answer.now) for job in answer.jobs[: request.slots]]
            self._call(Exchange(updates=started))
        if expired or self.fetch_expired:
            answer.next_due = answer.now
        return answer, topics

    def _fetch_expired(self, request: ClaimRequest) -> list[Claimed]:
        # The procedure takes a job with a deferred expiry for a live one, and would spend a rate on it. So a worker
        # that has a rate fetches such jobs before every claim, and not only after a sweep.
        if not self.fetch_expired and not any(rule.rate for rule in request.limits.values()):
            return []
        jobs = expiry.fetch(self._db, request)
        self.fetch_expired = len(jobs) == EXPIRED_BATCH
        return jobs

    def _in_parallel(self, exchange: Exchange) -> tuple[Exchanged, set[Topic]]:
        """Settle on one connection and claim on another, which puts two of the server's cores to work."""
        settled = in_background(lambda: self._call(replace(exchange, request=None), keep_bookmark=False))
        try:
            answer, topics = self._call(Exchange(request=exchange.request))
        finally:
            ends, more_topics = settled.result()
        answer.refused = ends.refused
        if Topic.JOBS in more_topics:  # The settlements made jobs claimable, perhaps too late for the claim.
            answer.next_due = answer.now
        elif ends.next_due is not None and ends.next_due > ends.now:
            answer.next_due = min(ends.next_due, answer.next_due or ends.next_due)
        return answer, topics | more_topics

    def _call(self, exchange: Exchange, keep_bookmark: bool = True) -> tuple[Exchanged, set[Topic]]:
        ends = sorted(exchange.settlements, key=attrgetter("id"))  # Rows are always locked in order of id.
        settlements = codec.columns([*_SETTLEMENT.values()], list(map(_settlement_row, ends)))
        extras = [{"id": end.id, "hold": end.hold, "followup": end.followup} for end in ends if _has_extras(end)]
        failures, request = self._db.failures, exchange.request
        call = self._db.statement(
            _CALL,
            self._db.lock_timeout,
            self._db.server_notifies,
            codec.columns(_UPDATE, list(map(astuple, exchange.updates))),
            settlements,
            as_json(extras) if extras else None,
            codec.columns((TEXT, TEXT, TEXT), [(*claim, None) for claim in exchange.releases] + exchange.keyed),
            self._encode_request(request) if request and request.wanted else None,
            self._bookmark if failures == self._bookmark_failures else None,
        )
        [[(bookmark, now, claimed, unkeyed, refused, next_due, topics)]] = self._db.send([call])
        if keep_bookmark:
            self._bookmark, self._bookmark_failures = bookmark.encode(), failures
        jobs = self._decode_jobs(claimed, request) if claimed and request else []
        answer = Exchanged(now, jobs, refused or [], next_due)
        if unkeyed:
            answer.unkeyed = list(map(Claimed, *codec.read_columns(unkeyed)))
        return answer, set(map(Topic, topics))

    def _encode_request(self, request: ClaimRequest) -> bytes:
        """Return the request as the SQL type `demand`, in which `tasks` tells of each task whether it is quick."""
        tasks = {task: task in request.quick for task in request.tasks}
        changed = {"ahead": request.prefetch, "tasks": tasks, "quick": None, "spare": 0}
        return as_json(asdict(request) | changed | {"last_queue": self._last_queue, "turns": self._turns})

    def _decode_jobs(self, claimed: bytes, request: ClaimRequest) -> list[Claimed]:
        """Return the claimed jobs, and remember whose turn it is, for the next claim to go on from there (F2)."""
        columns = list(codec.read_columns(claimed))
        queues, tenants = columns[2:4]
        self._last_queue = queues[-1]
        turns = dict(self._turns)
        for (queue, tenant), jobs in groupby(zip(queues, tenants, strict=True)):
            if (turn := turns.get(queue)) is None or turn.tenant != tenant:
                turn = Turn(tenant, 0, request.stride)
            turns[queue] = replace(turn, taken=turn.taken + len(list(jobs)))
        self._turns = turns
        return list(map(Claimed, *columns))


def _is_worth_splitting(exchange: Exchange) -> bool:
    """Return whether both halves are large, and the claim gains nothing by coming after the settlements."""
    request, ends = exchange.request, exchange.settlements
    if not request or min(len(ends), request.wanted) < PARALLEL_SIZE or exchange.releases or exchange.keyed:
        return False
    return all(end.state is State.COMPLETED and end.hold is None for end in ends)


def _has_extras(end: Settlement) -> bool:
    return end.followup is not None or end.hold is not None
