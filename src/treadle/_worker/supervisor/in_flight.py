"""A claimed job, as its supervisor tracks it."""

import asyncio

from msgspec import Struct

from treadle._model.context import JobFacts
from treadle._model.records import Claimed
from treadle._model.registry import TaskDefinition
from treadle._model.rules.history import Outcome
from treadle._worker.messages import Assignment


class Flight(Struct, eq=False, gc=False):
    """Times are by `time.monotonic`. Adding `epoch` gives the store's, so this host's wall clock never counts."""

    job: Claimed
    task: TaskDefinition
    attempt: int
    token: str
    epoch: float
    held: bool  # Claimed ahead: the store has not heard that it started.
    start_by: float = 0.0
    started: float | None = None
    stopping: Outcome | None = None
    timer: asyncio.TimerHandle | None = None
    lent: bool = False
    hung: bool = False  # Its thread was asked to stop and has not. It has no slot, and ends with its process.
    log: str = ""

    @property
    def claim(self) -> tuple[str, str]:
        return self.job.id, self.token

    @property
    def timeout(self) -> float | None:
        return self.job.timeout or self.task.timeout

    def assignment(self, ticket: int) -> Assignment:
        job = self.job
        facts = JobFacts(job.id, job.task, job.queue, self.attempt, job.tenant, job.meta, job.run_at)
        return Assignment(ticket, self.start_by, facts, job.format, job.payload, job.interruptions > 0)
