"""A store of the campaign's own, and the workers and producers that reach it, each through its own proxy."""

import os
import signal
import sys
import threading
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import treadle
from tests.chaos import tasks, transactions
from tests.chaos.faults import FAULTS, OF_THE_WAKEUP_SERVER
from tests.chaos.journal import Journal, Renewed
from tests.chaos.nodes import Node, ProxiedNode
from tests.chaos.operator import Operator
from tests.support.place import Place
from tests.support.postgres import PgBouncer, PostgresServer
from tests.support.project import TREADLE, Project
from tests.support.proxy import Proxy
from tests.support.redis import RedisServer
from tests.support.secret_keys import NEW
from treadle import App, StoreUnavailable

PACKAGE = Path(treadle.__file__).parents[1]
ROOT = Path(__file__).parents[2]
PRODUCERS = tuple(tasks.PAUSED)
POOLED = tasks.WORKERS[-1]  # On PostgreSQL it is behind PgBouncer, which waits 15 s after each failed connection.
# Of a call, so that a long fault outlasts it. Redis gives half to each of two tries.
TIMEOUTS = {"sqlite": 2, "postgres": 2, "redis": 4}
APP = "tests.chaos.workflow_tasks:app"  # That module adds its tasks to those of `durable_tasks.py` and `tasks.py`.
WORKER = [*TREADLE, "worker", APP, "--processes", "1", "--grace", "0.2", "--log-level", "warning"]


def with_timeout(url, kind):
    return f"{url}{'&' if '?' in url else '?'}timeout={TIMEOUTS[kind]}"


class Scene(ExitStack):
    """`package` is the folder that the nodes import Treadle from. With `wakeup`, a Redis server wakes the workers."""

    def __init__(self, kind, folder, package=PACKAGE, wakeup=False):
        super().__init__()
        self.kind, self.folder = kind, folder
        self.faults, self.beside = FAULTS[kind] + (OF_THE_WAKEUP_SERVER if wakeup else []), []
        self.wakeup_server = RedisServer(folder / "wakeup", appendonly="no") if wakeup else None
        self.file = folder / "jobs.db"
        # Processes start all the time, and should not each compile the package.
        self._env = {"PYTHONPATH": os.pathsep.join(map(str, (package, ROOT))), "PYTHONDONTWRITEBYTECODE": ""}
        self._env |= {"TREADLE_SECRET_KEYS": NEW, "TREADLE_LEASE_TIMEOUT": str(tasks.LEASE)}
        self.workers, self.producers = [], []

    @property
    def nodes(self):
        return self.workers + self.producers

    def set_up(self, seed, bulk):
        self.journal = self.enter_context(closing(Journal(self.folder, "driver")))
        self.server = self._start_server()
        url = self.server.url if self.server else f"sqlite:///{self.file}"
        wakeup = {"wakeup_url": self.enter_context(self.wakeup_server).url} if self.wakeup_server else {}
        self._env |= {f"TREADLE_{name.upper()}": value for name, value in wakeup.items()}
        project = Project(self.folder, Place(self.kind, url))
        created = project.treadle("migrate", env=self._env)  # By the package on trial, whose SQL the store keeps.
        assert created.returncode == 0, created.stderr
        self.app = self.enter_context(closing(App(url, **wakeup)))
        self.operator = Operator(self.app, self.journal, self.folder, self._env_for(url))
        self.app.admin.set_tenant(tasks.CAPPED_TENANT, max_concurrent=tasks.CAP)
        self.app.admin.set_tenant("acme", weight=3)
        tick = self.app.ref("tick").prepare(schedule="tick")
        self.app.admin.schedule("tick", tick, every=tasks.INTERVAL, overlap=True)
        self.app.admin.schedule("lap", self.app.ref("lap").prepare(), every=tasks.INTERVAL)
        self.app.admin.set_tenant(tasks.METERED_TENANT, max_per_minute=tasks.QUOTA)
        self.app.admin.set_tenant(tasks.BOUNDED_TENANT, max_pending=tasks.MAX_PENDING)
        if transactions.are_possible(url):
            transactions.create_orders(url)
        for seat in tasks.WORKERS:
            # A worker without Celery meets Celery's jobs too, and has to leave them to the others.
            queues = (*tasks.QUEUES, tasks.FICKLE, *tasks.PAUSED.values(), "celery", seat)
            command = [*WORKER, "--concurrency", str(tasks.SLOTS), "--queues", ",".join(queues)]
            self.workers.append(self.enter_context(closing(self._seat(seat, command, url))))
        for seat in PRODUCERS:
            command = [sys.executable, "-m", "tests.chaos.producer", seat, str(seed), str(bulk)]
            self.producers.append(self.enter_context(closing(self._seat(seat, command, url))))
        command = [sys.executable, "-m", "tests.chaos.front_ends"]
        self.producers.append(self.enter_context(closing(self._seat(tasks.FRONT_ENDS, command, url))))
        # A call to a host that has gone silent lasts for its whole timeout, and renewals are missed meanwhile.
        self._watcher = self.enter_context(closing(App(with_timeout(url, self.kind))))
        ended = threading.Event()
        for target in (self._watch_leases, self._end_pauses):
            (thread := threading.Thread(target=target, args=(ended,))).start()
            self.callback(thread.join)
        self.callback(ended.set)

    def end_schedules(self):
        """Remove the stored ones, and deploy code without the others."""
        for name in ("tick", "lap"):
            self.app.admin.unschedule(name)
        (self.folder / tasks.UNDECLARED).touch()
        declaring = [worker for worker in self.workers if worker.seat in tasks.DECLARING]
        for worker in declaring:
            worker.tend()
            worker.end(signal.SIGTERM)
        for worker in declaring:
            worker.process.wait()

    def _start_server(self):
        if self.kind == "redis":
            settings = {"appendonly": "yes", "appendfsync": "always", "auto_aof_rewrite_min_size": "16mb"}
            return self.enter_context(RedisServer(self.folder / "redis", **settings))
        if self.kind == "postgres":
            server = self.enter_context(closing(PostgresServer()))
            server.create()
            server.start()
            return server
        return None

    def _seat(self, seat, command, url):
        if not (target := self.server):
            return Node(seat, command, self._env_for(url), self)
        if self.kind == "postgres" and seat == POOLED:
            (target := self.enter_context(closing(PgBouncer()))).start(self.server)
        proxy = self.enter_context(Proxy(target.port))
        url = url.replace(f":{self.server.port}", f":{proxy.port}")
        return ProxiedNode(seat, proxy, command, self._env_for(url), self)

    def _env_for(self, url):
        return os.environ | self._env | Place(self.kind, with_timeout(url, self.kind)).env

    def _end_pauses(self, ended):
        """A paused worker may hold SQLite's write lock, so this cannot be left to a thread that waits for the store."""
        while not ended.wait(0.05):
            for node in self.workers:
                node.end_pause()

    def _watch_leases(self, ended):
        """A renewal that this misses makes the checker more lenient, and never stricter."""
        seen = {}
        while not ended.wait(0.1):
            names = {node.process.pid: node.name for node in self.workers}
            with suppress(StoreUnavailable):
                for worker in self._watcher.admin.workers():
                    if worker.pid in names and seen.get(worker.id) != worker.seen_at:
                        seen[worker.id] = worker.seen_at
                        self.journal.write(Renewed(names[worker.pid], worker.id, worker.seen_at.timestamp()))
