"""What crosses the store protocol.

Moments are seconds since the epoch by the store's clock. Fields of type `bytes` are opaque: a store returns them
exactly and never looks inside.
"""

from enum import StrEnum
from typing import Literal

from msgspec import Struct

DEFAULT = "default"
JSON = "json"


class State(StrEnum):
    """Where a job is in its life."""

    SCHEDULED = "scheduled"
    BLOCKED = "blocked"
    PENDING = "pending"
    RUNNING = "running"
    RETRY = "retry"
    COMPLETED = "completed"
    CANCELLED = "cancelled"
    DEAD = "dead"


FINAL = frozenset({State.COMPLETED, State.CANCELLED, State.DEAD})
EXPIRED = "expired before it started"
UPSTREAM_LOST = "upstream job {} was cancelled or deleted"
DAMAGE = "damaged in the store"  # The cause of a job that a store itself made dead.
KEY_SEPARATOR = "\x1f"  # No name contains it.


class Topic(StrEnum):
    """What a wake-up hints at."""

    JOBS = "jobs"  # A job may have become claimable, or the next due time may have moved.
    RESULTS = "results"  # A job may have become final, or been deleted.
    REVOCATIONS = "revocations"  # A claimed job may have been cancelled or deleted.
    SCHEDULES = "schedules"  # A schedule may have been changed, other than by firing.


class NewJob(Struct, frozen=True, gc=False):
    """A job to insert. It is due at the later of `at` and now plus `delay`."""

    id: str
    task: str
    payload: bytes
    format: str = JSON
    queue: str = DEFAULT
    tenant: str = DEFAULT
    priority: int = 0
    delay: float = 0.0
    at: float | None = None
    expires_in: float | None = None
    expires_at: float | None = None
    retries: int | None = None  # None leaves it to the task, as for `timeout`.
    timeout: float | None = None
    idempotency_key: str | None = None
    unique_key: str | None = None
    group: str | None = None
    parent_id: str | None = None
    meta: bytes | None = None
    holdable: bool = True  # Whether a worker may claim it ahead of a free slot. Never with a unique key.
    limit_key: str | None = None  # As the producer knows it. The worker's rule has the last word.
    after: tuple[str, ...] = ()  # The distinct ids of its upstream jobs. There may be a hundred batches of them.
    allow_failed: bool = False


class Claimed(Struct, array_like=True, gc=False):
    """What a worker needs to run a job and to decide what follows."""

    id: str
    task: str
    queue: str
    tenant: str
    format: str
    payload: bytes
    meta: bytes | None
    history: bytes | None
    run_at: float
    expires_at: float | None
    retries: int | None
    timeout: float | None
    failures: int
    interruptions: int
    crashes: int


class JobRecord(Claimed):
    """All that is stored of a job. `worker`, `token`, `started_at` and `log` are set only while it is claimed."""

    state: State
    priority: int
    group: str | None
    idempotency_key: str | None
    parent_id: str | None
    created_at: float
    finished_at: float | None
    result: bytes | None
    error: str | None
    progress: bytes | None
    worker: str | None
    token: str | None
    started_at: float | None
    log: bytes | None
    revoked: bool
    limit_key: str | None = None


class JobSummary(Struct, frozen=True, gc=False):
    """What can be told of a job without reading its values, which may be megabytes."""

    id: str
    task: str
    tenant: str
    state: State
    created_at: float
    size: int  # The bytes of its payload, meta, history, result, progress and log.
    allow_failed: bool  # It is only sure to be known while the job is blocked.


class LimitRule(Struct, frozen=True):
    """A task's limit. It is counted for each key.

    Without `by`, the one key is `name`. With it, a key is `name`, the tenant and a value, joined by `KEY_SEPARATOR`.
    """

    name: str
    concurrency: int | None = None
    rate: int | None = None  # The most claims in any `window`.
    window: float = 0.0
    by: str | None = None


class ClaimRequest(Struct, frozen=True):
    """What a worker wants to claim. `Store.exchange` says how it is met."""

    worker: str
    token: str
    tasks: frozenset[str]
    slots: int
    queues: tuple[str, ...] | None = None  # None is all of them.
    prefetch: int = 0
    quick: frozenset[str] = frozenset()
    stride: int = 1  # The jobs in a tenant's turn, for each unit of its weight.
    limits: dict[str, LimitRule] = {}  # By task.
    max_concurrent: int | None = None  # For each tenant but the default one that has no limit of its own.


class Claim(Struct, frozen=True, gc=False):
    """A worker's hold on a job."""

    id: str
    token: str
    queue: str
    revoked: bool


class ProgressUpdate(Struct, gc=False):
    """News of an attempt that has started and not ended. `None` leaves what is stored, and a start stays."""

    id: str
    token: str
    started_at: float
    progress: bytes | None = None
    log: bytes | None = None
    lent: bool = False  # It waits for another job, and meanwhile does not count against its tenant's limit.


class Settlement(Struct, gc=False):
    """The end of a claim, and the job as it is to be stored."""

    id: str
    token: str
    state: State
    history: bytes | None
    failures: int = 0
    interruptions: int = 0
    crashes: int = 0
    delay: float | None = None  # The job is next due this long from now. None keeps its time, and so its place.
    result: bytes | None = None
    error: str | None = None
    progress: bytes | None = None  # None leaves what is stored.
    followup: NewJob | None = None
    hold: float | None = None  # No job under its limit key is claimed for this long. A longer hold stands.
    cause: str | None = None  # What groups it with other dead jobs. Set if, and only if, it is dead.


