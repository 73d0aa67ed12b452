"""The store's times, which are seconds since the epoch, as users read them."""

from datetime import UTC, datetime

LAST = datetime(9999, 1, 1, tzinfo=UTC).timestamp()


def is_moment(seconds: float) -> bool:
    return 0 <= seconds <= LAST


def moment(seconds: float) -> datetime:
    """Return the time, clamped: a row edited by hand may hold milliseconds or infinity, and must not fail a listing."""
    return datetime.fromtimestamp(min(seconds, LAST) if seconds > 0 else 0, UTC)
