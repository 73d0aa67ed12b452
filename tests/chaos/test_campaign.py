"""The campaign at a size for CI. `make chaos` runs it in full, and proves the checker on real mutants."""

import subprocess
import sys

import pytest

from tests.chaos.campaign import run_round
from tests.chaos.mutants import MUTANTS
from tests.chaos.scene import Scene


@pytest.mark.slow
@pytest.mark.timeout(300)
def test_the_promises_hold_under_faults(kind, tmp_path):
    # This seed deals early the faults whose effects last longest, so the drain waits least for them.
    verdict = run_round(Scene(kind, tmp_path), seed=359, faults=28, jobs=1_000, bulk=100, gap=0.2)
    assert not verdict.breaches, f"{verdict.first_breaches}\nThe logs are in {tmp_path}"
    assert verdict.figures["jobs that ran again"] and verdict.figures["of those resumed and completed"]
    assert verdict.figures["canvases of Celery"] and verdict.figures["jobs in backups"]
    assert kind == "redis" or (verdict.figures["commits"] and verdict.figures["rollbacks"])


def test_each_mutant_still_finds_what_it_takes_out():
    assert [mutant for mutant in MUTANTS if not mutant.sites()] == []


def test_no_mutant_uses_a_name_that_is_gone():
    """It would fail at every call, and so break no promise in the way that its check looks for."""
    lint = [sys.executable, "-m", "ruff", "check", "--isolated", "--select", "F821", "-"]
    for mutant in MUTANTS:
        for path in (each for each in mutant.sites() if each.suffix == ".py"):
            source = path.read_text().replace(mutant.old, mutant.new)
            ran = subprocess.run(lint, input=source, capture_output=True, text=True)
            assert ran.returncode == 0, ran.stdout
