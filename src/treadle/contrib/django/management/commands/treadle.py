"""`manage.py treadle`: the `treadle` command, with the project's app filled in."""

import sys
from argparse import REMAINDER, ArgumentParser
from typing import Any

import typer
from django.core.management.base import BaseCommand

from treadle._cli.failures import guarded
from treadle._cli.main import cli

APP = "treadle.contrib.django.apps:_load"


class Command(BaseCommand):
    help = "Run, enqueue and inspect background jobs."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("args", nargs=REMAINDER)

    def run_from_argv(self, argv: list[str]) -> None:
        """Django's own flags may stand anywhere, and all the rest are Treadle's."""
        parser = ArgumentParser(add_help=False, allow_abbrev=False)
        parser.add_argument("--settings")  # Django has acted on these two already.
        parser.add_argument("--pythonpath")
        parser.add_argument("--skip-checks", action="store_true")
        djangos, ours = parser.parse_known_args(argv[2:])
        if not ours or ours[0] in ("-h", "--help", "--version"):
            return self.handle(*ours)
        super().run_from_argv([*argv[:2], *["--skip-checks"] * djangos.skip_checks, *ours])

    def print_help(self, prog_name: str, subcommand: str) -> None:
        self.handle()

    def handle(self, *args: str, **options: Any) -> None:
        command: Any = typer.main.get_command(cli)
        del command.commands["demo"]
        _fill_in_the_app(command)
        if code := guarded(lambda: command.main(args, "manage.py treadle", standalone_mode=False)):
            sys.exit(code)


def _fill_in_the_app(command: Any) -> None:
    for subcommand in getattr(command, "commands", {}).values():
        _fill_in_the_app(subcommand)
    if names := [each.name for each in command.params if each.name in ("app", "spec")]:
        command.params = [each for each in command.params if each.name not in names]
        callback = command.callback
        command.callback = lambda **given: callback(**given, **dict.fromkeys(names, APP))
