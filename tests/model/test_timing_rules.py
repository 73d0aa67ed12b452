"""When schedules tick, with no store."""

from collections import Counter
from datetime import UTC, datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from treadle import InvalidOption
from treadle._model.rules import timing


def cron(line, tz=None):
    return timing.checked(line, None, tz)


def ticks(rule, start, end):
    found = []
    while (start := rule.next(start)) < end:
        found.append(start)
    return found


def at(text, zone="UTC"):
    return datetime.fromisoformat(text).replace(tzinfo=ZoneInfo(zone)).timestamp()


@pytest.mark.parametrize("zone", ["Europe/Berlin", "Europe/London", "America/Havana", "Australia/Lord_Howe"])
@pytest.mark.parametrize("line", ["30 1 * * *", "30 2 * * *", "15 2 * * *", "@daily"])
def test_a_daily_time_runs_once_a_day_through_both_clock_changes(line, zone):
    year = ticks(cron(line, zone), at("2030-01-01", zone) - 1, at("2031-01-01", zone))
    days = Counter(datetime.fromtimestamp(tick, ZoneInfo(zone)).date() for tick in year)
    assert len(days) == 365
    assert set(days.values()) == {1}


def test_from_within_a_repeated_hour_the_next_daily_tick_is_the_next_days():
    repeated_hour = at("2030-10-27 01:10")  # 02:10 in Berlin, after the clocks went back.
    assert cron("30 2 * * *", "Europe/Berlin").next(repeated_hour) == at("2030-10-28 02:30", "Europe/Berlin")


def test_a_skipped_time_runs_just_after_the_change():
    assert cron("30 2 * * *", "Europe/Berlin").next(at("2030-03-31")) == at("2030-03-31 03:00", "Europe/Berlin")


@pytest.mark.parametrize("day", ["2030-03-30", "2030-10-26"])
def test_an_hourly_line_ticks_every_real_hour(day):
    start = at(f"{day} 12:00")
    assert ticks(cron("@hourly", "Europe/Berlin"), start, start + 86_400) == [start + n * 3600 for n in range(1, 24)]


@given(
    st.sampled_from(["*/20 * * * *", "30 2 * * *", "0 0 1 * *", "0 9 * * mon-fri", "0 0 L 2 *"]),
    st.floats(at("2030-01-01"), at("2031-01-01")),
    st.floats(0, 40 * 86_400),
)
def test_the_latest_tick_is_the_last_of_all_the_ticks(line, after, later):
    rule = cron(line, "Europe/Berlin")
    now = rule.next(after) + later
    latest = rule.latest(after, now)
    assert after < latest <= now < rule.next(latest)
    assert rule.next(latest - 1) == latest


def test_a_step_may_be_as_long_as_its_field():
    assert cron("*/60 */24 * */12 *").next(at("2030-01-01 12:00")) == at("2030-01-02")


def test_an_interval_keeps_its_phase_over_missed_ticks():
    rule = timing.checked(None, timedelta(seconds=30), None)
    assert (rule.next(1_000), rule.latest(1_000, 1_030), rule.latest(1_000, 4_019)) == (1_030, 1_030, 4_000)


@pytest.mark.parametrize("tz", [" europe/berlin ", "EUROPE/BERLIN", ZoneInfo("Europe/Berlin")])
def test_lines_and_zones_are_read_as_people_type_them(tz):
    assert cron("  0  3 * *\tMON\n", tz) == cron("0 3 * * mon", "Europe/Berlin")
    assert cron(" @Daily ", UTC).next(at("2030-01-01 12:00")) == at("2030-01-02")


@pytest.mark.parametrize(
    ("line", "every", "tz", "message"),
    [
        (None, None, None, "either cron or every"),
        ("* * * * *", 5, None, "either cron or every"),
        ("0 3 * *", None, None, "five fields"),
        ("", None, None, "five fields"),
        ("0 0 3 * * *", None, None, "For seconds, use every="),
        ("61 * * * *", None, None, "bad minute"),
        ("0 24 * * *", None, None, "bad hour"),
        ("0 22-6 * * *", None, None, "bad hour.* A range must rise"),
        ("0 9 * * sat-sun", None, None, "bad day-of-week.* sat,sun"),
        ("*/90 * * * *", None, None, "longer than its field.* use every="),
        ("0 1,0-23/36 * * *", None, None, "longer than its field"),
        ("0 0 */45 * *", None, None, "longer than its field"),
        ("0 0 30 2 *", None, None, "bad day-of-month"),
        ("0 0 */31 2 mon#2", None, None, "never comes"),
        ("0 0 * * ²L", None, None, "bad day-of-week"),
        ("@dayly", None, None, "Did you mean '@daily'"),
        ("1," * 1_000, None, None, "up to 500 characters"),
        (5, None, None, "cron must be text"),
        ("@daily", None, "Berlin", "Did you mean 'Europe/Berlin'"),
        ("@daily", None, "Europe/Berlim", "Did you mean 'Europe/Berlin'"),
        ("@daily", None, "New York", "Did you mean 'America/New_York'"),
        *(("@daily", None, zone, "Name a city") for zone in ("PST", "CEST", "IST", "GMT+2", "UTC-5", "local")),
        ("@daily", None, "localtime", "different hosts"),
        ("@daily", None, "Europe", "name of a time zone"),
        ("@daily", None, "../etc/passwd", "name of a time zone"),
        ("@daily", None, timezone(timedelta(hours=1)), "name of a time zone"),
        (None, 30, "UTC", "tz is only for a schedule with cron"),
        (None, 0, None, "at least 0.01 seconds"),
        (None, "30s", None, "seconds or a timedelta"),
        (None, float("nan"), None, "between 0 seconds and 100 years"),
    ],
)
def test_bad_timing_is_refused_with_its_cause(line, every, tz, message):
    with pytest.raises(InvalidOption, match=message):
        timing.checked(line, every, tz)
