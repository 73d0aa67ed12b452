"""How one worker is to run."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any, Self

from treadle import _checks
from treadle._system import cpu_count


@dataclass(frozen=True)
class WorkerOptions:
    queues: tuple[str, ...] | None = None
    concurrency: int = 16
    processes: int = field(default_factory=cpu_count)
    grace: float = 25.0
    burst: bool = False
    max_jobs_per_process: int | None = None

    @classmethod
    def checked(cls, **given: Any) -> Self:
        return cls(**_checks.options("A worker", given, _CHECKS))


def _queues(option: str, value: object) -> tuple[str, ...]:
    if not (queues := _checks.names(option, value, _checks.queue)):
        raise _checks.refuse(option, "at least one queue, or left out to serve them all", value)
    return queues


_CHECKS: dict[str, _checks.Check] = {
    "queues": _queues,
    "concurrency": partial(_checks.count, least=1, most=10_000),
    "processes": partial(_checks.count, least=1, most=1_000),
    "grace": _checks.duration,
    "burst": _checks.flag,
    "max_jobs_per_process": partial(_checks.count, least=1),
}
