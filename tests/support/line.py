"""Real servers, and a client of the line protocol that shares no code with Treadle's own."""

import json
import re
import socket
import uuid
from contextlib import ExitStack, closing

import pytest

from tests.support.place import Place
from tests.support.project import TREADLE, Project
from tests.support.waiting import PATIENCE, until
from treadle import App
from treadle._ops.keys import Keys

ANY_PORTS = ("--port", "0", "--line-port", "0")
TASKS = """
    import os

    from treadle.demo import app

    @app.task(name="add", public=True)
    def add(a: int, b: int) -> int:
        return a + b

    @app.task(name="needs_file", public=True, backoff=0.01)
    def needs_file(path: str) -> str:
        if not os.path.exists(path):
            raise RuntimeError(f"no {path}")
        return "found"

    @app.task(name="fails_slowly", public=True, backoff=3600)
    def fails_slowly() -> None:
        raise RuntimeError("later")

    @app.task(name="private")
    def private(text: str = "") -> str:
        return "the private task ran"
"""


class Wire:
    def __init__(self, port):
        self.socket = socket.create_connection(("127.0.0.1", port), PATIENCE)
        self.replies = self.socket.makefile("rb")

    def read(self):
        return json.loads(self.replies.readline())

    def ask(self, line):
        self.socket.sendall((line if isinstance(line, bytes) else line.encode()) + b"\n")
        return self.read()

    def submit(self, type, payload=None, **fields):
        reply = self.ask(f"SUBMIT {json.dumps({'type': type, 'payload': payload, **fields})}")
        assert reply.keys() == {"status", "taskId"} and reply["status"] == "ok", reply
        return reply["taskId"]

    def reaches(self, job, status):
        """The job's task object, once it has this status."""
        return until(lambda: (seen := self.ask(f"STATUS {job}"))["status"] == status and seen, f"{job} to be {status}")

    def close(self):
        self.replies.close()
        self.socket.close()


class Server:
    """A `treadle` command that has started listening."""

    def __init__(self, project, *arguments, env=None):
        self.project = project
        self.process = project.start(*TREADLE, *arguments, env=env, terminal=True)
        self.process.wait_for("  Try ")
        banner = self.process.output
        self.site = re.search(r"Dashboard +(http://\S+)/", banner)[1]
        self.port = (line := re.search(r"Line protocol +\S+:(\d+)", banner)) and int(line[1])
        self.key = (link := re.search(r"#key=(\S+)", banner)) and link[1]
        self.wires = ExitStack()

    def connect(self, key=None):
        wire = self.wires.enter_context(closing(Wire(self.port)))
        if key:
            assert wire.ask(f"AUTH {key}") == {"status": "ok"}
        return wire


class SharedServer(Server):
    """`treadle run` with keys, which tests share by taking a tenant each."""

    def __init__(self, project, app):
        self.app = app
        project.write("tasks.py", TASKS)
        super().__init__(project, "run", "tasks.py", *ANY_PORTS, env={"MAX_JOBS_PER_MINUTE": "10000"})

    def new_tenant(self):
        """Its name and its key."""
        name = f"tenant-{uuid.uuid4().hex[:8]}"
        return name, Keys(self.app._client).create(name)


@pytest.fixture
def serve(project):
    """Start a server of the test's own."""
    with ExitStack() as stack:

        def serve(*arguments, env=None):
            server = Server(project, *arguments, env=env)
            stack.push(server.wires)
            return server

        yield serve


@pytest.fixture(scope="module")
def _line_servers():
    with ExitStack() as stack:
        yield {}, stack


@pytest.fixture
def line_server(kind, _line_servers, request, tmp_path_factory):
    servers, stack = _line_servers
    if kind not in servers:
        folder = tmp_path_factory.mktemp("line")
        url = f"sqlite:///{folder}/jobs.db" if kind == "sqlite" else request.getfixturevalue(f"shared_{kind}").url
        place = Place(kind, url, f"line_{uuid.uuid4().hex[:8]}")
        project = stack.enter_context(closing(Project(folder, place)))
        servers[kind] = SharedServer(project, stack.enter_context(closing(App(url, namespace=place.namespace))))
    with servers[kind].wires:
        yield servers[kind]
    assert "The line protocol's" not in servers[kind].process.output, "a verb failed with a traceback"
