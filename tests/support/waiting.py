"""Tests wait for conditions, never for a length of time."""

import time

PATIENCE = 30


def until(condition, what=None, timeout=PATIENCE):
    """Return the condition's first true value."""
    began = time.monotonic()
    while not (value := condition()):
        waited = time.monotonic() - began
        assert waited < timeout, f"still waiting after {timeout} s for {what or condition}"
        time.sleep(min(0.01 + waited / 20, 0.05))  # A long wait leaves the processor to those that it waits for.
    return value
