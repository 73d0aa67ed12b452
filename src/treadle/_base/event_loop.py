"""Whether the caller is inside an event loop."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop


def running_loop() -> "AbstractEventLoop | None":
    """Return the event loop that is running on this thread, if there is one."""
    import asyncio  # Programs that never await should not pay for this import.

    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None
