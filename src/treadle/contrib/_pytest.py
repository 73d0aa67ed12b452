"""The pytest plugin."""

from collections.abc import Iterator
from contextlib import chdir
from typing import TYPE_CHECKING

import pytest

from treadle.app import App

if TYPE_CHECKING:
    from treadle.testing import IsolatedQueue


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addini("treadle_app", "the app that treadle_queue isolates, as `treadle worker` takes it")


@pytest.fixture(scope="session")  # As in a worker, a factory runs once: it may add hooks to an app that outlives it.
def treadle_app(pytestconfig: pytest.Config) -> App:
    """The app that the setting `treadle_app` names. Override this fixture to make it some other way."""
    from treadle._cli.loader import load_app

    if not (spec := pytestconfig.getini("treadle_app")):
        remedy = 'Set treadle_app = "shop.tasks:app" among pytest\'s options, or define a treadle_app fixture.'
        pytest.fail(f"treadle_queue does not know your app. {remedy}", pytrace=False)
    with chdir(pytestconfig.rootpath):
        return load_app(spec)


@pytest.fixture
def treadle_queue(treadle_app: App) -> Iterator["IsolatedQueue"]:
    """A throwaway store for the app, with `jobs()`, `drain()` and `advance(duration)`."""
    from treadle.testing import isolated  # Every pytest run loads this plugin, and most need none of that.

    with isolated(treadle_app) as queue:
        yield queue
