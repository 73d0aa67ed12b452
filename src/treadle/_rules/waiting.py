"""Why a job is not running, in words."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import UTC, datetime

from treadle._store.records import FINAL, JobRecord, State, WorkerProfile


@dataclass(frozen=True)
class Surroundings:
    """What a job's wait depends on, apart from the job."""

    location: str
    now: float
    paused: Collection[str]
    workers: Collection[WorkerProfile]

    def obstacle(self, queue: str, task: str) -> str | None:
        """What keeps every due job of this queue and task from running, if anything."""
        if queue in self.paused:
            return f"queue {queue!r} is paused"
        if not self.workers:
            return f"no worker serves the store at {self.location}"
        serving = [worker for worker in self.workers if worker.queues is None or queue in worker.queues]
        if not serving:
            return f"no worker serves queue {queue!r}"
        if not any(task in worker.tasks for worker in serving):
            # The usual cause is one module that was imported under two names.
            function = task.rpartition(".")[2]
            namesakes = sorted(name for each in serving for name in each.tasks if name.rpartition(".")[2] == function)
            hint = f", though one knows {namesakes[0]!r}" if namesakes else ""
            return f"no worker of queue {queue!r} knows task {task!r}{hint}"
        return None


def is_waiting(job: JobRecord) -> bool:
    return job.state not in FINAL and job.state is not State.RUNNING


def wait_reason(job: JobRecord, around: Surroundings) -> str:
    obstacle = around.obstacle(job.queue, job.task)
    if job.state is not State.PENDING and job.run_at > around.now:
        when = datetime.fromtimestamp(job.run_at, UTC).isoformat(sep=" ", timespec="seconds")
        timing = f"will retry at {when}" if job.state is State.RETRY else f"scheduled for {when}"
        return f"{timing}, and {obstacle}" if obstacle else timing
    if job.revoked:
        return f"its cancelled attempt has not stopped yet on worker {job.worker}"
    if job.worker is not None:
        return f"next in line on worker {job.worker}"
    return obstacle or "waiting for a free slot on a worker"
