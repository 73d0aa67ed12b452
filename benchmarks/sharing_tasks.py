"""Apart from `tasks`, so that the plain figures are those of a worker with no limits."""

import time
from types import SimpleNamespace

from treadle import App, Limit

RATE = 20


def stamp(n: int) -> float:
    return time.monotonic()


def nap(n: int) -> None:
    time.sleep(0.02)


def declare(app):
    return SimpleNamespace(
        stamp=app.task(stamp),
        nap=app.task(nap),
        rated=app.task(stamp, name="rated", limit=Limit(rate=f"{RATE}/s")),
        daily=app.task(stamp, name="daily", limit=Limit(rate="1/d", by="n")),
    )


app = App()
declare(app)
