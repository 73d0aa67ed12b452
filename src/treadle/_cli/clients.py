"""`treadle shell` and `treadle desktop`, the clients of the line protocol."""

import os
import sys
from contextlib import closing
from typing import Annotated

from typer import Option

from treadle._cli import flags
from treadle._model import checks
from treadle.errors import InvalidOption, TreadleError
from treadle.server.line import DEFAULT_PORT
from treadle.server.line.client import LineClient


def client_flags(
    host: Annotated[str, Option("--host", metavar="HOST", help="The server's address.")] = "127.0.0.1",
    port: Annotated[int, Option("--port", metavar="PORT", help="Its --line-port.")] = DEFAULT_PORT,
    key: Annotated[
        str | None, Option("--key", metavar="KEY", envvar="TREADLE_KEY", help="A key, if the server needs one.")
    ] = None,
) -> LineClient:
    if (key := (key or "").strip()) and not key.isprintable():
        raise InvalidOption("--key must be one line, as `treadle keys create` printed it.")
    return LineClient(flags.host("--host", host), checks.count("--port", port, 1, 65_535), key or None)


@flags.from_groups(client=client_flags)
def shell(client: LineClient) -> None:
    """Type commands of the line protocol.

    With piped input, it prints one line of JSON for each command and nothing else.
    """
    from treadle._cli.shell import piped

    with closing(client):
        if sys.stdin.isatty():
            from treadle._cli.shell.prompt import run_prompt  # No other command needs prompt_toolkit.

            run_prompt(client)
        else:
            piped(client)


@flags.from_groups(client=client_flags)
def desktop(client: LineClient) -> None:
    """Watch and steer a server's jobs in a window."""
    try:
        from treadle._desktop import show
    except ModuleNotFoundError:
        raise TreadleError("The desktop dashboard needs Qt. Install it: pip install 'treadle[desktop]'") from None
    except ImportError as error:
        raise TreadleError(f"Qt needs a library that this system lacks ({error}). Install that.") from None
    if sys.platform == "linux" and not any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM"))):
        raise TreadleError("There is no display for a window here. Use `treadle shell`, or the web dashboard.")
    show(client)