class Exchange(Struct):
    """Everything that a worker has to tell and to ask."""

    settlements: list[Settlement] = []
    releases: list[tuple[str, str]] = []  # The id and token of each job that is handed back without an attempt.
    updates: list[ProgressUpdate] = []
    request: ClaimRequest | None = None
    keyed: list[tuple[str, str, str]] = []  # The id, token and limit key of each unkeyed job. It is handed back.


class Exchanged(Struct):
    """The store's answer to an `Exchange`."""

    now: float
    jobs: list[Claimed] = []  # In the order to run them. The first `demand.slots` are running; the rest are held.
    refused: list[str] = []  # The jobs whose settlement came after their claim had ended or been revoked.
    next_due: float | None = None  # When to ask again without a wake-up. Not after `now` if work was left undone.
    unkeyed: list[Claimed] = []  # Held, beyond the demand, only for the worker to work out their limit keys.
    expired: list[Claimed] = []  # Claimed beyond the demand, only for the worker to end them. Each has had an attempt.


class Filter(Struct, frozen=True):
    """Selects the jobs that match every field that is set."""

    states: frozenset[State] = frozenset(State)
    queue: str | None = None
    tenant: str | None = None
    task: str | None = None
    group: str | None = None
    idempotency_key: str | None = None
    after: str | None = None  # The id of one of its upstream jobs.
    cause: str | None = None  # Only dead jobs have one.
    tasks: frozenset[str] | None = None  # Its task is one of these.


class Count(Struct, frozen=True):
    queue: str
    task: str
    state: State
    jobs: int


class WorkerProfile(Struct, frozen=True):
    """What a worker says of itself."""

    id: str
    host: str
    pid: int
    version: str
    concurrency: int
    queues: tuple[str, ...] | None
    tasks: tuple[str, ...]
    limits: dict[str, LimitRule] = {}
    max_concurrent: int | None = None
    schedules: tuple[str, ...] = ()


class WorkerRecord(Struct, frozen=True):
    profile: WorkerProfile
    started_at: float
    seen_at: float
    running: int


class Blocker(Struct, frozen=True):
    """What a blocked job waits for."""

    id: str  # A dead one, if one of those that it waits for is.
    state: State
    remaining: int


class LimitUse(Struct, frozen=True):
    """A limit key at one moment. Its times are None unless they are in the future."""

    running: int
    rate_opens_at: float | None = None
    held_until: float | None = None


class TenantRecord(Struct, frozen=True):
    """A tenant's own settings, each None unless it was set, and what counts against them."""

    name: str
    weight: int | None = None
    max_concurrent: int | None = None
    max_per_minute: int | None = None
    max_pending: int | None = None
    running: int = 0  # Its claims that are not lent.
    waiting: int = 0  # Its jobs that are neither running nor final.
    pending: int = 0  # Those of the waiting ones that were submitted or replayed.
    submitted: int = 0  # The jobs submitted or replayed in the last 60 s.
    reset_in: float = 0.0  # Until the oldest of those stops counting.


class Submission(Struct, frozen=True):
    """What one request to a server adds for a tenant: new jobs without `after`, or one dead job to retry."""

    tenant: str
    jobs: list[NewJob] = []
    replay: str | None = None
    max_per_minute: int | None = None  # Unless the tenant has its own.


class Accepted(Struct, frozen=True):
    ids: list[str]  # As `Store.insert` returns them. For a replay, its id.
    added: list[bool]  # False where a kept job stands for it, and for a replay of what is not a dead job of the tenant.


class Refused(Struct, frozen=True):
    quota: Literal["max_per_minute", "max_pending"]
    limit: int
    retry_in: float | None  # When the minute will have room for it. None for `max_pending`, or if it never will.


class Kind(StrEnum):
    """What a document is."""

    SCHEDULE = "schedule"
    KEY = "key"


class Document(Struct, frozen=True):
    name: str
    value: bytes
    due_at: float | None = None


class Swap(Struct, frozen=True):
    """A document's value from `old` to `new`. None stands for no document."""

    name: str
    old: bytes | None
    new: bytes | None
    due_at: float | None = None
    job: NewJob | None = None


class Totals(Struct, frozen=True):
    """Figures for charts and metrics, under names that mean nothing to a store."""

    lasting: dict[str, float] = {}  # Added to totals that are kept for ever.
    minutely: dict[str, float] = {}  # Added to this minute's.
    peaks: dict[str, float] = {}  # Raise this minute's to at least this.
    worker: str | None = None
    serial: int = 0


class Backlog(Struct, frozen=True):
    queue: str
    tenant: str
    jobs: int
    oldest_due_at: float


class Cause(Struct, frozen=True):
    """The dead jobs of one task that died alike."""

    task: str
    cause: str
    jobs: int
    first_at: float
    last_at: float


class Finding(Struct, frozen=True):
    """One line of `treadle doctor`. A warning or an error includes its remedy."""

    level: Literal["ok", "warning", "error"]
    text: str
    blocking: bool = False  # The store is missing or unusable, so nothing else can be checked.
