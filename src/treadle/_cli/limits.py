"""`treadle limits`."""

import json
from typing import Annotated, Any

import typer
from typer import Option

from treadle import App, InvalidOption, LimitInfo
from treadle._cli import flags, target
from treadle._cli.failures import named_as_flags
from treadle._cli.output import Row, print_listing
from treadle._model import checks
from treadle._ops.limits import LimitOptions

cli = typer.Typer(cls=flags.ListsByDefault, help="List the busiest keys of limits, and change their numbers.")

_HEADER = "limit", "tenant", "value", "running", "waiting", "concurrency", "rate", "note"


@cli.command("list")
@target.on_store
def list_limits(
    limit: Annotated[int, Option(metavar="N", help="The most keys to list.")] = 20,
    as_json: flags.Json = False,
    *,
    app: App,
) -> None:
    """List the keys that have the most jobs, and what holds each. This is the default."""
    with named_as_flags():
        _print(app, app.admin.limits(limit=limit), as_json)


@cli.command("set")
@target.on_store
def set_limit(
    name: Annotated[str, typer.Argument(metavar="LIMIT", help="Its name, which is its task's unless it has its own.")],
    value: Annotated[str | None, Option(metavar="JSON", help="Only for this value of the limit's by.")] = None,
    concurrency: Annotated[str | None, Option(metavar="N", help="How many jobs may run at once.")] = None,
    rate: Annotated[str | None, Option(metavar="RATE", help="How many may start, such as 10/s or 500/h.")] = None,
    as_json: flags.Json = False,
    *,
    app: App,
) -> None:
    """Change a limit's numbers, for running workers too. The value `default` restores the code's."""
    if concurrency is None and rate is None:
        raise InvalidOption("Nothing to set. Give --concurrency or --rate.")
    with named_as_flags():
        options = LimitOptions(value=None if value is None else _value(value))
        if concurrency is not None:
            options["concurrency"] = flags.count_or_default("concurrency", concurrency)
        if rate is not None:
            options["rate"] = None if rate.strip().lower() == "default" else rate
        app.admin.set_limit(name, **options)
    _print(app, [each for each in app.admin.limits() if each.name == name.strip()], as_json)


def _value(text: str) -> Any:
    """Only a list or an object is read as JSON. A limit's value matches as text whether it is a number or a string."""
    if not text.lstrip().startswith(("[", "{", '"')):
        return text
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        raise checks.refuse("value", "a plain word, or JSON", text) from None


def _print(app: App, keys: list[LimitInfo], as_json: bool) -> None:
    print_listing(as_json, keys, _HEADER, map(_row, keys), f"No worker has stored a limit in {target.location(app)}")


def _row(key: LimitInfo) -> Row:
    value = "-" if key.value is None else json.dumps(key.value, ensure_ascii=False)
    concurrency = "ordered" if key.ordered else f"{key.concurrency:,}" if key.concurrency else "-"
    note = "; ".join(filter(None, ("overridden" if key.overridden else None, key.wait_reason)))
    return key.name, key.tenant or "-", value, key.running, key.waiting, concurrency, key.rate or "-", note
