import fcntl
import json
import os
import pty
import re
import select
import socket
import struct
import subprocess
import termios
from contextlib import closing, suppress

import pytest

from tests.support.line import ANY_PORTS
from tests.support.project import TREADLE
from tests.support.waiting import PATIENCE, until

pytestmark = [pytest.mark.slow, pytest.mark.stores("sqlite")]

UP, TAB, CTRL_C, CTRL_D = "\x1b[A", "\t", "\x03", "\x04"


class Terminal:
    """The shell on a pseudo-terminal."""

    def __init__(self, home, port):
        self._ours, theirs = pty.openpty()
        fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 40, 200, 0, 0))
        env = os.environ | {"HOME": str(home), "TERM": "xterm", "PROMPT_TOOLKIT_NO_CPR": "1"}
        command = [*TREADLE, "shell", "--port", str(port)]
        self.process = subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs, env=env)
        os.close(theirs)
        self._unread = b""

    def type(self, keys):
        os.write(self._ours, keys.encode())

    def expect(self, pattern):
        """The match in what was printed since the last one, without its escape sequences."""

        def printed():
            with suppress(OSError):
                while select.select([self._ours], [], [], 0)[0]:
                    self._unread += os.read(self._ours, 65_536)
            return re.search(
                pattern, re.sub(r"\x1b\[[\d;?]*[A-Za-z]|\r", "", self._unread.decode(errors="ignore")), re.S
            )

        try:
            return until(printed, pattern)
        finally:
            print(self._unread)
            self._unread = b""

    def ask(self, keys):
        """The pretty reply, once the next prompt is up."""
        self.type(keys + "\r")
        return json.loads(self.expect(r"\n(\[\]|\{\n.*\n\}|\[\n.*\n\])\n.*treadle>")[1])

    def close(self):
        self.process.kill()
        self.process.wait()
        os.close(self._ours)


def test_a_person_at_the_prompt(serve, app, tmp_path):
    server = serve("demo", "--no-samples", *ANY_PORTS)

    with closing(Terminal(tmp_path, server.port)) as shell:
        shell.expect("Connected to .*treadle>")
        assert shell.ask("LIST") == []
        job = shell.ask('SUBMIT {"type":"COMPUTE","payload":"FACTORIAL:10","priority":"HIGH"}')["taskId"]
        app.job(job).result(timeout=30)
        shell.type(f"statu{TAB}")
        shell.expect("STATUS")
        shell.type(f" {TAB}")
        shell.expect(job)
        status = shell.ask("")
        assert (status["status"], status["result"]) == ("DONE", "3628800")

        app.admin.pause("default")
        job = shell.ask('SUBMIT {"type":"SLEEP","payload":"2000","priority":"LOW"}')["taskId"]
        assert shell.ask(f"CANCEL {job}") == {"status": "ok"}
        shell.type(f"half a comm{CTRL_C}")
        shell.expect("comm.*\n.*treadle>")
        shell.type("help\r")
        shell.expect("LIST_DLQ.*For example.*treadle>")
        assert shell.ask("SHUTDOWN") == {"status": "ok", "message": "Server shutting down..."}
        assert server.process.wait() == 0
        shell.type("exit\r")
        assert shell.process.wait(PATIENCE) == 0


def test_it_reconnects_signs_in_again_and_remembers_all_but_keys(serve, project, tmp_path):
    key = project.treadle("keys", "create", "--admin").stdout.strip()
    server = serve("serve", "treadle.demo", *ANY_PORTS)

    with closing(Terminal(tmp_path, server.port)) as shell:
        shell.expect("treadle>")
        assert shell.ask(f"auth {key}") == {"status": "ok"}
        server.process.destroy()
        serve("serve", "treadle.demo", "--port", "0", "--line-port", str(server.port))
        assert shell.ask("STATS")["total"] == 0
        shell.type(CTRL_D)
        assert shell.process.wait(PATIENCE) == 0

    with closing(Terminal(tmp_path, server.port)) as shell:
        shell.expect("treadle>")
        until(lambda: shell.type(UP) or shell.expect("(STATS)?")[1], "the history")
    history = tmp_path / ".treadle_history"
    assert key not in history.read_text()
    assert history.stat().st_mode & 0o077 == 0


def test_piped_input_gets_one_plain_line_for_each_command(line_server):
    steering = "é \x1b[2J \x9b \u202e"
    submit = json.dumps({"type": "ECHO", "payload": steering, "taskId": "a"}, ensure_ascii=False)
    script = f"\ufeffSUBMIT {submit}\r\n\r\n  status a\nnonsense\n".encode() + b"\xff\nEXIT\nLIST\n"
    env = os.environ | {"TREADLE_KEY": line_server.new_tenant()[1], "PYTHONIOENCODING": "utf-8"}

    done = subprocess.run(
        [*TREADLE, "shell", "--port", str(line_server.port)], input=script, env=env, capture_output=True
    )

    assert (done.returncode, done.stderr) == (0, b"")
    submitted, status, unknown, undecodable = lines = done.stdout.decode().splitlines()
    assert all(line.isprintable() for line in lines)
    assert (submitted, unknown) == ('{"status":"ok","taskId":"a"}', '{"error":"unknown command"}')
    assert json.loads(status)["payload"] == steering and "é" in status
    assert "UTF-8" in undecodable


def test_a_script_that_cannot_start_is_told_why(line_server, project):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        failures = {
            "No server answers": ["--port", str(unused.getsockname()[1])],
            "refused the key": ["--port", str(line_server.port), "--key", "wrong-key"],
            "does not speak the line protocol": ["--port", line_server.site.rpartition(":")[2]],
        }

        for reason, flags in failures.items():
            done = project.treadle("shell", *flags, input="STATS\n")
            assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)
            assert reason in done.stderr and "wrong-key" not in done.stderr
