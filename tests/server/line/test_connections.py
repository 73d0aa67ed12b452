"""Lines and connections, which are the same on every store."""

import socket
from contextlib import suppress

import httpx
import pytest

from tests.support.line import ANY_PORTS
from tests.support.waiting import until

pytestmark = [pytest.mark.slow, pytest.mark.stores("sqlite")]

UNKNOWN = {"error": "unknown command"}


def test_lines_as_people_send_them(tenant):
    tenant.socket.sendall(b"\xef\xbb\xbflist\r\n\n  \t\r\n  List\t5  \nPING\nLI")
    assert [tenant.read() for _ in range(3)] == [[], [], UNKNOWN]

    tenant.socket.sendall(b"ST_DLQ")
    tenant.socket.shutdown(socket.SHUT_WR)

    assert tenant.replies.read() == b"[]\n"


def test_replies_come_in_the_order_of_their_commands(tenant):
    commands = [f'SUBMIT {{"type":"ECHO","taskId":"{n}"}}\nSTATUS {n}\nwhat\n' for n in range(30)]

    tenant.socket.sendall("".join(commands).encode())

    assert [tenant.read().get("taskId") for _ in range(90)] == [
        each for n in range(30) for each in (f"{n}", f"{n}", None)
    ]


def test_a_client_that_leaves_without_its_replies_has_its_jobs_stored(tenant, line_server):
    leaving = line_server.connect(tenant.key)

    leaving.socket.sendall(b'SUBMIT {"type":"ECHO"}\nLIST\n' * 20)
    leaving.close()

    until(lambda: tenant.ask("STATS")["total"] == 20)


def test_an_error_leaves_the_connection_open(tenant):
    refusals = {
        b"SUBMIT \xff\xfe": "not UTF-8",
        b"\0\0\0": "unknown command",
        b"STATUS": "needs a job's ID",
        b"CANCEL": "needs a job's ID",
        b"REPLAY": "needs a job's ID",
        b"LIST many": "from 0 to 10,000",
        b"LIST -1": "from 0 to 10,000",
        b"DEPENDENTS ten": "a JSON array",
        b"LIST_DLQ 10001": "from 0 to 10,000",
        b"LIST " + b"9" * 5000: "from 0 to 10,000",
        b"STATS now": "takes nothing",
        b"SUBMIT " + b"x" * 5_000_000: "A line may have 1,114,112 bytes",
    }

    for line, reason in refusals.items():
        assert reason in tenant.ask(line)["error"]
        assert tenant.ask("LIST") == []


def test_a_line_is_refused_as_soon_as_it_is_too_long(line_server):
    wire = line_server.connect()

    wire.socket.sendall(b"x" * 5000)

    assert "4,096 bytes before AUTH" in wire.read()["error"]
    assert wire.ask(f"the rest of it\nAUTH {line_server.key}") == {"status": "ok"}


def test_the_largest_payload_comes_back_whole(tenant):
    text = "x" * (2**20 - 20)

    assert tenant.reaches(tenant.submit("ECHO", text), "DONE")["result"] == text


def test_a_list_that_is_too_large_asks_for_fewer(tenant, line_server):
    later = line_server.app.ref("ECHO").using(tenant=tenant.name, delay=3600)
    line_server.app.enqueue_many(later.prepare("x" * 1_000_000) for _ in range(70))

    assert "Ask for fewer" in tenant.ask("LIST")["error"]
    assert len(tenant.ask("LIST 2")) == 2


def test_an_http_request_carries_out_nothing(serve):
    server = serve("serve", "treadle.demo", "--no-auth", *ANY_PORTS)
    body = '\nSUBMIT {"type":"ECHO"}\nSHUTDOWN\n'

    answer = httpx.post(f"http://127.0.0.1:{server.port}/", content=body, trust_env=False)
    overlong = server.connect()
    overlong.socket.sendall(f"POST /{'x' * 2**21} HTTP/1.1\r\nHost: localhost\r\n\r\n{body}".encode())

    assert answer.status_code == 400 and "not HTTP" in answer.json()["error"]
    assert b"not HTTP" in overlong.replies.read()
    assert server.connect().ask("LIST") == []


def test_a_client_that_never_reads_delays_nobody(tenant, stranger):
    tenant.submit("ECHO", "x" * 500_000)
    tenant.socket.setblocking(False)
    with suppress(BlockingIOError):
        tenant.socket.sendall(b"LIST\n" * 100_000)

    assert stranger.reaches(stranger.submit("ECHO", "served"), "DONE")["result"] == "served"


def test_idle_connections_make_room_for_new_ones(serve, project):
    few_files = "import resource; resource.setrlimit(resource.RLIMIT_NOFILE, (200, 200))\nfrom treadle.demo import app"
    server = serve("serve", str(project.write("few_files.py", few_files)), "--no-auth", *ANY_PORTS)
    signed_in = server.connect()
    assert signed_in.ask("LIST") == []

    idle = []
    for _ in range(30):
        idle += [server.connect() for _ in range(10)]
        idle[-1].socket.sendall(b"LIS")
        newcomer = server.connect()
        assert newcomer.ask("LIST") == []
        newcomer.close()

    assert signed_in.ask("LIST") == []
    assert "too many connections" in idle[0].read()["error"]
    assert httpx.get(f"{server.site}/health", trust_env=False).status_code == 200


@pytest.mark.stores("redis")
def test_the_server_outlasts_its_stores_absence(serve, redis_server):
    server = serve("serve", "treadle.demo", *ANY_PORTS, "--url", redis_server.url)
    wire = server.connect(server.key)
    job = wire.submit("ECHO", "kept")

    redis_server.kill()
    for command in ('SUBMIT {"type":"ECHO"}', f"STATUS {job}", "LIST", "STATS"):
        assert list(wire.ask(command)) == ["error"]
    redis_server.start()

    assert until(lambda: wire.ask(f"STATUS {job}").get("payload")) == "kept"
    assert wire.submit("ECHO")
