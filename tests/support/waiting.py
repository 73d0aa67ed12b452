"""Tests wait for conditions, never for a length of time."""

import time

PATIENCE = 30


def until(condition, what=None, timeout=PATIENCE):
    """Return the condition's first true value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still waiting after {timeout} s for {what or condition}"
        time.sleep(0.01)
    return value
