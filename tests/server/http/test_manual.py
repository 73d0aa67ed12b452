"""The shell commands of docs/http.md, as a new user would run them."""

import json
import os
import re
import sys
from pathlib import Path

import pytest

from tests.support.programs import require
from tests.support.servers import Server

PAGE = Path(__file__).parents[3] / "docs" / "http.md"
VARYING = {"id", "attempts", "created_at", "run_at", "started_at", "completed_at"}


def first_block(language):
    return re.search(f"^```{language}\n(.*?)^```$", PAGE.read_text(), re.MULTILINE | re.DOTALL)[1]


@pytest.mark.slow
@pytest.mark.stores("sqlite")
def test_a_first_job(project):
    require("curl", "apt install curl")
    del project.env["TREADLE_URL"]
    project.write("shop.py", first_block("python"))
    commands = first_block("sh").replace("localhost:8000", Server(project, "run", "shop.py").url)
    env = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}", "no_proxy": "*"}
    job, shown = json.loads(project.run("sh", "-ec", commands, env=env).stdout), json.loads(first_block("json"))
    assert list(job) == list(shown)
    assert {field for field in job if job[field] != shown[field]} == VARYING
