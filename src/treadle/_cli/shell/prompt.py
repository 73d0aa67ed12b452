"""The shell at a terminal."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from prompt_toolkit import PromptSession
from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document
from prompt_toolkit.history import FileHistory, History, InMemoryHistory
from rich.console import Console
from rich.highlighter import JSONHighlighter

from treadle._cli.failures import print_error
from treadle._cli.shell import EXITS, HELP, USAGE, as_json, ask
from treadle.errors import TreadleError
from treadle.server.line.client import LineClient, Unreachable

MAX_COLOURED = 100_000  # Rich takes seconds to colour more characters than this.


def run_prompt(client: LineClient) -> None:
    try:
        client.connect()
        print(f"Connected to {client.address}. Type help, or exit.")
    except Unreachable as error:
        print_error(f"{error} The next command tries again.")
    words = Words()
    # Completion waits for a Tab, since a Tab that came during an unasked completion would be lost.
    session = PromptSession[str]("treadle> ", history=_history(), completer=words, complete_while_typing=False)
    with suppress(EOFError):
        while True:
            with suppress(KeyboardInterrupt):
                for command in filter(None, map(str.strip, session.prompt().split("\n"))):  # A paste may hold several.
                    if command.lower() in EXITS:
                        return
                    _run_command(client, command, words)


def _run_command(client: LineClient, command: str, words: "Words") -> None:
    if command.lower() in ("help", "?"):
        print(HELP)
        return
    try:
        reply = ask(client, command)
    except TreadleError as error:
        print_error(str(error))
        return
    words.learn(reply)
    if len(text := as_json(reply, indent=2)) <= MAX_COLOURED:
        Console(soft_wrap=True).print(JSONHighlighter()(text))
    else:
        print(text)


class Words(Completer):
    """Completes verbs, and the ids that replies have shown."""

    def __init__(self) -> None:
        self._ids: dict[str, None] = {}

    def learn(self, reply: Any) -> None:
        for each in reply if isinstance(reply, list) else [reply]:
            if "taskId" in each:
                self._ids[each["taskId"]] = None

    def get_completions(self, document: Document, complete_event: CompleteEvent) -> Iterator[Completion]:
        verb, space, typed = document.text_before_cursor.lstrip().partition(" ")
        if not space:
            for each, (_, meaning) in USAGE.items():
                if each.lower().startswith(verb.lower()):
                    yield Completion(each, -len(verb), display_meta=meaning)
        elif verb.upper() == "SUBMIT" and not typed:
            yield Completion('{"type":"ECHO","payload":"hello"}')
        elif USAGE.get(verb.upper(), [""])[0] == "ID":
            yield from (Completion(each, -len(typed)) for each in reversed(self._ids) if each.startswith(typed))


class _WithoutKeys(FileHistory):
    def store_string(self, string: str) -> None:
        if not re.search(r"(?im)^\s*auth\b", string):
            super().store_string(string)


def _history() -> History:
    file = Path.home() / ".treadle_history"
    try:
        file.touch(0o600)
    except OSError:  # A container's user may have no home to write to.
        return InMemoryHistory()
    return _WithoutKeys(file)
