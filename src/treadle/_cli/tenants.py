"""`treadle tenants`."""

from typing import Annotated

import typer
from typer import Option

from treadle import InvalidOption, TenantInfo
from treadle._cli import flags, target
from treadle._cli.failures import named_as_flags
from treadle._cli.output import aside, print_json, table
from treadle._model import checks

cli = typer.Typer(cls=flags.ListsByDefault, help="List tenants, and set their weights and limits.")


@cli.command("list")
def list_tenants(
    as_json: flags.Json = False, url: target.Url = None, namespace: target.Namespace = None, spec: target.AppSpec = None
) -> None:
    """List the tenants that have jobs or settings. This is the default."""
    with target.opened(spec, url, namespace) as app:
        tenants = app.admin.tenants()
        if as_json:
            print_json(tenants)
        elif tenants:
            _print(tenants)
        else:
            aside(f"No tenant has jobs or settings in {target.location(app)}")


@cli.command("set")
def set_tenant(
    name: Annotated[str, typer.Argument(metavar="TENANT", help="It need not have jobs yet.")],
    weight: Annotated[str | None, Option(metavar="N", help="Its share of the workers, from 1 to 1,000.")] = None,
    max_concurrent: Annotated[str | None, Option(metavar="N", help="Its jobs that may run at once.")] = None,
    max_per_minute: Annotated[str | None, Option(metavar="N", help="Jobs that it may submit in a minute.")] = None,
    max_pending: Annotated[str | None, Option(metavar="N", help="Submitted jobs that may be waiting.")] = None,
    as_json: flags.Json = False,
    url: target.Url = None,
    namespace: target.Namespace = None,
    spec: target.AppSpec = None,
) -> None:
    """Change a tenant's settings, for running workers too. The value `default` puts one back."""
    typed = {
        "weight": weight,
        "max_concurrent": max_concurrent,
        "max_per_minute": max_per_minute,
        "max_pending": max_pending,
    }
    if not (given := {option: text for option, text in typed.items() if text is not None}):
        raise InvalidOption("Nothing to set. Give --weight, --max-concurrent, --max-per-minute or --max-pending.")
    with target.opened_or_created(spec, url, namespace) as app, named_as_flags():
        app.admin.set_tenant(name, **{option: _setting(option, text) for option, text in given.items()})
        # One with no jobs, whose settings are all put back, is no longer listed.
        changed = [each for each in app.admin.tenants() if each.name == name.strip()]
        if as_json:
            print_json(changed)
        elif changed:
            _print(changed)
        else:
            aside(f"{name.strip()} has no settings of its own now.")


def _setting(option: str, text: str) -> int | None:
    if text.strip().lower() == "default":
        return None
    try:
        return int(text)
    except ValueError:
        raise checks.refuse(option, "a whole number, or default", text) from None


def _print(tenants: list[TenantInfo]) -> None:
    header = ("tenant", "running", "waiting", "weight", "max concurrent", "max per minute", "max pending")
    rows: list[tuple[str | int, ...]] = []
    for each in tenants:
        limits = each.max_concurrent, each.max_per_minute, each.max_pending
        rows.append((each.name, each.running, each.waiting, each.weight, *(f"{n:,}" if n else "-" for n in limits)))
    table(header, rows)
