"""Treadle's own parsers. Each target takes any text, and raises only if a parser has misbehaved."""

import asyncio
import json
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

from treadle import App, InvalidOption, Limit
from treadle._base.times import MAX_SECONDS
from treadle._model import checks
from treadle._model.rules.limits import parse_rate, rate_text
from treadle.server.line.session import Session
from treadle.server.service import Service

SEEDS = {
    "rate": ["10/s", " 100 / M ", "1/5h", "3/days", "1000000/366d"],
    "duration": ["30", "500ms", " .5 H", "7d", "1.s"],
    "cursor": ["0", " 17 ", "999999999999999999"],
    "line": [
        'SUBMIT {"type":"echo","payload":"hi","priority":"HIGH","scheduledAt":1,"maxRetries":2,"taskId":"mine"}',
        'submit {"type":"add","payload":{"a":1,"b":[2.5,null]}}',
        'SUBMIT {"type":"ADD","payload":"{\\"a\\":1}"}',
        'DEPENDENTS ["mine"]',
        *("STATUS mine", "CANCEL mine", "REPLAY mine", "LIST 2", "LIST_DLQ 2", "STATS", "AUTH key", "SHUTDOWN"),
    ],
}


@contextmanager
def targets():
    with tempfile.TemporaryDirectory() as folder, asyncio.Runner() as runner:
        app = App(f"sqlite:///{Path(folder, 'jobs.db')}")
        session = Session(Service(app, auth=False), lambda: None)

        @app.task(name="echo", fallback=True)
        def echo(text: str) -> None: ...

        @app.task(name="add", limit=Limit(concurrency=1, by="a"))
        def add(a: int, b: list[float | None] | None = None) -> None: ...

        def line(text):
            if command := text.encode(errors="replace").decode().strip():  # As a connection hands it over.
                reply = runner.run(session.answer(command))
                assert b"\n" not in reply
                assert json.loads(reply) != {"error": "The server failed. Its log says why."}

        def cursor(text):
            with suppress(InvalidOption):
                app.admin.jobs(cursor=text, limit=1)
                assert int(text.strip()) >= 0

        yield {"rate": rate, "duration": duration, "cursor": cursor, "line": line}
        app.close()


def rate(text):
    try:
        parsed = parse_rate(text)
    except InvalidOption:
        return
    assert parse_rate(rate_text(Limit(rate=text)._rule("task"))) == parsed


def duration(text):
    try:
        seconds = checks.parse_duration("delay", text)
    except InvalidOption:
        return
    assert 0 <= seconds <= MAX_SECONDS
    assert checks.parse_duration("delay", f" {text.upper()}\r\n") == seconds
