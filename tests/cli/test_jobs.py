import io
import logging
import sqlite3
from contextlib import closing

import pytest
from rich.text import Text

from treadle import JobFailed

pytestmark = pytest.mark.stores("sqlite")

HOSTILE = "[/red][link=x]\x1b[2J\x9b\r"


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture
def dead(app):
    @app.task(name="[bold]fail", retries=0)
    def fail(text):
        logging.getLogger("shop").warning("logged %s", text)
        raise ValueError(text)

    job = fail.enqueue(HOSTILE)
    with app.worker(), pytest.raises(JobFailed):
        job.result(30)
    return job


@pytest.fixture
def mail(app):
    """Three jobs in the queue `mail`, beside one that no filter should reach."""
    bystander = app.ref("other").enqueue()
    yield [app.ref("send").using(queue="mail", tenant="acme", group="g").enqueue(n) for n in range(3)]
    assert bystander.info().state == "pending"


def ids(ran):
    return [job["id"] for job in ran.json["jobs"]]


@pytest.mark.parametrize("flags", ["--queue mail", "--task send", "--tenant acme", "--group g --state 'Pending, dead'"])
def test_bare_jobs_lists_what_matches_newest_first(treadle, mail, flags):
    assert ids(treadle(f"jobs {flags} --json")) == [job.id for job in reversed(mail)]


def test_a_page_says_how_to_get_the_next(treadle, mail):
    first = treadle("jobs list --queue mail --limit 2")
    assert [line.split()[0] for line in first.out.splitlines()] == ["ID", mail[2].id, mail[1].id]
    assert ids(treadle(f"jobs --queue mail --json --cursor {first.err.split()[-1]}")) == [mail[0].id]


def test_an_empty_list_names_the_store_on_stderr(treadle, folder):
    treadle("migrate")
    ran = treadle("jobs")
    assert (ran.code, ran.out) == (0, "")
    assert str(folder / "jobs.db") in ran.err


def test_show_has_the_attempt_with_its_log_and_traceback(treadle, dead):
    out = treadle(f"jobs show {dead.id.upper()}").out
    for text in (dead.id, "Attempt 1", "logged", "raise ValueError(text)"):
        assert text in out
    assert treadle(f"jobs show {dead.id} --json").json["args"] == {"text": HOSTILE}


@pytest.mark.parametrize("stream", [io.StringIO, Terminal])
@pytest.mark.parametrize("line", ["jobs", "jobs show {id}", "jobs --json"])
def test_users_text_stays_text(treadle, dead, monkeypatch, line, stream):
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setattr("sys.stdout", screen := stream())
    assert treadle(line.format(id=dead.id)).code == 0
    for text in (dead.id, "[bold]fail", "[/red]"):
        assert text in screen.getvalue()
    for control in ("\x1b[2J", "\x9b", "\r"):
        assert control not in screen.getvalue()


@pytest.mark.parametrize("columns", [60, 80, 110])
def test_a_list_fits_the_terminal(treadle, dead, monkeypatch, columns):
    monkeypatch.setenv("COLUMNS", str(columns))
    monkeypatch.setattr("sys.stdout", screen := Terminal())
    treadle("jobs")
    shown = Text.from_ansi(screen.getvalue()).plain.splitlines()
    assert "ValueError" in shown[1]
    assert max(map(len, shown)) <= columns


@pytest.mark.parametrize("stream", [io.StringIO, Terminal])
@pytest.mark.parametrize("line", ["jobs", "jobs show {id}"])
def test_ids_stay_whole_on_a_screen_narrower_than_they_are(treadle, mail, monkeypatch, line, stream):
    monkeypatch.setenv("COLUMNS", "20")
    monkeypatch.setattr("sys.stdout", screen := stream())
    treadle(line.format(id=mail[0].id))
    assert mail[0].id in screen.getvalue()


def test_jobs_are_cancelled_retried_and_deleted_by_id(treadle, app, mail):
    both = f"{mail[0].id} {mail[1].id} {mail[0].id}"
    assert treadle(f"jobs cancel {both}").out == "Cancelled 2 jobs.\n"
    assert treadle(f"jobs retry {mail[0].id}").out == "Retried 1 job.\n"
    assert [job.info().state for job in mail] == ["pending", "cancelled", "pending"]
    assert treadle(f"jobs delete {both} --json").json == {"deleted": 2}
    assert [job.id for job in app.admin.jobs(queue="mail")] == [mail[2].id]


