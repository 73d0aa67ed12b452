"""Jobs that were enqueued under one group's name."""

from collections.abc import Mapping
from datetime import timedelta
from typing import Any

from treadle._base.calls import async_variant
from treadle._client.client import Client
from treadle._model.filters import Filter
from treadle._model.records import State
from treadle._ops.callers import ADMIN
from treadle._ops.jobs import change, read
from treadle._ops.jobs.groups import Completions
from treadle._ops.jobs.selection import Selection
from treadle.job import Job


class Group:
    """What `app.group` returns. It holds only a name: its jobs are those that are kept under it at each call."""

    def __init__(self, client: Client, name: str, tenant: str | None) -> None:
        self._client, self._where = client, Filter(group=name, tenant=tenant)
        self.name = name

    def counts(self) -> Mapping[str, int]:
        """How many of its jobs are in each state."""
        counts = read.tally(self._client, ADMIN, self._where)
        return {state: counts[state] for state in State}

    def cancel(self) -> int:
        """Cancel its jobs that are not final, and return how many. What depends on them is cancelled too."""
        return change.cancel(self._client, ADMIN, Selection(where=self._where)).jobs

    def as_completed(self, timeout: float | timedelta | None = None) -> Completions[Job[Any]]:
        """Each of its jobs once, as it becomes final, for `for` or `async for`. Jobs that join meanwhile count.

        Raises `TimeoutError` if some are still not final `timeout` after this call.
        """
        return Completions(self._client, self._where, timeout, Job)

    acounts = async_variant(counts)
    acancel = async_variant(cancel)

    def __repr__(self) -> str:
        return f"<Group {self.name}>"
