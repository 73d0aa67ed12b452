"""`treadle tenants`."""

from typing import Annotated

import typer
from typer import Option

from treadle import App, InvalidOption, TenantInfo
from treadle._cli import flags, target
from treadle._cli.failures import named_as_flags
from treadle._cli.output import Row, print_listing
from treadle._ops.tenants import TenantOptions

cli = typer.Typer(cls=flags.ListsByDefault, help="List tenants, and set their weights and limits.")

_HEADER = "tenant", "running", "waiting", "weight", "max concurrent", "max per minute", "max pending"


@cli.command("list")
@target.on_store
def list_tenants(as_json: flags.Json = False, *, app: App) -> None:
    """List the tenants that have jobs or settings. This is the default."""
    tenants, if_empty = app.admin.tenants(), f"No tenant has jobs or settings in {target.location(app)}"
    print_listing(as_json, tenants, _HEADER, map(_row, tenants), if_empty)


@cli.command("set")
@target.on_new_or_existing_store
def set_tenant(
    name: Annotated[str, typer.Argument(metavar="TENANT", help="It need not have jobs yet.")],
    weight: Annotated[str | None, Option(metavar="N", help="Its share of the workers, from 1 to 1,000.")] = None,
    max_concurrent: Annotated[str | None, Option(metavar="N", help="Its jobs that may run at once.")] = None,
    max_per_minute: Annotated[str | None, Option(metavar="N", help="Jobs that it may submit in a minute.")] = None,
    max_pending: Annotated[str | None, Option(metavar="N", help="Submitted jobs that may be waiting.")] = None,
    as_json: flags.Json = False,
    *,
    app: App,
) -> None:
    """Change a tenant's settings, for running workers too. The value `default` puts one back."""
    typed = dict(zip(TenantOptions.__annotations__, (weight, max_concurrent, max_per_minute, max_pending), strict=True))
    if not (given := {option: text for option, text in typed.items() if text is not None}):
        raise InvalidOption("Nothing to set. Give --weight, --max-concurrent, --max-per-minute or --max-pending.")
    with named_as_flags():
        app.admin.set_tenant(name, **{option: flags.count_or_default(option, text) for option, text in given.items()})
        # A tenant is no longer listed if it has no jobs and its settings are all put back.
        changed = [each for each in app.admin.tenants() if each.name == name.strip()]
        print_listing(as_json, changed, _HEADER, map(_row, changed), f"{name.strip()} has no settings of its own now.")


def _row(tenant: TenantInfo) -> Row:
    limits = tenant.max_concurrent, tenant.max_per_minute, tenant.max_pending
    return tenant.name, tenant.running, tenant.waiting, tenant.weight, *(f"{n:,}" if n else "-" for n in limits)
