"""The figures behind metrics and charts, from the totals that workers keep."""

from collections import defaultdict
from datetime import datetime
from math import ceil

from msgspec import Struct

from treadle._base.times import moment
from treadle._client.client import Client
from treadle._client.connection import store_of
from treadle._model.rules import totals
from treadle._model.rules.history import Outcome
from treadle._ops.callers import Caller, require_admin

MAX_MINUTES = 24 * 60
MAX_POINTS = 100


class Point(Struct):
    """The attempts that ended in one step, and its largest backlog."""

    at: datetime
    completed: int
    failed: int
    backlog: int
    wait_p50: float | None
    wait_p95: float | None
    run_p50: float | None
    run_p95: float | None


class History(Struct):
    step: int
    points: list[Point]


def all_time(client: Client, caller: Caller) -> totals.Figures:
    require_admin(caller)
    return totals.read(store_of(client).lasting_totals())


def history(client: Client, caller: Caller, minutes: int) -> History:
    """The last point is the step that is under way."""
    require_admin(caller)
    store, step = store_of(client), 60 * ceil(minutes / MAX_POINTS)
    last = int(store.now()) // step * step
    starts = range(last - step * (ceil(60 * minutes / step) - 1), last + 1, step)
    steps = defaultdict[int, list[dict[str, float]]](list)
    for start, figures in store.minutes(starts[0]).items():
        steps[int(start) // step * step].append(figures)
    # Only workers record the backlog, and it matters most when none is running, so it is also read now.
    steps[last].append(totals.of_backlog(sum(each.jobs for each in store.backlog())).peaks)
    return History(step, [_point(start, totals.read(*steps[start])) for start in starts])


def _point(start: int, figures: totals.Figures) -> Point:
    attempts, wait, run = figures.attempts, figures.wait[""], figures.run[""]
    return Point(
        at=moment(start),
        completed=int(attempts["", Outcome.COMPLETED]),
        failed=int(attempts["", Outcome.FAILED] + attempts["", Outcome.TIMED_OUT]),
        backlog=int(figures.backlog),
        wait_p50=wait.quantile(0.5),
        wait_p95=wait.quantile(0.95),
        run_p50=run.quantile(0.5),
        run_p95=run.quantile(0.95),
    )
