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


class Topic(StrEnum):
    """What a wake-up hints at."""

    JOBS = "jobs"  # A job may have become claimable, or the next due time may have moved.
    RESULTS = "results"  # A job may have become final, or been deleted.
    REVOCATIONS = "revocations"  # A claimed job may have been cancelled or deleted.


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


class Demand(Struct, frozen=True):
    """What a worker wants to claim. `Store.exchange` says how it is met."""

    worker: str
    token: str
    tasks: frozenset[str]
    slots: int
    queues: tuple[str, ...] | None = None  # None is all of them.
    ahead: int = 0
    quick: frozenset[str] = frozenset()


class Claim(Struct, frozen=True, gc=False):
    """A worker's hold on a job."""

    id: str
    token: str
    queue: str
    revoked: bool


class Note(Struct, gc=False):
    """News of an attempt that has started and not ended. `None` leaves what is stored, and a start stays."""

    id: str
    token: str
    started_at: float
    progress: bytes | None = None
    log: bytes | None = None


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


class Exchange(Struct):
    """Everything that a worker has to tell and to ask."""

    settlements: list[Settlement] = []
    releases: list[tuple[str, str]] = []  # The id and token of each job that is handed back without an attempt.
    notes: list[Note] = []
    demand: Demand | None = None


class Exchanged(Struct):
    """The store's answer to an `Exchange`."""

    now: float
    jobs: list[Claimed] = []  # In the order to run them. The first `demand.slots` are running; the rest are held.
    refused: list[str] = []  # The jobs whose settlement came after their claim had ended or been revoked.
    next_due: float | None = None  # When to ask again without a wake-up. Not after `now` if work was left undone.


class Filter(Struct, frozen=True):
    """Selects the jobs that match every field that is set."""

    states: frozenset[State] = frozenset(State)
    queue: str | None = None
    tenant: str | None = None
    task: str | None = None
    group: str | None = None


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


class WorkerRecord(Struct, frozen=True):
    profile: WorkerProfile
    started_at: float
    seen_at: float
    running: int


class Finding(Struct, frozen=True):
    """One line of `treadle doctor`. A warning or an error includes its remedy."""

    level: Literal["ok", "warning", "error"]
    text: str
    blocking: bool = False  # The store is missing or unusable, so nothing else can be checked.
