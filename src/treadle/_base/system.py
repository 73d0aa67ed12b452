"""File locks, named pipes, forks and resource limits: the POSIX calls, and what Windows does in their place."""

import os
import select
import signal
import sys
import time
import traceback
from collections.abc import Callable
from typing import NoReturn

HANG_UP = getattr(signal, "SIGHUP", None)
STOP_SIGNALS = [signal.SIGINT, signal.SIGTERM]
if HANG_UP and signal.getsignal(HANG_UP) is not signal.SIG_IGN:  # `nohup` has asked for it to be ignored.
    STOP_SIGNALS.append(HANG_UP)

if sys.platform != "win32":
    import fcntl
    import resource

    register_at_fork = os.register_at_fork

    def try_lock(fd: int) -> bool:
        try:
            fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    def unlock(fd: int) -> None:
        fcntl.flock(fd, fcntl.LOCK_UN)

    def open_fifo(path: str, mode: int) -> int | None:
        """Make a named pipe and listen on it. It is renamed into place once open, or it would look stale."""
        draft = f"{path}.new"
        os.mkfifo(draft)
        os.chmod(draft, mode)
        fd = os.open(draft, os.O_RDWR | os.O_NONBLOCK)
        os.rename(draft, path)
        return fd

    def read_fifo(fd: int | None, timeout: float) -> bytes:
        poll = select.poll()
        if fd is not None:
            poll.register(fd, select.POLLIN)
        try:
            return os.read(fd, 65_536) if poll.poll(timeout * 1000) and fd is not None else b""
        except BlockingIOError:  # Another program has the pipe open, such as a backup, and was quicker.
            return b""

    def write_fifo(path: str, data: bytes) -> None:
        fd = os.open(path, os.O_WRONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
        try:
            os.write(fd, data)
        finally:
            os.close(fd)

    def allow_open_files(wanted: int) -> int:
        """Raise this process's limit towards `wanted`, and return how much of that it has."""
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        allowed = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        if 0 <= soft < allowed:
            resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))
        return allowed

    def open_files_limit() -> int:
        soft, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        return sys.maxsize if soft == resource.RLIM_INFINITY else soft

else:
    # Windows has no fork or named pipes in the file system. SQLite's own lock orders the writers, and listeners poll.

    def try_lock(fd: int) -> bool:
        return True

    def unlock(fd: int) -> None:
        pass

    def register_at_fork(**hooks: Callable[[], object]) -> None:
        pass

    def open_fifo(path: str, mode: int) -> int | None:
        return None

    def read_fifo(fd: int | None, timeout: float) -> bytes:
        time.sleep(timeout)
        return b""

    def write_fifo(path: str, data: bytes) -> None:
        pass

    def allow_open_files(wanted: int) -> int:
        return wanted

    def open_files_limit() -> int:
        return sys.maxsize


def exit_if_forked(pid: int) -> None:
    """Call this in a `finally` around users' code that began in process `pid`, so a fork never returns to our loops."""
    if os.getpid() != pid:
        exit_fork(sys.exception())


def exit_fork(error: BaseException | None) -> NoReturn:
    """Exit as if `error` were uncaught, but without closing the connections and files that the parent still uses."""
    code = 1
    try:
        if error is None:
            code = 0
        elif not isinstance(error, SystemExit):
            traceback.print_exception(error)
        elif error.code is None or isinstance(error.code, int):
            code = (error.code or 0) % 256
        else:
            print(error.code, file=sys.stderr)
        sys.stdout.flush()
        sys.stderr.flush()
    finally:
        os._exit(code)


def cpu_count() -> int:
    """The cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def describe_exit(code: int) -> str:
    if code >= 0:
        return f"exited with code {code}"
    names = {number.value: number.name for number in signal.Signals}
    return f"was killed by {names.get(-code, f'signal {-code}')}"
