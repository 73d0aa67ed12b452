"""What each process saw, kept outside the store: a file for each, and one write for each line, so a kill loses none.

Times are the host's, which is also the store's.
"""

import os
import time
from functools import cache
from pathlib import Path
from typing import Union

import msgspec


class Record(msgspec.Struct, array_like=True, tag=True, gc=False):
    pass


class Began(Record):
    """A producer is about to take a turn at its load."""

    turn: int


class Enqueued(Record):
    """An enqueue has returned."""

    job: str
    label: str
    due: float  # It may not start earlier.
    after: list[str]
    at: float = msgspec.field(default_factory=time.time)


class Replaced(Record):
    """An enqueue with a replace key has returned, and its transaction has committed if it had one."""

    job: str
    key: str
    version: int


class Deduplicated(Record):
    """An enqueue of a unique task has returned."""

    job: str
    key: str
    due: float  # This request did not ask for an earlier start.
    asked_at: float
    answered_at: float


class Held(Record):
    """A job may not start before this time: its queue was still paused then, or it has been moved to then."""

    job: str
    until: float


class Hastened(Record):
    """A job is due by this time: `retry` has returned True while it was delayed, or its `max_delay` ends then."""

    job: str
    at: float


class Grouped(Record):
    """These jobs were enqueued in a group."""

    group: str
    jobs: list[str]


class GroupCancelled(Record):
    """A group's `cancel` has returned."""

    group: str
    at: float


class Fleeted(Record):
    """A job with a short retention has run, and so may be pruned."""

    job: str


class Deleting(Record):
    """A job is about to be deleted."""

    job: str


class Deleted(Record):
    """Its `delete` has returned."""

    job: str


class Committed(Record):
    """The commit of an order, with its job and its signal, has returned."""

    order: str
    at: float


class RolledBack(Record):
    """A transaction has enqueued a job, and is about to be rolled back."""


class KeyChanged(Record):
    """An API key has been created or revoked. `works` is None while a revocation is under way."""

    key: str
    works: bool | None


class Finished(Record):
    """The `on_finish` hook was told of an attempt."""

    job: str
    attempt: int
    outcome: str | None


class Batched(Record):
    """A batch function was called with the jobs that have these labels."""

    labels: list[str]
    tenant: str
    at: float


class CanvasSent(Record):
    """Celery's `delay` has returned."""

    canvas: str


class Linked(Record):
    """A task of a canvas has started. A process needs a journal to be chosen for a fault."""

    canvas: str
    place: str


class BackedUp(Record):
    """`treadle copy --backup` has succeeded, in a run that began and ended at these times."""

    file: str
    began: float
    ended: float


class Cancelled(Record):
    """`cancel` has returned True."""

    job: str


class Meddled(Record):
    """The operator is about to cancel a durable job, and will then retry it."""

    job: str


class Signalled(Record):
    """`send` has returned True."""

    job: str
    value: str
    at: float


class Started(Record):
    run: str
    job: str
    attempt: int
    worker: str
    process: str
    at: float


class Ended(Record):
    run: str
    outcome: str
    at: float


class Asked(Record):
    """A durable task is about to call a step, to wait for a signal, or to enqueue or wait for its child."""

    run: str
    call: str
    at: float


class Answered(Record):
    """Such a call has returned to the task."""

    run: str
    kind: str
    call: str
    value: str
    at: float


class TryStarted(Record):
    """The function of a step was called."""

    name: str
    run: str
    call: str
    at: float


class TryEnded(Record):
    name: str
    run: str
    at: float


class Doomed(Record):
    """A worker or a child is about to be killed, to be stopped, or to crash."""

    name: str
    at: float


class Exited(Record):
    """A worker or a producer has ended, and nobody asked it to."""

    name: str
    code: int
    last_words: str


class Renewed(Record):
    """The store showed that a worker renewed its lease at this time."""

    worker: str
    id: str
    at: float


class Outage(Record):
    """The store was kept from one node, or from all of them if `node` is None."""

    node: str | None
    began: float
    ended: float


class LogStalled(Record):
    worker: str
    began: float
    ended: float


_RECORDS = Union[*Record.__subclasses__()]  # `|` does not take a list.
_encode = msgspec.json.Encoder().encode_lines
_decode = msgspec.json.Decoder(_RECORDS).decode_lines


class Journal:
    def __init__(self, folder, name):
        self._file = (folder / f"{name}.journal").open("ab", buffering=0)
        self.close = self._file.close

    def write(self, *records):
        self._file.write(_encode(records))


def process_name(node, pid):
    return f"{node}.{pid}"


@cache
def own():
    """The journal of a process that the campaign started, or of a child of one."""
    return Journal(Path.cwd(), process_name(os.environ["CHAOS_NODE"], os.getpid()))


def files(folder, node="*"):
    return sorted(folder.glob(f"{node}.*journal"))


def read(folder, node="*"):
    for path in files(folder, node):
        lines = path.read_bytes()
        yield from _decode(lines[: lines.rfind(b"\n") + 1])  # A kill can cut a long write short.
