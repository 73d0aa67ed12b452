"""Finding the job that crashes its process or takes its worker down, among the jobs that were there with it.

A job that was interrupted twice is a **suspect**. Suspects run in processes apart from other jobs, and each further
crash splits those that it hit, until one is alone.

A process of its own does not contain a job that takes the whole worker down, as by using up a container's memory. So
once a job's workers keep being lost, it runs on **probation**: a worker runs only one such job at a time, and the job
is to blame if that worker is lost too, after about as long as the last. Kills from outside come at any time, so they
seldom fit that pattern, and a job that outlives its probation is cleared.
"""

from collections.abc import Sequence

from treadle._model.records import Claimed, JobRecord
from treadle._model.rules import history

INTERRUPTIONS_BEFORE_SUSPECT = 2
INTERRUPTIONS_BEFORE_PROBATION = 3
INTERRUPTIONS_BEFORE_SOLO = 10  # Splitting has singled out any job by then, even among 10,000.
CRASHES_BEFORE_DEAD = 3
BLAMED_LOSSES_BEFORE_DEAD = 2
# The seconds by which two equal runs may seem to differ. Heartbeats are 1 s apart, and a run is timed from its
# claim, so it includes the start of a process, which took 4 s on a busy host.
SLACK = 5.0


def is_suspect(job: Claimed) -> bool:
    return job.interruptions >= INTERRUPTIONS_BEFORE_SUSPECT


def must_run_alone(job: Claimed) -> bool:
    return job.crashes > 0 or job.interruptions >= INTERRUPTIONS_BEFORE_SOLO


def probation(job: Claimed) -> float | None:
    """Return how long the job has to run to be cleared, or None if it is not on probation."""
    return None if (lasted := _last_lasted(job)) is None else 2 * lasted + SLACK


def probation_order(job: Claimed) -> tuple[int, str]:
    """The sort key for the jobs on probation in a claim. A worker starts the first, and a rescuer relies on that."""
    return -job.crashes, job.id


def is_last_chance(job: Claimed) -> bool:
    """Whether a job on probation is dead if it is blamed once more."""
    return job.crashes == BLAMED_LOSSES_BEFORE_DEAD - 1


def takes_workers_down(job: Claimed) -> bool:
    return job.crashes >= BLAMED_LOSSES_BEFORE_DEAD and probation(job) is not None


def lasted(job: JobRecord, seen_at: float) -> float:
    """For how long the job is known to have run on a worker that was last seen at this time."""
    return max(0.0, seen_at - (job.started_at or seen_at))


def counters_after_loss(jobs: Sequence[JobRecord], seen_at: float) -> list[tuple[int, int]]:
    """Return the new counts of interruptions and crashes for each job of a lost worker."""
    periods = {job.id: period for job in jobs if (period := probation(job)) is not None}
    started = [job for job in jobs if job.id in periods and job.started_at is not None and not takes_workers_down(job)]
    uncleared = [job for job in started if lasted(job, seen_at) <= periods[job.id]]
    # A store may make one claim in parts, each with a time of its own, but the worker gets all its jobs at once.
    claimed_at = {job.token: job.started_at for job in uncleared}
    # A worker runs only one job on probation at a time. It had claimed any others only to put them back.
    running = min(uncleared, key=lambda job: (claimed_at[job.token], probation_order(job)), default=None)

    def counters(job: JobRecord) -> tuple[int, int]:
        if job is running:
            lasted_as_long = (_last_lasted(job) or 0) <= 2 * lasted(job, seen_at) + SLACK
            return job.interruptions + 1, job.crashes + 1 if lasted_as_long else 0
        if job.id in periods and lasted(job, seen_at) > periods[job.id]:
            return 1, 0  # It outlasted its probation. One interruption stays, which keeps it from being prefetched.
        if job.id not in periods and any(entry.lost_after is not None for entry in history.read(job.history)[-1:]):
            # Its probation may begin now, and `crashes` then counts the workers that it is blamed for.
            return job.interruptions + 1, 0
        return job.interruptions + 1, job.crashes

    return [counters(job) for job in jobs]


def _last_lasted(job: Claimed) -> float | None:
    """How long the last attempt of a job on probation ran. Its last two attempts have both lost their workers."""
    if job.interruptions < INTERRUPTIONS_BEFORE_PROBATION:
        return None
    losses = [entry.lost_after for entry in history.read(job.history)[-2:] if entry.lost_after is not None]
    return losses[-1] if len(losses) == 2 else None
