"""All that depends on the operating system. Beside each POSIX call stands what other systems do instead."""

import mmap
import os
import select
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import IO, NoReturn

HANG_UP = getattr(signal, "SIGHUP", None)
STOP_SIGNALS = [signal.SIGINT, signal.SIGTERM]
if HANG_UP and signal.getsignal(HANG_UP) is not signal.SIG_IGN:  # `nohup` has asked for it to be ignored.
    STOP_SIGNALS.append(HANG_UP)

if sys.platform != "win32":
    import fcntl
    import resource

    def try_lock(fd: int) -> bool:
        try:
            fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    def unlock(fd: int) -> None:
        fcntl.flock(fd, fcntl.LOCK_UN)

    def around_fork(before: Callable[[], object], after: Callable[[], None]) -> None:
        os.register_at_fork(before=before, after_in_parent=after, after_in_child=after)

    def in_forked_child(callback: Callable[[], object]) -> None:
        os.register_at_fork(after_in_child=callback)

    def open_fifo(path: str, mode: int) -> int | None:
        """Make a named pipe and listen on it. It gets its name once it has a reader, or it would look stale."""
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

    def _nameless_file() -> IO[bytes]:
        """In memory where that exists, so that a process can start while the disk is full or read-only."""
        return open(os.memfd_create("treadle"), "r+b") if hasattr(os, "memfd_create") else tempfile.TemporaryFile()

    _trees: set[int] = set()  # The processes whose exit codes belong to a `ProcessTree`.
    _launching = threading.Lock()

    def reap_orphan() -> bool:
        """Wait until a child of this process has ended, and reap it. False if there is none, or it is not an orphan."""
        with suppress(ChildProcessError):
            if ended := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOWAIT):
                with _launching:
                    return ended.si_pid not in _trees and bool(os.waitpid(ended.si_pid, os.WNOHANG))
        return False

    def _forget_trees() -> None:
        global _launching
        _launching = threading.Lock()  # Another thread may have held it at the fork.
        _trees.clear()

    in_forked_child(_forget_trees)

    class ProcessTree:
        """A process in a group of its own, which shares a socket and some memory with us and dies when we do.

        `inherit`, in that process, takes the last two arguments of its command. The briefing follows the shared
        memory, because it may hold a password and anyone can read a command.
        """

        def __init__(
            self, command: Sequence[str], folder: str, channel: socket.socket, size: int, briefing: bytes
        ) -> None:
            lifeline, self._lifeline = os.pipe()
            with _nameless_file() as file, open(lifeline, "rb"), _launching:
                file.write(bytes(size) + briefing)
                file.flush()
                self.memory = mmap.mmap(file.fileno(), size)
                shared = (channel.fileno(), file.fileno())
                self.process = subprocess.Popen(
                    [*command, *map(str, shared)],
                    cwd=folder,
                    stdin=subprocess.DEVNULL,
                    pass_fds=(*shared, lifeline),
                    start_new_session=True,
                )
                _trees.add(self.process.pid)
                if sys.platform == "linux":
                    # When our end of this pipe closes, the kernel kills the whole group. That works even if a task
                    # holds the GIL, and reaches grandchildren, which the parent-death signal does not.
                    fcntl.fcntl(lifeline, fcntl.F_SETOWN, -self.process.pid)
                    fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
                    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)

        def kill(self) -> None:
            with suppress(ProcessLookupError, PermissionError):  # macOS refuses to signal a group of zombies.
                os.killpg(self.process.pid, signal.SIGKILL)

        def close(self) -> None:
            _trees.discard(self.process.pid)
            os.close(self._lifeline)

    def inherit(channel: str, memory: str, size: int) -> tuple[socket.socket, mmap.mmap, bytes]:
        os.set_inheritable(int(channel), False)
        with open(int(memory), "r+b") as file:
            file.seek(size)
            return socket.socket(fileno=int(channel)), mmap.mmap(file.fileno(), size), file.read()

    def kill_own_tree() -> None:
        os.killpg(0, signal.SIGKILL)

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
    # Windows has no fork or named pipes in the file system. SQLite's own lock orders the writers, listeners poll,
    # and a task's subprocesses are not killed with it.

    def try_lock(fd: int) -> bool:
        return True

    def unlock(fd: int) -> None:
        pass

    def around_fork(before: Callable[[], object], after: Callable[[], None]) -> None:
        pass

    def in_forked_child(callback: Callable[[], object]) -> None:
        pass

    def open_fifo(path: str, mode: int) -> int | None:
        return None

    def read_fifo(fd: int | None, timeout: float) -> bytes:
        time.sleep(timeout)
        return b""

    def write_fifo(path: str, data: bytes) -> None:
        pass

    class ProcessTree:
        def __init__(
            self, command: Sequence[str], folder: str, channel: socket.socket, size: int, briefing: bytes
        ) -> None:
            tag = f"treadle-{os.urandom(8).hex()}"
            self.memory = mmap.mmap(-1, size, tagname=tag)
            channel.set_inheritable(True)
            self.process = subprocess.Popen(
                [*command, str(channel.fileno()), tag],
                cwd=folder,
                env=os.environ | {tag: briefing.decode()},
                stdin=subprocess.DEVNULL,
                startupinfo=subprocess.STARTUPINFO(lpAttributeList={"handle_list": [channel.fileno()]}),
                creationflags=subprocess.CREATE_NEW_PROCESS_GROUP,
            )

        def kill(self) -> None:
            self.process.kill()

        def close(self) -> None:
            pass

    def inherit(channel: str, memory: str, size: int) -> tuple[socket.socket, mmap.mmap, bytes]:
        return socket.socket(fileno=int(channel)), mmap.mmap(-1, size, tagname=memory), os.environ.pop(memory).encode()

    def kill_own_tree() -> None:
        os._exit(1)

    def allow_open_files(wanted: int) -> int:
        return wanted

    def open_files_limit() -> int:
        return sys.maxsize

    def reap_orphan() -> bool:
        return False


def exit_if_forked(pid: int) -> None:
    """For a `finally` around users' code that began in process `pid`. A fork of it must not return into our loops."""
    if os.getpid() != pid:
        exit_fork(sys.exception())


def exit_fork(error: BaseException | None) -> NoReturn:
    """End as a program would that raised this, but leave alone the connections and files that the parent still uses."""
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
