"""The one seam between Treadle and a store. `tests/store/conformance` holds every store to it.

Python decides and the store applies. Each call is atomic, takes a bounded time, may come from any thread, and is safe
to repeat after a lost reply. Only a batch of many megabytes may be applied in parts. A store connects at its first call
and again after an outage, and raises nothing but `StoreUnavailable`, when the call may work later, and `StoreError`.
"""

from collections.abc import Collection, Generator, Sequence
from typing import Any, Protocol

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

BATCH = 1_000
"""The most items in any list that a call is given, and the most that a store moves unasked in one call."""

Steps = Generator[tuple[str, Sequence[object]], Sequence[Sequence[Any]], list[str]]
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
        """

    def enlist(self, jobs: Sequence[NewJob]) -> Steps:
        """`insert` as statements for a caller's own connection, to commit or roll back with its transaction.

        They must all run in one transaction. SQLite's parameters are `?`. PostgreSQL's are all text and written `%s`,
        and no other percent sign occurs, so that any driver can take them. Raises `InvalidOption` if the store has no
        transactions to share, or the connection is to another database. A job that stands for another by its unique key
        is not claimed until the transaction has ended.
        """

    # Working

    def exchange(self, exchange: Exchange) -> Exchanged:
        """Apply notes, settlements and releases, make due jobs pending, and then claim.

        A store may commit the claim apart from the rest. If the call raises, either may have happened.

        A write counts only if its token is the job's. Settlements are durable. One for a revoked claim is refused: it
        stores the history and ends the claim, and leaves the rest as the operator set it. One that is not refused also
        inserts its followup. A note makes a held job running, and a release makes a job pending in its old place;
        neither changes the state under a revoked claim. Due jobs become pending earliest first.

        Only a worker with a live lease can claim. Unpaused queues take turns, and so do the tenants within each, also
        from one call of this handle to the next; a tenant's jobs go by priority, then due time, then insertion. The
        first `slots` jobs become running. Up to `ahead` more are held, and stay pending, until the first that is not
        holdable, has interruptions, or is of a task outside `quick`. All lose their progress. A claim may come back
        short of what it could have had only if `next_due` says to ask again.

        On its way a claim cancels expired jobs, makes unreadable ones dead, and parks those of tasks outside `tasks`,
        where they cost no claim anything until a worker that knows the task takes them back.
        """

    def heartbeat(self, worker: WorkerProfile, lease: float) -> float:
        """Register the worker or renew its lease, which covers all its claims. Return the time."""

    def sign_off(self, worker: str) -> None:
        """End the worker's lease now."""

    def claims(self, worker: str | None = None) -> list[Claim]:
        """The claims of one worker, or of all."""

    # Upkeep

    def abandoned(self) -> list[JobRecord]:
        """A batch of the jobs claimed by workers whose lease has ended. Settling them with their token rescues them."""

    def sweep(self, retention: float) -> bool:
        """Cancel a batch of expired jobs, and delete a batch of those completed or cancelled `retention` ago.

        A job does not expire while it is claimed, or once it is final. True if more may be waiting.
        """

    # Reading

    def get(self, ids: Sequence[str]) -> list[JobRecord]:
        """The jobs that exist, in the order asked. An unreadable one is logged and left out."""

    def states(self, ids: Sequence[str]) -> dict[str, State]:
        """The state of each job that exists."""

    def find(self, where: Filter, limit: int, before: int | None = None) -> list[tuple[int, str]]:
        """The position and id of the `limit` last inserted jobs that match and are before a position, newest first."""

    def counts(self, tenant: str | None = None) -> list[Count]:
        """The counts above zero. They are kept, not scanned."""

    def workers(self) -> list[WorkerRecord]:
        """The workers with a live lease, oldest first."""

    def paused(self) -> set[str]: ...

    # Operating. Each acts on those of the jobs that are in one of `states`, and returns how many that was.

    def cancel(self, ids: Sequence[str], states: Collection[State]) -> int:
        """Make jobs cancelled at once, with no error. A claim is revoked, but lasts until it is settled or released."""

    def retry(self, ids: Sequence[str], states: Collection[State]) -> int:
        """Make jobs pending now. One that was final gets its counters back at zero, and loses its error and expiry.

        One with a revoked claim cannot be claimed until that has ended. `states` never selects a job with a live one.
        """

    def delete(self, ids: Sequence[str], states: Collection[State]) -> int:
        """Remove jobs with their claims and keys."""

    def set_paused(self, queue: str, paused: bool) -> None: ...

    # The store itself

    def listen(self, topics: Collection[Topic]) -> Listener:
        """Start hearing wake-ups. What is committed after this returns is heard."""

    def now(self) -> float: ...

    def advance_clock(self, seconds: float) -> None:
        """Move the store's clock for all its users. For tests."""

    def migrate(self) -> tuple[int, int]:
        """Bring the store's format up to date, and return its number before (0 if new) and after. Safe to race."""

    def diagnose(self) -> list[Finding]:
        """Look for this kind of store's dangers. It changes nothing: a missing store is a blocking finding."""

    def close(self) -> None:
        """Let go of connections. A later call opens new ones."""
