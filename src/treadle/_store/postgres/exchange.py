"""An exchange as one call of the procedure of that name, and what a client remembers from one to the next."""

from itertools import groupby
from operator import attrgetter

import msgspec
from msgspec.structs import astuple, replace

from treadle._base.background import in_background
from treadle._model.records import Claimed, ClaimRequest, Exchange, Exchanged, ProgressUpdate, Settlement, State, Topic
from treadle._store.postgres import codec, expiry
from treadle._store.postgres.codec import BOOLEAN, BYTES, FLOAT, INTEGER, TEXT
from treadle._store.postgres.database import Database
from treadle._store.postgres.inserting import encode
from treadle._store.protocol import EXPIRED_BATCH

LARGE = 100  # From so many settlements and claims, a second connection is worth its thread and its commit.
_CALL = "CALL treadle.exchange($1, $2, $3, $4, $5, $6, $7, $8)"
_NOTE = (TEXT, TEXT, FLOAT, BYTES, BYTES, BOOLEAN)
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
    tenant: str
    taken: int
    stride: int


class Exchanger:
    """Threads may share it: a bookmark stays true however old it is, and turns need not be exact."""

    def __init__(self, db: Database, *, notify: bool) -> None:
        self._db, self._notify = db, BOOLEAN.encode(notify)
        self._bookmark: bytes | None = None
        self._bookmark_failures = 0
        self._last_queue = ""
        self._turns: dict[str, Turn] = {}
        self.fetch_expired = True

    def exchange(self, exchange: Exchange) -> tuple[Exchanged, set[Topic]]:
        """The answer, and the topics to ring."""
        expiry.defer(self._db, exchange.settlements)
        request = exchange.request
        if not request or not request.slots + request.prefetch:
            return self._call(exchange)
        fetched = self._fetch_expired(request)
        answer, topics = self._side_by_side(exchange) if _is_a_drain(exchange) else self._call(exchange)
        held = answer.jobs[request.slots :]
        met = expiry.take_out(answer.jobs, answer.now)
        answer.expired = fetched + met + expiry.take_out(answer.unkeyed, answer.now)
        if met and held:  # Held jobs have moved up into the slots of the expired ones, and so are running now.
            self._call(
                Exchange(
                    updates=[ProgressUpdate(job.id, request.token, answer.now) for job in answer.jobs[: request.slots]]
                )
            )
        if met or self.fetch_expired:
            answer.next_due = answer.now
        return answer, topics

    def _fetch_expired(self, request: ClaimRequest) -> list[Claimed]:
        # The procedure takes such a job for a live one and would spend a rate on it, so with a rate every claim looks.
        if not self.fetch_expired and not any(rule.rate for rule in request.limits.values()):
            return []
        jobs = expiry.fetch(self._db, request)
        self.fetch_expired = len(jobs) == EXPIRED_BATCH
        return jobs

    def _side_by_side(self, exchange: Exchange) -> tuple[Exchanged, set[Topic]]:
        """Settle on one connection and claim on another, which puts two of the server's cores to work."""
        settled = in_background(lambda: self._call(replace(exchange, request=None), keep_bookmark=False))
        try:
            answer, topics = self._call(Exchange(request=exchange.request))
        finally:
            ends, more_topics = settled.result()
        answer.refused = ends.refused
        if Topic.JOBS in more_topics:  # It made jobs claimable, perhaps too late for the claim.
            answer.next_due = answer.now
        elif ends.next_due is not None and ends.next_due > ends.now:
            answer.next_due = min(ends.next_due, answer.next_due or ends.next_due)
        return answer, topics | more_topics

    def _call(self, exchange: Exchange, keep_bookmark: bool = True) -> tuple[Exchanged, set[Topic]]:
        ends = sorted(exchange.settlements, key=attrgetter("id"))  # The order in which their rows are locked.
        settlements = codec.columns([*_SETTLEMENT.values()], list(map(_settlement_row, ends)))
        sequels = [{"id": end.id, "hold": end.hold, "followup": end.followup} for end in ends if _has_sequel(end)]
        failures, request = self._db.failures, exchange.request
        call = self._db.statement(
            _CALL,
            self._db.lock_timeout,
            self._notify,
            codec.columns(_NOTE, list(map(astuple, exchange.updates))),
            settlements,
            encode(sequels) if sequels else None,
            codec.columns((TEXT, TEXT, TEXT), [(*claim, None) for claim in exchange.releases] + exchange.keyed),
            self._wanted(request) if request and request.slots + request.prefetch else None,
            self._bookmark if failures == self._bookmark_failures else None,
        )
        [[(bookmark, now, claimed, unkeyed, refused, next_due, topics)]] = self._db.send([call])
        if keep_bookmark:
            self._bookmark, self._bookmark_failures = bookmark.encode(), failures
        answer = Exchanged(now, self._jobs(claimed, request) if claimed and request else [], refused or [], next_due)
        if unkeyed:
            answer.unkeyed = list(map(Claimed, *codec.read_columns(unkeyed)))
        return answer, set(map(Topic, topics))

    def _wanted(self, request: ClaimRequest) -> bytes:
        return encode(
            msgspec.structs.asdict(request)
            | {
                "ahead": request.prefetch,
                "tasks": {task: task in request.quick for task in request.tasks},
                "quick": None,
                "last_queue": self._last_queue,
                "turns": self._turns,
                "spare": 0,
            }
        )

    def _jobs(self, claimed: bytes, request: ClaimRequest) -> list[Claimed]:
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


def _is_a_drain(exchange: Exchange) -> bool:
    """Whether both halves are large, and the claim gains nothing by coming after the rest."""
    request, ends = exchange.request, exchange.settlements
    if not request or min(len(ends), request.slots + request.prefetch) < LARGE or exchange.releases or exchange.keyed:
        return False
    return all(end.state is State.COMPLETED and end.hold is None for end in ends)


def _has_sequel(end: Settlement) -> bool:
    return end.followup is not None or end.hold is not None
