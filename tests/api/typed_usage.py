"""Read by type checkers, and never run. They must reject exactly the lines marked so."""

import sqlite3
from typing import Any, assert_type

from treadle import App, Job, JobInfo

app = App()


@app.task
def add(a: int, b: int) -> int:
    return a + b


@app.task
async def fetch(url: str) -> bytes:
    return url.encode()


@app.task
def alert(job_id: str) -> None: ...


@app.task(retries=5, priority="high", on_dead=alert)
def split(text: str, *, at: str = " ") -> list[str]:
    return text.split(at)


@app.task(timeout=1.5, on_dead=app.ref("alert"))
async def measure(text: str) -> float:
    return len(text)


async def accepted(connection: sqlite3.Connection) -> None:
    assert_type(add(1, 2), int)
    assert_type(await fetch("u"), bytes)
    assert_type(add.enqueue(1, b=2), Job[int])
    assert_type(fetch.enqueue("u").result(), bytes)
    assert_type(split.enqueue("a b", at=",").result(timeout=1), list[str])
    assert_type(measure.enqueue("a"), Job[float])
    assert_type(add.using(delay=1).using(connection=connection).enqueue(1, 2), Job[int])
    assert_type(await fetch.aenqueue("u"), Job[bytes])
    assert_type(await add.enqueue(1, 2).aresult(), int)
    assert_type(await add.enqueue(1, 2).ainfo(), JobInfo)
    assert_type(await add.enqueue(1, 2).acancel(), bool)
    assert_type(app.enqueue_many(add.prepare(n, 1) for n in range(3)), list[Job[int]])
    assert_type(await app.aenqueue_many([fetch.prepare("u")]), list[Job[bytes]])
    assert_type(app.ref("any").enqueue(1, thing=2), Job[Any])
    assert_type((await app.admin.ajobs(task=add, state="dead"))[0], JobInfo)
    assert_type(app.admin.stats().counts["dead"], int)


async def rejected() -> None:
    add.enqueue("x")  # rejected
    add.enqueue("x", 2)  # rejected
    add.enqueue(1, 2, c=3)  # rejected
    add.prepare(1, None)  # rejected
    add.using(delay=1).enqueue(1, "x")  # rejected
    add.using(dealy=1)  # rejected
    add.using(delay="soon")  # rejected
    add.using(delay=1)(1, 2)  # rejected
    fetch.enqueue(1)  # rejected
    await fetch.aenqueue(1)  # rejected
    split.enqueue("a", "b")  # rejected
    measure.enqueue(1)  # rejected
    app.task(retries="many")  # rejected
    app.task(on_dead=add)  # rejected
    app.worker(concurency=2)  # rejected
