"""What is wrong is refused where it is written, by name, before any store is reached."""

import math
import re
from datetime import UTC, datetime, timedelta

import pytest

from treadle import Backoff, InvalidJob, InvalidOption, RetryLater, TreadleError, current_job


def refused(message, error=InvalidOption):
    return pytest.raises(error, match=re.escape(message))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_retries": 1}, "no option 'max_retries'. Did you mean 'retries'?"),
        ({"bind": True}, "no option 'bind'. Use one of: aliases,"),
        ({"retries": -1}, "retries must be an integer from 0"),
        ({"retries": True}, "retries must be an integer from 0"),
        ({"priority": "hihg"}, "Did you mean 'high'?"),
        ({"priority": 101}, "priority must be an integer from -100 to 100"),
        ({"timeout": 0}, "timeout must be more than 0 seconds"),
        ({"timeout": "30s"}, "timeout must be a number of seconds or a timedelta"),
        ({"backoff": "fast"}, "backoff, if not a Backoff or a list, must be"),
        ({"retry_on": ValueError()}, "retry_on must be an exception class"),
        ({"retry_on": "ValueError"}, "retry_on must be an exception class"),
        ({"queue": "a,b"}, "queue must be a name without commas"),
        ({"name": " "}, "name must be printable text"),
        ({"aliases": ["a\nb"]}, "aliases must be printable text"),
        ({"unique": "yes"}, "unique must be True or False"),
        ({"on_dead": print}, "on_dead must be a task"),
    ],
)
def test_options_of_a_task(unused, options, message):
    with refused(message):
        unused.task(**options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dealy": 1}, "no option 'dealy'. Did you mean 'delay'?"),
        ({"delay": -1}, "delay must be between 0 seconds and 100 years"),
        ({"delay": datetime(2030, 1, 1, tzinfo=UTC)}, "not 2030-01-01 00:00:00+00:00. For a moment, use at=."),
        ({"delay": math.nan}, "delay must be between"),
        ({"delay": timedelta.max}, "delay must be between"),
        ({"at": datetime.fromisoformat("2030-01-01")}, "at is a naive datetime"),
        ({"at": 1_900_000_000}, "at must be a datetime with a time zone"),
        ({"at": datetime.max.replace(tzinfo=UTC)}, "at must be in the years"),
        ({"at": datetime(2030, 1, 1, tzinfo=UTC), "delay": 1}, "both delay and at"),
        ({"expires": "soon"}, "expires, if not a datetime, must be"),
        ({"expires": datetime.fromisoformat("2030-01-01")}, "expires is a naive datetime"),
        ({"priority": 1.5}, "priority must be an integer"),
        ({"tenant": ""}, "tenant must be printable text"),
        ({"group": "a\0"}, "group must be printable text"),
        ({"idempotency_key": "hunter2\0"}, "idempotency_key must be text"),
        ({"idempotency_key": "hunter2\ud800"}, "idempotency_key must be text"),
        ({"idempotency_key": ""}, "idempotency_key must be text"),
        ({"meta": ["hunter2"]}, "meta must be a dict"),
        ({"meta": {"a": {"hunter2"}}}, "meta must have only text as keys and plain JSON values"),
        ({"meta": {1: "hunter2"}}, "meta must have only text as keys"),
        ({"meta": {"a": "hunter2" * 9_000}}, "meta is 63,008 bytes"),
        (
            {"connection": "postgresql://ann:hunter2@localhost"},
            "connection must be a sqlite3, psycopg, asyncpg or Django",
        ),
    ],
)
def test_options_of_a_job(unused, options, message):
    with refused(message) as refusal:
        unused.ref("mail").using(**options)
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda app: app.worker(concurency=2), "Did you mean 'concurrency'?"),
        (lambda app: app.worker(concurrency=0), "concurrency must be an integer from 1"),
        (lambda app: app.worker(queues=[]), "queues must be at least one queue"),
        (lambda app: app.ref(print), "A task's name must be printable text"),
        (lambda app: app.task("send"), "@app.task(name='send')"),
        (lambda app: app.task(lambda: 1), "Pass name="),
        (lambda app: app.task(lambda: (yield), name="lazy"), "cannot be a generator"),
        (lambda app: app.on_startup("connect"), "on_startup must be given a function"),
        (lambda app: app.admin.jobs(state="daed"), "Did you mean 'dead'?"),
        (lambda app: app.admin.jobs(limt=5), "Did you mean 'limit'?"),
        (lambda app: app.admin.jobs(limit=0), "limit must be an integer from 1"),
        (lambda app: app.admin.jobs(cursor="1 OR 1"), "cursor must be the next_cursor"),
        (lambda app: app.admin.retry(state=[]), "state must be at least one state"),
        (lambda app: app.admin.retry(state="completed"), "can be retried"),
        (lambda app: app.admin.cancel(state="dead"), "can be cancelled"),
        (lambda app: app.admin.cancel(), "cancel() needs a filter"),
        (lambda app: app.admin.delete(queue=None), "delete() needs a filter"),
        (lambda app: app.admin.delete(queu="mail"), "Did you mean 'queue'?"),
        (lambda app: app.admin.pause(""), "queue must be printable text"),
        (lambda app: Backoff(factor=0.5), "Backoff's factor"),
        (lambda app: Backoff(jitter=2), "Backoff's jitter"),
        (lambda app: Backoff(initial=-1), "Backoff's initial"),
        (lambda app: RetryLater("soon"), "RetryLater's delay"),
    ],
)
def test_other_calls(unused, call, message):
    with refused(message):
        call(unused)


@pytest.mark.parametrize(
    ("args", "kwargs", "message"),
    [
        ((), {}, "missing a required argument: 'to'"),
        (("a", 1, 2), {}, "too many positional arguments. It takes to, copies."),
        (("a",), {"to": "b"}, "multiple values for argument 'to'"),
        (("a",), {"copys": 1}, "no parameter 'copys'. Did you mean 'copies'?"),
        (("a", "1"), {}, "argument 'copies' (str) does not fit int"),
    ],
)
def test_arguments(unused, args, kwargs, message):
    @unused.task
    def send(to: str, copies: int = 1): ...

    with refused(message, InvalidJob):
        send.enqueue(*args, **kwargs)


def test_an_alert_must_take_a_jobs_id(unused):
    @unused.task
    def alert(job_id: str, channel: str): ...

    with refused("on_dead must be a task that takes a job's id"):
        unused.task(lambda: 1, name="one", on_dead=alert)


def test_there_is_no_current_job_outside_a_job():
    with refused("outside a job", TreadleError):
        current_job()


def test_an_option_among_the_arguments_is_pointed_to_using(unused):
    with refused("no parameter 'delay'. Write .using(delay=...) first.", InvalidJob):
        unused.task(lambda to: None, name="mail").enqueue("ada", delay=60)
