import re
import shutil
from pathlib import Path

import httpx
import pytest

from tests.support.waiting import PATIENCE, until

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def copy_example(project):
    return lambda name: shutil.copytree(
        EXAMPLES / name, project.folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("*.db*", "outbox")
    )


@pytest.fixture
def serve(project):
    """Start a web server on a port of its choosing, and return a client for it."""
    with httpx.Client(timeout=PATIENCE, trust_env=False) as client:

        def serve(*command):
            server = project.start(*command)
            client.base_url = until(lambda: re.search(r"(http://127.0.0.1:\d+) ", server.output), "its address")[1]
            return client

        yield serve
