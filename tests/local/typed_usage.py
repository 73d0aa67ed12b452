"""Read by type checkers, and never run. They must reject exactly the lines marked so."""

from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import Executor, Future
from contextlib import contextmanager
from typing import TypeGuard, assert_type

from treadle import App, Pipeline, Pool, discard, log_sink

app = App()


def parse(line: str) -> int | None:
    return int(line) if line else None


async def fetch(number: int) -> bytes | None:
    return bytes(number)


async def lines() -> AsyncIterator[str]:
    yield ""


def poll() -> str | None:
    return None


def words(line: str) -> Iterator[str]:
    yield from line.split()


def is_text(value: object) -> TypeGuard[str]:
    return isinstance(value, str)


@contextmanager
def table() -> Iterator[Callable[[list[int]], None]]:
    yield discard


@app.task
def measure(page: bytes) -> float:
    return len(page)


def pipelines(mixed: list[str | int]) -> None:
    text = Pipeline(["1"])
    assert_type(Pipeline(lines()), Pipeline[str])
    assert_type(Pipeline(lines), Pipeline[str])
    assert_type(Pipeline(poll), Pipeline[str])
    assert_type(Pipeline(open("lines")), Pipeline[str])  # noqa: SIM115
    assert_type(Pipeline(mixed).filter(is_text), Pipeline[str])
    assert_type(text.flat_map(words).filter(str.isdigit), Pipeline[str])
    assert_type(text.map(lambda line: line.encode()), Pipeline[bytes])
    assert_type(list(text.map(parse).batch(2)), list[list[int]])

    pages = text.map(parse, processes=True).map(fetch, workers=8, retries=2)
    assert_type(pages.map(measure, executor=app.executor()), Pipeline[float])
    assert_type(pages.map(measure.using(queue="big"), executor=app.executor()), Pipeline[float])
    assert_type(pages.sink(log_sink()).run().stages["fetch"].failed, int)
    text.map(parse).batch(2).sink(table())

    text.map(fetch)  # rejected
    text.map(measure)  # rejected
    text.map(parse).sink(table())  # rejected
    text.map(parse, worker=2)  # rejected
    text.sink(discard).map(parse)  # rejected
    text.run(on_error="ignore")  # rejected


def pools() -> list[Executor]:
    with Pool(2) as pool, app.executor() as executor:
        assert_type(pool.add(parse, "1"), Future[int | None])
        assert_type(pool.using(retries=1).submit(fetch, 1), Future[bytes | None])
        assert_type(list(pool.map(parse, ["1"])), list[int | None])
        assert_type(list(pool.map(fetch, [1])), list[bytes | None])
        assert_type(executor.submit(measure, b"").result(), float)
        pool.add(parse, 1)  # rejected
        executor.submit(measure, 1)  # rejected
        executor.submit(parse, "1")  # rejected
    return [pool, executor]
