"""`treadle tenants`, `treadle limits`, `treadle schedules`, and `enqueue` with `--after` or `--replace-key`."""

import re

import pytest

from treadle import Limit
from treadle.testing import IsolatedQueue

pytestmark = pytest.mark.stores("sqlite")


def test_a_tenants_settings_are_set_listed_and_put_back(treadle):
    treadle("migrate")
    assert "No tenant" in treadle("tenants").err
    assert treadle("tenants set acme --weight 3 --max-concurrent 1000").out.split()[-7:] == (
        ["acme", "0", "0", "3", "1,000", "-", "-"]
    )
    treadle("tenants set acme --max-concurrent ' Default'")
    [acme] = treadle("tenants --json").json
    assert (acme["weight"], acme["max_concurrent"]) == (3, None)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "Nothing to set"),
        ("--weight 0", "--weight must be an integer from 1 to 1,000"),
        ("--max-pending lots", "--max-pending must be a whole number, or default"),
    ],
)
def test_a_bad_setting_names_its_flag(treadle, flags, message):
    assert treadle(f"tenants set acme {flags}").error.startswith(message)


def test_schedules_show_their_last_and_next_runs(treadle, app):
    treadle("migrate")
    assert "No schedule" in treadle("schedules").err
    app.admin.schedule("nightly", app.ref("report").prepare(), cron="0 3 * * *", tz="Asia/Tokyo")
    app.admin.schedule("poll", app.ref("poll").prepare(), every=120)
    job = treadle("schedules run poll").id

    _, nightly, poll = treadle("schedules").out.splitlines()
    assert all(part in nightly for part in ("0 3 * * * Asia/Tokyo", "never", "03:00:00 JST (in "))
    assert all(part in poll for part in ("every 2m", "pending"))
    assert treadle("schedules --json").json[1]["last_job_id"] == job

    assert treadle("schedules remove pol").error == "No schedule 'pol' is stored. Did you mean 'poll'?"
    assert treadle("schedules remove poll").out == "Removed poll.\n"


def test_a_job_can_be_enqueued_after_others(treadle):
    one, two = treadle("enqueue part").id, treadle("enqueue part").id
    merge = treadle(f"enqueue merge --after {one},{two} --allow-failed --json").json
    assert (merge["state"], "and 1 more" in merge["wait_reason"]) == ("blocked", True)
    assert treadle("enqueue merge --after 7").error.startswith("--after must be jobs")


def test_a_limit_is_listed_changed_and_restored(treadle, app):
    fetch = app.task(lambda host: None, name="fetch", limit=Limit(rate="1/h", by="host"))
    for _ in range(3):
        fetch.enqueue("7")
    IsolatedQueue(app).drain()
    assert re.search(r'fetch +default +"7" +0 +2 +- +1/h +has used its rate', treadle("limits").out)
    assert "overridden" in treadle("limits set fetch --value 7 --rate 5/m --concurrency 2").out
    treadle("limits set fetch --value 7 --rate ' Default'")
    [key] = treadle("limits --json").json
    assert (key["value"], key["concurrency"], key["rate"]) == ("7", 2, "1/h")
    for flags, message in {
        "": "Nothing to set",
        "--rate fast": "--rate must be a whole number and a window",
        "--concurrency 0": "--concurrency must be an integer from 1",
        "--rate 1/s --value [1": "--value must be a plain word, or JSON",
    }.items():
        assert treadle(f"limits set fetch {flags}").error.startswith(message)


def test_a_job_is_replaced_and_cancelled_by_its_key(treadle, app):
    first, second = (treadle(f"enqueue remind {n} --replace-key k --delay 1h --max-delay 2h").id for n in (1, 2))
    assert first == second and app.job(first).info().args == {"0": 2}
    assert "Keep one" in treadle("enqueue remind --replace-key k --idempotency-key k").error
    assert treadle("jobs cancel --replace-key k").out == "Cancelled 1 job.\n"
