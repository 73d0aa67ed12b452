"""`treadle migrate` and `treadle doctor`."""

import textwrap

import typer

from treadle._cli import flags, target
from treadle._cli.failures import FAILED
from treadle._cli.output import Styled, print_json, say, screen_width
from treadle._ops import store

_MARGIN = 9
_COLOURS = {"ok": "green", "warning": "yellow", "error": "red"}


def migrate(
    as_json: flags.Json = False, url: target.Url = None, namespace: target.Namespace = None, spec: target.AppSpec = None
) -> None:
    """Create the store, or upgrade it for this release."""
    with target.configured(spec, url, namespace) as app:
        (before, after), location = store.migrate(app._client), target.location(app)
    if as_json:
        print_json({"store": location, "before": before, "after": after})
    elif before == after:
        say(f"The store at {location} is up to date (format {after}).")
    elif before:
        say(f"Upgraded the store at {location} from format {before} to {after}.")
    else:
        say(f"Created the store at {location} (format {after}).")


def doctor(
    as_json: flags.Json = False, url: target.Url = None, namespace: target.Namespace = None, spec: target.AppSpec = None
) -> None:
    """Check the store and its workers.

    It changes nothing, and exits with 1 if it finds an error.
    """
    with target.configured(spec, url, namespace) as app:
        findings = store.diagnose(app._client)
    if as_json:
        print_json([{"level": finding.level, "text": finding.text} for finding in findings])
    else:
        for finding in findings:
            _print_finding(finding.level, finding.text)
    if any(finding.level == "error" for finding in findings):
        raise typer.Exit(FAILED)


def _print_finding(level: str, text: str) -> None:
    lines = textwrap.wrap(text, max(1, screen_width() - _MARGIN), break_long_words=False, break_on_hyphens=False)
    for number, line in enumerate(lines):
        say(Styled(("" if number else level).ljust(_MARGIN), _COLOURS[level]), line)
