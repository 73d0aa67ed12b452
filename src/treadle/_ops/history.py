"""The points of the charts, from the totals that workers keep for each minute."""

from collections import defaultdict
from datetime import datetime
from math import ceil

from msgspec import Struct

from treadle._client.client import Client
from treadle._client.connection import store_of
from treadle._model.rules import totals
from treadle._model.rules.history import Outcome
from treadle._model.rules.moments import moment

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


def history(client: Client, minutes: int) -> History:
    """The last point is the step that is under way."""
    store, step = store_of(client), 60 * ceil(minutes / MAX_POINTS)
    last = int(store.now()) // step * step
    starts = range(last - step * (ceil(60 * minutes / step) - 1), last + 1, step)
    steps = defaultdict[int, list[dict[str, float]]](list)
    for start, figures in store.minutes(starts[0]).items():
        steps[int(start) // step * step].append(figures)
    # Workers record the backlog, and it matters most when there are none.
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
