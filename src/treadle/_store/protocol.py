"""The one seam between Treadle and a store. `tests/store/conformance` holds every store to it.

Python decides and the store applies. Each call is atomic, takes a bounded time, may come from any thread, and is safe
to repeat after a lost reply. Only a batch of many megabytes may be applied in parts. A store connects at its first call
and again after an outage, and raises nothing but `StoreUnavailable`, when the call may work later, and `StoreError`.

**Limits** count live claims, revoked ones too. A claim takes a job of a task in `Demand.limits` only if its key has
room: fewer claims than `concurrency`, fewer than `rate` made in the last `window`, and no hold. Otherwise the job is
parked, still pending, where it costs no claim anything, and comes back as soon as its key has room: tenants in turn,
each in its own order, and in every unpaused queue. A backlog that is inserted with its keys is parked at once, so that
no claim has to wade through it. Whatever makes room rings `JOBS`, and room that comes with time shows in `next_due`. A
job whose key does not fit the worker's rule gets the rule's one key, or is returned unkeyed if the rule has `by`, or
loses its key if there is no rule. The rest of its former key's jobs then follow it at a claim's pace. Jobs that are
parked under a rule that has been loosened, or that no live worker has any more, come back by the next sweep. While a
parked job waits for its tenant's turn, one of another task, or one that was stored without the key, may pass it.

**Dependencies.** A job with `after` is blocked until all those jobs are completed at once, or with `allow_failed` final
or deleted. Then it is due at its own time or now, whichever is later, and they no longer matter. Until then, without
`allow_failed`, a dead one keeps it blocked, and one that is cancelled or deleted (even once completed) cancels it with
`UPSTREAM_LOST`, and so on down the graph. The call that ends or inserts a job does a batch of this, and rings `JOBS` if
it leaves some; later exchanges and sweeps do the rest, and say so. Retrying a cancelled job that was never unblocked
blocks it again. A job is not pruned while a dependent is kept that is not completed or cancelled.

**Expiry.** A job does not expire while it is claimed, or once it is final. A store cancels an expired job that has no
history with `EXPIRED`. One with a history has had an attempt, and what becomes of it is for Python to decide. So a
claim that knows its task returns it in `Exchanged.expired`, for the worker to settle at once. A claim does so with the
jobs that it meets. The claims that follow a sweep by the same handle also fetch them wherever they wait, whatever
their queue, due time or limit, `EXPIRED_BATCH` at a time, and ask to be asked again while more may be left.
"""

from collections.abc import Collection, Generator, Mapping, Sequence
from typing import Any, Protocol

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

BATCH = 1_000
"""The most items in any list that a call is given, and the most that a store moves unasked in one call."""

EXPIRED_BATCH = 100
"""The most expired jobs that one claim fetches. It is less than a batch because each comes with its arguments."""

Statements = Generator[tuple[str, Sequence[object]], Sequence[Sequence[Any]], list[str]]
"""Yields statements with their parameters, is sent the rows of each, and returns what `Store.insert` would."""


class Listener(Protocol):
    """Wake-ups for one thread. They are hints: some are merged, some are spurious, and an outage loses some."""

    def wait(self, timeout: float) -> set[Topic]:
        """The topics rung since the last call, or none after `timeout`. It outlasts outages, and never raises."""

    def close(self) -> None: ...


class Wakeups(Protocol):
    """Carries the wake-ups of a store that is elsewhere."""

    def ring(self, topics: Collection[Topic]) -> None:
        """Neither raises nor keeps the caller waiting when it is away."""

    def listen(self, topics: Collection[Topic]) -> Listener:
        """Does not raise when it is away: the listener connects once it is back."""

    def diagnose(self) -> list[Finding]: ...

    def close(self) -> None: ...