def test_a_job_in_the_wrong_state_is_named_and_the_rest_are_changed(treadle, mail, dead):
    ran = treadle(f"jobs cancel {dead.id} {mail[0].id}")
    assert f"{dead.id} is dead" in ran.error
    assert (ran.code, ran.out) == (1, "Cancelled 1 job.\n")


def test_filters_act_without_asking_when_there_is_no_terminal(treadle, mail, dead):
    assert treadle("jobs cancel --queue mail --limit 2").out == "Cancelled 2 jobs.\n"
    assert treadle("jobs retry --queue mail").out == "Retried 0 jobs.\n"
    assert treadle("jobs delete --state cancelled").out == "Deleted 2 jobs.\n"
    assert treadle("jobs retry --state dead").out == "Retried 1 job.\n"
    assert (mail[0].info().state, dead.info().state) == ("pending", "pending")


@pytest.mark.parametrize("verb", ["cancel", "delete"])
@pytest.mark.parametrize(("flag", "typed", "left"), [("", "y\n", 0), ("", "\n", 3), ("", "", 3), ("--yes", "", 0)])
def test_a_terminal_is_asked_before_a_bulk_change(treadle, app, mail, monkeypatch, verb, flag, typed, left):
    monkeypatch.setattr("sys.stdin", Terminal(typed))
    ran = treadle(f"jobs {verb} --queue mail {flag}")
    assert (f"{verb.capitalize()} 3 jobs in" in ran.err) == (not flag)
    assert len(app.admin.jobs(queue="mail", state="pending")) == left
    assert ran.code == (1 if left else 0)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("delete", "Say which jobs"),
        ("retry --limit 1", "Say which jobs"),
        ("delete --queue ''", "--queue must be"),
        ("delete --state ''", "--state must be"),
        ("delete --queue mail --limit 0", "--limit must be"),
        ("delete {id} --queue mail", "not both"),
        ("delete {id} 123", "not a job's id"),
        ("cancel {id} 00000000-0000-7000-8000-000000000000", "No job"),
        ("cancel --state dead", "can be cancelled"),
        ("--state daed", "Did you mean 'dead'?"),
        ("--cursor x", "--cursor must be"),
    ],
)
def test_a_mistake_changes_nothing(treadle, mail, line, message):
    assert message in treadle(f"jobs {line.format(id=mail[0].id)}").error
    assert {job.info().state for job in mail} == {"pending"}


def test_a_terminal_is_not_asked_when_nothing_matches(treadle, mail, monkeypatch):
    monkeypatch.setattr("sys.stdin", Terminal())
    assert treadle("jobs delete --queue empty --json").json == {"deleted": 0}


@pytest.mark.stores("sqlite", "postgres", "redis")
@pytest.mark.parametrize("by", ["id", "filter"])
def test_a_graph_is_retried_in_any_order_and_a_job_that_stays_cancelled_is_explained(treadle, app, by):
    first = app.ref("first").enqueue()
    second = app.ref("second").using(after=first).enqueue()
    first.cancel()
    refused = treadle(f"jobs retry {second.id if by == 'id' else '--state cancelled --task second'}")
    assert (refused.code, refused.out) == (1, "")
    assert f"its upstream job {first.id} is cancelled" in refused.error

    both = f"{second.id} {first.id}" if by == "id" else "--state cancelled"
    assert treadle(f"jobs retry {both}").out == "Retried 2 jobs.\n"
    assert (first.info().state, second.info().state) == ("pending", "blocked")


@pytest.mark.stores("sqlite", "redis")  # PostgreSQL's columns have types, so its jobs can always be read.
def test_a_job_that_is_too_damaged_to_read_is_deleted_by_its_id(treadle, app, place, request):
    damaged, sound = (app.ref("send").using(delay=3600).enqueue().id for _ in range(2))
    if place.kind == "redis":
        with request.getfixturevalue("shared_redis").client() as raw:
            raw.hset(f"{{{place.namespace}}}:jobs", damaged, b"garbage")
    else:
        with closing(sqlite3.connect(place.url.removeprefix("sqlite:///"))) as db, db:
            db.execute("UPDATE treadle_jobs SET priority = 'high' WHERE id = ?", [damaged])
    assert treadle(f"jobs delete {damaged} {sound}").out == "Deleted 2 jobs.\n"
    assert app.admin.stats().total == 0
