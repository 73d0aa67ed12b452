"""Detecting gevent's and eventlet's patches, which replace the real threads that a worker needs with greenlets."""

import sys

from treadle.errors import WorkerError


def monkey_patch() -> str | None:
    """Return the call that has patched this process's threads, if one has."""
    # Either module lacks its function while another thread is still importing it.
    gevent, eventlet = sys.modules.get("gevent.monkey"), sys.modules.get("eventlet.patcher")
    if gevent and hasattr(gevent, "is_module_patched") and gevent.is_module_patched("threading"):
        return "gevent.monkey.patch_all()"
    if eventlet and hasattr(eventlet, "is_monkey_patched") and eventlet.is_monkey_patched("thread"):
        return "eventlet.monkey_patch()"
    return None


def refuse_monkey_patch() -> None:
    if patch := monkey_patch():
        raise WorkerError(
            f"A worker needs real threads, and {patch} has replaced them. "
            "Move that call to a module that only your web server imports. Enqueueing works with it."
        )
