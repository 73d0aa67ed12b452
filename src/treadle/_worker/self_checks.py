"""What can leave a process unable to run jobs: monkey patches, and file descriptors that tasks have leaked."""

import errno
import os
import sys

from treadle._base.system import open_files_limit
from treadle._model.rules.errors import leaves
from treadle.errors import WorkerError

SPARE_DESCRIPTORS = 8  # If no more than this many are free, a task's failure is blamed on their lack.


def monkey_patch() -> str | None:
    """Return the call that has replaced this process's threads with greenlets, if one has."""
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


def lacks_descriptors(error: BaseException) -> bool:
    """Libraries often wrap the system's error, or replace it, so this also looks at the process itself."""
    chained = (link for each in leaves(error) for link in (each, each.__cause__, each.__context__))
    if any(isinstance(each, OSError) and each.errno == errno.EMFILE for each in chained):
        return True
    return _are_in_use(open_files_limit() - SPARE_DESCRIPTORS)


class SelfCheck:
    """Make this once the process has started, so that what the app itself keeps open does not count as leaked."""

    def __init__(self) -> None:
        first_free = os.open(os.devnull, os.O_RDONLY)
        os.close(first_free)
        self._limit = limit = open_files_limit()
        self._too_many = limit - (limit - first_free) // 4
        while _are_in_use(self._too_many):  # The first free number was only a gap among those that the app keeps.
            self._too_many = limit - (limit - self._too_many) // 4

    def __call__(self) -> str | None:
        """Return why the process should take no more jobs, if there is a reason."""
        if _are_in_use(self._too_many):
            return f"it has used most of its {self._limit:,} file descriptors. A task may be leaking them"
        return (patch := monkey_patch()) and f"a task has called {patch}"


def _are_in_use(descriptors: int) -> bool:
    """The system always hands out the lowest free number, so one number tells how many have been open at once."""
    try:
        os.get_inheritable(descriptors)
    except (OSError, OverflowError):
        return False
    return True
