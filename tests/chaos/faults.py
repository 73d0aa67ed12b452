"""What can go wrong. Entering a fault inflicts it, and leaving it ends it."""

import random
import signal
import sqlite3
import threading
import time
from collections.abc import Callable
from contextlib import closing, contextmanager, suppress
from typing import NamedTuple

import psutil

from tests.chaos.journal import LogStalled, Outage
from tests.chaos.tasks import LEASE, SLOTS

MOMENT = (0, 0)
BRIEF = (0.05, LEASE / 2)
LONG = (LEASE + 0.5, LEASE + 2.5)  # Long enough to lose the lease, and for a call to time out.
LONGER = (LEASE + 2, LEASE + 4)


class Missed(Exception):
    """There was nothing to hit, so the fault does not count."""


@contextmanager
def kill(node):
    node.end(signal.SIGKILL)
    yield


@contextmanager
def stop(node):
    node.end(signal.SIGTERM)
    yield


def pause(node):
    return _paused([node.process.popen])


def freeze(node):
    return _paused([node.process.popen, *node.children()])


@contextmanager
def kill_child(node):
    node.kill_child(_child(node))
    yield


def pause_child(node):
    return _paused([_child(node)])


@contextmanager
def stall_log(node):
    name, began = node.name, time.time()
    with node.log.stalled():
        yield
    node.journal.write(LogStalled(name, began, time.time()))


@contextmanager
def job_kills_its_worker(node):
    node.operator.enqueue("killing", [{}], queue="default")
    yield


@contextmanager
def step_pauses_its_worker(node):
    node.operator.enqueue("pausing", [{}], queue="default")
    yield


@contextmanager
def jobs_fork(node):
    node.operator.enqueue("forking", [{"exits": True}, {"exits": False}] * 2, queue=node.seat)
    yield


@contextmanager
def jobs_hang_and_are_cancelled(node):
    node.operator.enqueue("hanging", [{}] * SLOTS, queue=node.seat, cancel=True)
    yield


@contextmanager
def durable_jobs_are_cancelled_and_retried(node):
    node.operator.meddle()
    yield


@contextmanager
def cut(node):
    with outage(node):
        node.proxy.cut(new=True)
        yield
        node.proxy.resume()


@contextmanager
def stall(node):
    with outage(node):
        node.proxy.stall()
        yield
        node.proxy.resume()


@contextmanager
def half_close(node):
    with outage(node):
        node.proxy.half_close()
        yield


@contextmanager
def lose_reply(node):
    with outage(node):
        node.proxy.drop_next_reply()
        yield


@contextmanager
def kill_server(scene):
    began = time.time()
    scene.server.kill()
    yield
    restarted = time.time()
    if scene.kind == "redis":
        scene.server.start(awaiting="Server initialized")  # The others meet it while it loads its data.
    else:
        scene.server.start()
    scene.journal.write(Outage(None, began, restarted))


@contextmanager
def come_back_unevenly(scene):
    """The first worker reaches the server at once, and each other after its lease has ended."""
    late = scene.workers[1:]
    with kill_server(scene):
        for node in late:
            node.proxy.cut(new=True)
        yield
    for node in late:
        threading.Timer(delay := random.uniform(LEASE + 2, LEASE + 6), node.proxy.resume).start()
        scene.journal.write(Outage(node.seat, time.time(), time.time() + delay))


@contextmanager
def kill_wakeup_server(scene):
    scene.wakeup_server.kill()
    yield
    scene.wakeup_server.start()


@contextmanager
def kill_every_process(scene):
    """SQLite's crash: whoever opens the file next recovers it from its log."""
    for node in scene.nodes:
        node.end(signal.SIGKILL)
    for node in scene.nodes:
        node.process.wait()
    scene.app.close()
    yield


@contextmanager
def lock_file(scene):
    with closing(sqlite3.connect(scene.file, timeout=0.5)) as connection:
        try:
            connection.execute("BEGIN IMMEDIATE")
        except sqlite3.OperationalError:  # A paused process has the lock.
            raise Missed from None
        yield


@contextmanager
def outage(node):
    began = time.time()
    yield
    node.journal.write(Outage(node.seat, began, time.time()))


def _child(node):
    if not (children := node.children()):
        raise Missed
    return random.choice(children)


@contextmanager
def _paused(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.suspend()
    yield
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.resume()


class Fault(NamedTuple):
    inflict: Callable
    target: str
    seconds: tuple[float, float]
    weight: int

    @property
    def name(self):
        return f"{self.target}: {self.inflict.__name__.replace('_', ' ')}"


OF_PROCESSES = [
    Fault(kill, "worker", MOMENT, 6),
    Fault(stop, "worker", MOMENT, 2),
    Fault(pause, "worker", BRIEF, 8),
    Fault(pause, "worker", LONG, 4),
    Fault(freeze, "worker", LONG, 2),
    Fault(kill_child, "worker", MOMENT, 8),
    Fault(pause_child, "worker", BRIEF, 8),
    Fault(pause_child, "worker", LONG, 2),
    Fault(stall_log, "worker", LONGER, 3),
    Fault(jobs_hang_and_are_cancelled, "worker", MOMENT, 2),
    Fault(durable_jobs_are_cancelled_and_retried, "worker", MOMENT, 6),
    Fault(jobs_fork, "worker", MOMENT, 3),
    Fault(step_pauses_its_worker, "worker", MOMENT, 3),
    Fault(job_kills_its_worker, "worker", MOMENT, 1),
    Fault(kill, "producer", MOMENT, 5),
    Fault(pause, "producer", BRIEF, 6),
]
_OF_CONNECTIONS = [
    Fault(cut, "worker", BRIEF, 6),
    Fault(cut, "worker", LONG, 2),
    Fault(stall, "worker", BRIEF, 4),
    Fault(stall, "worker", LONG, 3),
    Fault(half_close, "worker", MOMENT, 6),
    Fault(lose_reply, "worker", MOMENT, 10),
    Fault(cut, "producer", BRIEF, 3),
    Fault(stall, "producer", LONG, 2),
    Fault(half_close, "producer", MOMENT, 3),
    Fault(lose_reply, "producer", MOMENT, 6),
    Fault(kill_server, "store", BRIEF, 1),
    Fault(come_back_unevenly, "store", BRIEF, 1),
]
_OF_THE_FILE = [
    Fault(kill_every_process, "store", MOMENT, 1),
    Fault(lock_file, "store", BRIEF, 2),
    Fault(lock_file, "store", LONG, 1),
]
OF_THE_WAKEUP_SERVER = [Fault(kill_wakeup_server, "store", LONG, 2)]
FAULTS = {
    "sqlite": OF_PROCESSES + _OF_THE_FILE,
    "postgres": OF_PROCESSES + _OF_CONNECTIONS,
    "redis": OF_PROCESSES + _OF_CONNECTIONS,
}
