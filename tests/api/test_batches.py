"""`@app.batch`: what the function is given, and what it means for each job."""

import asyncio
from dataclasses import dataclass

import pytest

from treadle import App, GiveUp, InvalidJob, InvalidOption, JobFailed, Limit, RetryLater
from treadle.testing import isolated


@dataclass
class Row:
    table: str
    number: int


@pytest.fixture
def app():
    return App()


@pytest.fixture
def queue(app):
    with isolated(app) as queue:
        yield queue


@pytest.fixture
def calls():
    return []


def states(jobs):
    return [job.info().state for job in jobs]


@pytest.mark.parametrize("is_async", [False, True])
def test_a_batch_starts_when_it_is_full_or_has_waited_and_each_job_has_its_result(app, queue, calls, is_async):
    def plain(rows: list[Row]) -> list[Row]:
        calls.append([row.number for row in rows])
        return [Row("copy", row.number) for row in rows]

    async def awaited(rows: list[Row]) -> list[Row]:
        await asyncio.sleep(0)
        return plain(rows)

    copy = app.batch(size=3, wait=60)(awaited if is_async else plain)
    jobs = [copy.enqueue(Row("a", number)) for number in range(4)]
    assert (queue.drain(), calls) == (3, [[0, 1, 2]])
    assert jobs[3].info().wait_reason.startswith("its batch starts once it has 3 jobs, and at the latest at 20")
    jobs.append(app.ref(copy.name).enqueue({"table": "a", "number": "4"}))
    assert queue.drain() == 0
    queue.advance(60)
    assert (queue.drain(), calls[1]) == (2, [3, 4])
    assert [job.result() for job in jobs[:4]] == [Row("copy", number) for number in range(4)]
    assert jobs[0].info().args == {"item": {"table": "a", "number": 0}} and plain([]) == []


def test_a_returned_exception_is_that_jobs_alone(app, queue, calls):
    @app.batch(size=5, wait=0, backoff=60, retries=1)
    def parse(texts: list[str]) -> list[int | Exception]:
        calls.append(texts)
        return [
            {"give up": GiveUp("no"), "later": RetryLater(60), "odd": "odd"}.get(each) or number(each) for each in texts
        ]

    def number(text):
        try:
            return int(text)
        except ValueError as error:
            return error

    jobs = [parse.enqueue(text) for text in ("1", "x", "give up", "later", "odd")]
    queue.drain()
    assert states(jobs) == ["completed", "retry", "dead", "scheduled", "dead"] and jobs[0].result() == 1
    assert "in number" in jobs[1].info().attempts[0].traceback and "the result" in jobs[4].info().error
    queue.advance(61)
    queue.drain()
    assert sorted(calls[1:]) == [["later"], ["x"]] and [job.info().failures for job in jobs] == [0, 2, 1, 0, 1]


def test_a_raise_fails_all_and_the_last_attempt_alone_finds_the_item_at_fault(app, queue, calls):
    mourn = app.task(calls.append, name="mourn")

    @app.batch(size=3, wait=0, retries=2, backoff=0, on_dead=mourn)
    def invert(numbers: list[int]) -> list[float]:
        calls.append(sorted(numbers))
        return [1 / number for number in numbers]

    jobs = [invert.enqueue(number) for number in (1, 0, 2)]
    queue.drain()
    assert calls[:2] == [[0, 1, 2]] * 2 and sorted(calls[2:5]) == [[0], [1], [2]] and calls[5:] == [jobs[1].id]
    assert states(jobs) == ["completed", "dead", "completed"] and jobs[2].result() == 0.5


def test_without_retries_jobs_still_share_a_batch(app, queue, calls):
    jobs = [app.batch(calls.append, name="keep", size=2, retries=0, replace=True).enqueue(n) for n in range(2)]
    assert (queue.drain(), calls, [job.result() for job in jobs]) == (2, [[0, 1]], [None, None])


@pytest.mark.parametrize(
    ("returned", "named"),
    [([1], "1 value"), ([], "0 values"), ("abc", "one str"), ({1, 2, 3}, "one set"), (7, "one int")],
)
def test_the_wrong_number_of_values_fails_every_job_with_both_counts(app, queue, returned, named):
    wrong = app.batch(lambda items: returned, name="wrong", size=3)
    jobs = [wrong.enqueue(number) for number in range(3)]
    assert queue.drain() == 3
    for job in jobs:
        with pytest.raises(JobFailed, match=f"wrong returned {named} for a batch of 3 items"):
            job.result()


def test_an_item_that_does_not_fit_fails_alone_and_any_name_will_do_for_one_that_does(app, queue, calls):
    @app.batch(size=4, name="add")
    def add(numbers: list[int]) -> None:
        calls.append(numbers)

    ref = app.ref("add")
    jobs = [ref.enqueue(1), ref.enqueue("x"), ref.enqueue(number=3), ref.enqueue(4, 4)]
    queue.drain()
    assert (calls, states(jobs)) == ([[1, 3]], ["completed", "dead", "completed", "dead"])
    with pytest.raises(InvalidJob, match="argument 'item'"):
        add.enqueue([1])


@pytest.mark.parametrize("options", [{"by": "table"}, {"limit": Limit(concurrency=1, by="table")}])
def test_a_batch_has_one_tenant_and_one_value_of_by(app, queue, calls, options):
    @app.batch(size=2, **options)
    def insert(rows: list[Row]) -> None:
        calls.append([(row.table, row.number) for row in rows])

    for number in range(2):
        for table, tenant in ("a", "x"), ("b", "x"), ("c", "y"), ("c", "z"):
            (insert if number else app.ref(insert.name)).using(tenant=tenant).enqueue(Row(table, number))
    queue.drain()
    assert sorted(calls) == [[(table, 0), (table, 1)] for table in "abcc"]


def test_a_batch_counts_once_against_a_rate_and_any_of_its_jobs_can_put_the_limit_on_hold(app, queue):
    @app.batch(size=3, wait=0, limit=Limit(rate="2/h"))
    def send(numbers: list[int]) -> list[Exception | None]:
        return [RetryLater(600, hold=True) if number == 1 else None for number in numbers]

    jobs = [send.enqueue(number) for number in range(9)]
    assert queue.drain() == 3 and "is on hold" in jobs[-1].info().wait_reason
    queue.advance(601)
    assert queue.drain() == 3 and "has used its rate" in jobs[-1].info().wait_reason


def two(first: list[int], second: int) -> None: ...
def single(number: int) -> None: ...
def rows(rows: list[Row]) -> None: ...


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (two, {}, "must take one argument"),
        (lambda: None, {"name": "none"}, "must take one argument"),
        (single, {}, "'number' must be annotated as one"),
        (rows, {"size": 0}, "size must be an integer from 1 to 1,000"),
        (rows, {"size": 1001}, "size must be"),
        (rows, {"wait": -1}, "wait must be"),
        (rows, {"sise": 2}, "Did you mean 'size'"),
        (rows, {"by": "tabel"}, "Row has no field 'tabel'. Did you mean 'table'"),
        (rows, {"limit": Limit(ordered=True)}, "an ordered limit only one"),
    ],
)
def test_a_bad_batch_is_refused_where_it_is_written(app, function, options, message):
    with pytest.raises(InvalidOption, match=message):
        app.batch(function, **options)


def test_a_return_annotation_that_is_no_list_is_refused_before_any_job_is_stored(app, queue):
    @app.batch
    def total(numbers: list[int]) -> int:
        return sum(numbers)

    with pytest.raises(InvalidJob, match="must take a list, and return a list or None"):
        total.enqueue(1)
    assert total([1, 2]) == 3
