"""Treadle: a job queue that is simple, fast and keeps its jobs."""

import importlib
from typing import TYPE_CHECKING

from treadle._hooks import OutgoingJob
from treadle._rules.backoff import Backoff
from treadle._rules.history import Outcome
from treadle._rules.limits import Limit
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
from treadle.group import Group
from treadle.info import Attempt, JobInfo, JobPage, Progress, QueueStats, ScheduleInfo, Stats, TenantInfo, WorkerInfo
from treadle.job import Job
from treadle.task import PreparedJob, Task, TaskRef

_LAZY = {"Pipeline": "pipeline", "PipelineError": "report", "Pool": "pool", "discard": "sinks", "log_sink": "sinks"}

if TYPE_CHECKING:
    from treadle.local.pipeline import Pipeline
    from treadle.local.pool import Pool
    from treadle.local.report import PipelineError
    from treadle.local.sinks import discard, log_sink
else:

    def __getattr__(name):
        """Pools and pipelines need asyncio and cloudpickle, which a program that only enqueues should not wait for."""
        if name not in _LAZY:
            raise AttributeError(f"module 'treadle' has no attribute {name!r}")
        return getattr(importlib.import_module(f"treadle.local.{_LAZY[name]}"), name)

    def __dir__():
        return [*globals(), *_LAZY]


__all__ = [
    "App",
    "Attempt",
    "Backoff",
    "CurrentJob",
    "GiveUp",
    "Group",
    "InvalidJob",
    "InvalidOption",
    "Job",
    "JobCancelled",
    "JobFailed",
    "JobInfo",
    "JobNotFound",
    "JobPage",
    "Limit",
    "Outcome",
    "OutgoingJob",
    "Pipeline",
    "PipelineError",
    "Pool",
    "PreparedJob",
    "Progress",
    "QueueStats",
    "RetryLater",
    "ScheduleInfo",
    "State",
    "Stats",
    "StoreError",
    "StoreUnavailable",
    "Task",
    "TaskRef",
    "TenantInfo",
    "TreadleError",
    "WorkerError",
    "WorkerInfo",
    "__version__",
    "current_job",
    "discard",
    "log_sink",
]
