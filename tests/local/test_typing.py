import re
import subprocess
import sys
from pathlib import Path

import pytest

USAGE = Path(__file__).with_name("typed_usage.py")


@pytest.mark.slow
def test_types_flow_from_stage_to_stage(pytestconfig):
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", USAGE]
    report = subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True, text=True)
    rejected = {int(line) for line in re.findall(r"typed_usage\.py:(\d+): error", report.stdout)}
    marked = {number for number, line in enumerate(USAGE.read_text().splitlines(), 1) if line.endswith("# rejected")}
    assert rejected == marked, report.stdout + report.stderr
