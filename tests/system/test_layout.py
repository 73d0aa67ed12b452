"""The import contracts in pyproject.toml can fail and have no bypass, and the architecture page matches the code."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PACKAGE = ROOT / "src/treadle"
ONE_DOOR = "reach a store only through _ops BROKEN"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "line", "verdict"),
    [
        ("server/http/status.py", "from treadle._client.connection import store_of", ONE_DOOR),
        ("_cli/jobs.py", "from treadle._store.open import open_store", ONE_DOOR),
        ("contrib/django/apps.py", "from treadle._client import transactional", ONE_DOOR),
        ("admin.py", "def late():\n    from treadle._client.connection import connect", ONE_DOOR),
        ("_model/records.py", "import treadle._store.protocol", "point one way BROKEN"),
        ("_ops/callers.py", "import treadle._ops.visibility", "import each other BROKEN"),
    ],
)
def test_a_forbidden_import_breaks_its_contract(tmp_path, file, line, verdict):
    package = shutil.copytree(PACKAGE, tmp_path / "treadle", ignore=shutil.ignore_patterns("dashboard"))
    with (package / file).open("a") as source:
        source.write(f"{line}\n")

    command = [Path(sys.executable).with_name("lint-imports"), "--no-cache", "--config", ROOT / "pyproject.toml"]
    done = subprocess.run(command, cwd=tmp_path, env=os.environ | {"COLUMNS": "200"}, capture_output=True, text=True)

    assert done.returncode == 1
    assert verdict in done.stdout


@pytest.mark.stores("sqlite")
def test_no_attribute_leads_from_an_app_or_a_job_to_the_store(app, add, store):
    seen, unvisited = {}, [app, add, add.enqueue(1, 2), app.group("all")]
    while unvisited:
        if id(each := unvisited.pop()) not in seen and type(each).__module__.startswith("treadle"):
            seen[id(each)] = each
            unvisited += [getattr(each, name, None) for name in dir(each) if not name.startswith("__")]

    assert id(app._client.registry) in seen
    assert id(store) not in seen


def test_the_architecture_page_names_every_top_entry_and_only_code_that_exists():
    page = (ROOT / "docs/architecture.md").read_text()
    paths = re.findall(r"`([\w/]+(?:/|\.py|\.lua))`", page)
    cited_code = re.findall(r"\| `([\w/]+\.py)` \| `(\w+)` \|", page)

    assert [path for path in paths if not (PACKAGE / path).exists()] == []
    assert {entry.name for entry in PACKAGE.iterdir() if not entry.name.startswith(("__", "py."))} <= {
        path.rstrip("/") for path in paths
    }
    assert len(cited_code) >= 10
    for path, name in cited_code:
        assert re.search(rf"(def|class) {name}\b", (PACKAGE / path).read_text()), f"{path} has no {name}"
