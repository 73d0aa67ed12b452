"""Imports that are put off until they are needed, and forks.

A child that is forked while another thread imports a module waits for ever for that module's lock. So a fork waits
for whatever is done under `late_imports`.
"""

import concurrent.futures.thread  # noqa: F401  # Loaded during a fork's wait, it would run only half its fork hooks.
import encodings.idna  # noqa: F401  # Otherwise the first look-up of a host name imports it, outside the lock.
import threading
from functools import cached_property
from typing import TYPE_CHECKING

from treadle._base.system import register_at_fork

late_imports = threading.RLock()
register_at_fork(before=late_imports.acquire, after_in_parent=late_imports.release, after_in_child=late_imports.release)

if TYPE_CHECKING:
    lazy_property = cached_property
else:

    class lazy_property(cached_property):
        """A `cached_property` that may import. Before Python 3.12, it also holds a lock of its own."""

        def __get__(self, instance, owner=None):
            with late_imports:
                return super().__get__(instance, owner)