class Store(Protocol):
    @property
    def location(self) -> str:
        """Where the store is, in full and without secrets."""

    # Enqueueing

    def insert(self, jobs: Sequence[NewJob]) -> list[str]:
        """Store the jobs durably, and return for each the id of the job that stands for it.

        That is another job's id if one of the same tenant and task is kept under the same idempotency key, or has the
        same unique key and has been neither claimed nor cancelled. An id that is stored already adds nothing and stands
        for itself. The id is looked for first, then the idempotency key, and earlier jobs of the batch count as kept.

        Raises `InvalidJob` naming an upstream job that is missing or another tenant's, and then stores nothing.
        """

    def duplicates(self, jobs: Sequence[NewJob]) -> dict[str, str]:
        """By the id of each new job that `insert` would now drop, the stored job that has its key. It only reads."""

    def submit(self, submissions: Sequence[Submission]) -> list[Accepted | Refused]:
        """`insert` or `retry` within the tenants' quotas. Each is all or none, and together they hold a batch of jobs.

        Only what is added counts, or can be refused. The quotas are exact, whoever else submits meanwhile.
        """

    def insert_statements(self, jobs: Sequence[NewJob]) -> Statements:
        """`insert` as statements for a caller's own connection, to commit or roll back with its transaction.

        Upstream jobs may be of the same transaction. A dependent is blocked at least until the next exchange or sweep.
        They must all run in one transaction. SQLite's parameters are `?`. PostgreSQL's are all text and written `%s`,
        and no other percent sign occurs, so that any driver can take them. Raises `InvalidOption` if the store has no
        transactions to share, or the connection is to another database. A job that stands for another by its unique key
        is not claimed until the transaction has ended.
        """

    # Working

    def exchange(self, exchange: Exchange) -> Exchanged:
        """Apply notes, settlements, releases and keys, make due jobs pending, and then claim.

        A store may commit the claim apart from the rest. If the call raises, either may have happened.

        A write counts only if its token is the job's. Settlements are durable. One for a revoked claim is refused: it
        stores the history and ends the claim, and leaves the rest as the operator set it. One that is not refused also
        inserts its followup. A note makes a held job running, and a release makes a job pending in its old place;
        neither changes the state under a revoked claim. Due jobs become pending earliest first.

        Only a worker with a live lease can claim. Unpaused queues take turns, and so do the tenants within each. A
        tenant's turn is its weight times `stride` jobs, and goes on from one call of this handle to the next. Its jobs
        go by priority, then due time, then insertion. It is skipped while its claims that are not lent, in all queues,
        number its `max_concurrent`; whatever ends or lends one then rings `JOBS`.

        The first `slots` jobs become running. Up to `ahead` more are held, and stay pending, until the first that is
        not holdable, has interruptions, is of a task outside `quick`, or is under a limit or a `max_concurrent`. All
        lose their progress. A claim may come back short of what it could have had only if `next_due` says to ask again.

        On its way a claim expires jobs, makes unreadable ones dead, and parks those of tasks outside `tasks`,
        where they cost no claim anything until a worker that knows the task takes them back.
        """

    def heartbeat(self, worker: WorkerProfile, lease: float) -> float:
        """Register the worker or renew its lease, which covers all its claims. Return the time."""

    def sign_off(self, worker: str) -> None:
        """End the worker's lease now."""

    def claims(self, worker: str | None = None) -> list[Claim]:
        """The claims of one worker, or of all."""

    # Upkeep

    def abandoned(self, except_of: Sequence[str] = ()) -> list[JobRecord]:
        """A batch of the jobs claimed by workers whose lease has ended, except for the workers named.

        Settling a job with its token rescues it.
        """

    def last_seen(self, workers: Sequence[str]) -> dict[str, float]:
        """The time of each worker's last heartbeat. It is known for as long as the worker has claims."""

    def serving_since(self) -> float | None:
        """When the server last started, recovered or took over, by its own clock. None if the store has no server."""

    def sweep(self, retention: float) -> bool:
        """Expire a batch of jobs, and delete a batch of those completed or cancelled `retention` ago.

        It also moves dependencies on, has the next claims look again at limit keys with parked jobs, and drops what is
        outdated of limits, quotas and minutes. True if more may be waiting.
        """

    def add_totals(self, added: Totals, /) -> None:
        """Does nothing if the worker has sent this serial or a later one. It need not be flushed."""

    # Reading

    def get(self, ids: Sequence[str]) -> list[JobRecord]:
        """The jobs that exist, in the order asked. An unreadable one is logged and left out."""

    def summaries(self, ids: Sequence[str]) -> list[JobSummary]:
        """As `get`, but without reading the jobs' values."""

    def states(self, ids: Sequence[str]) -> dict[str, State]:
        """The state of each job that exists."""

    def find(self, where: Filter, limit: int, before: int | None = None) -> list[tuple[int, str]]:
        """The position and id of the `limit` last inserted jobs that match and are before a position, newest first."""

    def counts(self, tenant: str | None = None) -> list[Count]:
        """The counts above zero. They are kept, not scanned."""

    def workers(self) -> list[WorkerRecord]:
        """The workers with a live lease, oldest first."""

    def paused(self) -> set[str]: ...

    def tally(self, where: Filter) -> dict[State, int]:
        """The counts above zero of the jobs that match. It may read each, if `counts` could not have told."""

    def upstream(self, id: str) -> list[str]:
        """The job's `after`, as it was inserted."""

    def blockers(self, ids: Sequence[str]) -> dict[str, Blocker]:
        """For each of the jobs that is blocked and still has an upstream job to wait for."""

    def lost_upstream(self, ids: Sequence[str]) -> dict[str, list[str]]:
        """For each cancelled job that a retry would only see cancelled again, the upstream jobs that would cause that.

        They are those that are cancelled or deleted, in their order, of a job that was never unblocked and does not
        have `allow_failed`.
        """

    def limit_use(self, rules: Mapping[str, LimitRule]) -> dict[str, LimitUse]:
        """For each of these limit keys, under its rule."""

    def tenants(self, names: Sequence[str] | None = None) -> list[TenantRecord]:
        """The named tenants in that order, known or not, or else by name all that have settings or kept jobs."""

    def backlog(self) -> list[Backlog]:
        """What more workers could start: unclaimed due jobs in unpaused queues. Its cost does not grow with them.

        Due jobs that no worker has made pending yet count, up to ten batches. Jobs that are parked on a limit do not,
        but a key that may have room counts for at least one, so that a fleet can grow from no workers.
        """

    def causes(self, tenant: str | None = None) -> list[Cause]:
        """A batch of the causes of dead jobs, the latest first. Its cost does not grow with the jobs."""

    def lasting_totals(self) -> dict[str, float]: ...

    def minutes(self, since: float) -> dict[float, dict[str, float]]:
        """The totals and peaks of each minute that has any, by its start, from the minute of `since`. Kept for 25 h."""

    # Operating. Each acts on those of the jobs that are in one of `states`, and returns how many that was.

    def cancel(self, ids: Sequence[str], states: Collection[State]) -> int:
        """Make jobs cancelled at once, with no error. A claim is revoked, but lasts until it is settled or released."""

    def retry(self, ids: Sequence[str], states: Collection[State]) -> int:
        """Make jobs pending now. One that was final gets its counters back at zero, and loses its error and expiry.

        One with a revoked claim cannot be claimed until that has ended. `states` never selects a job with a live one,
        or a blocked job.
        """

    def delete(self, ids: Sequence[str], states: Collection[State]) -> int:
        """Remove jobs with their claims and keys."""

    def set_paused(self, queue: str, paused: bool) -> None: ...

    def set_tenant(self, name: str, settings: Mapping[str, int | None]) -> None:
        """Change those of a `TenantRecord`'s four settings that are given, for the next claim, and ring `JOBS`."""

    # Documents: schedules and keys

    def documents(self, kind: Kind, names: Sequence[str] | None = None) -> list[Document]:
        """Those of the named documents that exist, or all, by the code points of their names."""

    def soonest(self, kind: Kind, limit: int) -> list[Document]:
        """The first of the documents that have a due time, earliest first."""

    def swap(self, kind: Kind, swaps: Sequence[Swap]) -> list[bool]:
        """Make each change, durably and with the insert of its job, only if the document's value is its `old`.

        No name occurs twice. A change to a schedule that has no job rings `SCHEDULES`.
        """

    # The store itself

    def listen(self, topics: Collection[Topic]) -> Listener:
        """Start hearing wake-ups. What is committed after this returns is heard."""

    def now(self) -> float: ...

    def advance_clock(self, seconds: float) -> None:
        """Move the store's clock for all its users, and ring every topic. For tests."""

    def exists(self) -> bool:
        """Whether the store has been created. Other calls may create it, and this one never does."""

    def migrate(self) -> tuple[int, int]:
        """Bring the store's format up to date, and return its number before (0 if new) and after. Safe to race."""

    def diagnose(self) -> list[Finding]:
        """Look for this kind of store's dangers. It changes nothing: a missing store is a blocking finding."""

    def close(self) -> None:
        """Let go of connections. A later call opens new ones."""
