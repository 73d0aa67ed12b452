"""The tasks of `order`."""

from types import SimpleNamespace

from treadle import App, GiveUp, Limit

BATCH_SIZE = 100


def noop(n: int) -> None:
    pass


def deliver(key: int, n: int) -> None:
    if n < 0:
        raise GiveUp("This job holds up its key.")


def gather(numbers: list[int]) -> None:
    pass


def declare(app):
    return SimpleNamespace(
        noop=app.task(noop),
        deliver=app.task(deliver, limit=Limit(by="key", ordered=True)),
        gather=app.batch(gather, size=BATCH_SIZE, wait=1),
    )


app = App()
declare(app)
