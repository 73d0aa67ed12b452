"""Treadle: a job queue that is simple, fast and keeps its jobs."""

from treadle._rules.backoff import Backoff
from treadle._rules.history import Outcome
from treadle._store.records import State
from treadle._version import __version__
from treadle.app import App
from treadle.context import CurrentJob, current_job
from treadle.errors import (
    GiveUp,
    InvalidJob,
    InvalidOption,
    JobCancelled,
    JobFailed,
    JobNotFound,
    RetryLater,
    StoreError,
    StoreUnavailable,
    TreadleError,
    WorkerError,
)
from treadle.info import Attempt, JobInfo, JobPage, Progress, QueueStats, Stats, WorkerInfo
from treadle.job import Job
from treadle.task import PreparedJob, Task, TaskRef

__all__ = [
    "App",
    "Attempt",
    "Backoff",
    "CurrentJob",
    "GiveUp",
    "InvalidJob",
    "InvalidOption",
    "Job",
    "JobCancelled",
    "JobFailed",
    "JobInfo",
    "JobNotFound",
    "JobPage",
    "Outcome",
    "PreparedJob",
    "Progress",
    "QueueStats",
    "RetryLater",
    "State",
    "Stats",
    "StoreError",
    "StoreUnavailable",
    "Task",
    "TaskRef",
    "TreadleError",
    "WorkerError",
    "WorkerInfo",
    "__version__",
    "current_job",
]
