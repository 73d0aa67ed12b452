"""Durations as users give them."""

from datetime import timedelta

from treadle._base.text import shown

MAX_SECONDS = 100 * 365 * 86_400


def to_seconds(what: str, value: object) -> float:
    """Convert a number or a timedelta. The `ValueError` for anything else calls the value `what`."""
    seconds = value.total_seconds() if isinstance(value, timedelta) else value
    if isinstance(seconds, bool) or not isinstance(seconds, int | float):
        raise ValueError(f"{what} must be a number of seconds or a timedelta, not {shown(value)}.")
    if not 0 <= seconds <= MAX_SECONDS:
        raise ValueError(f"{what} must be between 0 seconds and 100 years, not {shown(value)}.")
    return float(seconds)
