"""`make chaos`: the fault campaign on one host and across hosts, what a failover loses, and the checker's proof."""

import argparse
import itertools
import shutil
import sys
import tempfile
import time
from collections import Counter
from functools import partial
from pathlib import Path

from tests.chaos.campaign import run_round
from tests.chaos.faults import FAULTS
from tests.chaos.hosts import loss
from tests.chaos.hosts.apart import call_apart, obstacle
from tests.chaos.hosts.scene import SETUPS, run_round_across_hosts
from tests.chaos.mutants import MUTANTS
from tests.chaos.scene import Scene

MUTANT_ROUNDS = 5  # A race has to happen before it can be caught.
BULK = 4_000  # The quick jobs in a producer's turn. The turn's other jobs cost far more than these do.


def campaign(options):
    def run(kind, folder, seed):
        size = {"faults": options.faults or 200, "jobs": options.jobs or 200_000, "bulk": BULK, "calm": 5_000}
        return run_round(Scene(kind, folder, wakeup=kind == "postgres" and seed % 2 == 0), seed=seed, **size)

    return [_rounds(kind, partial(run, kind), options.seed, options.rounds or 5) for kind in options.stores]


def hosts(options):
    size = {"faults": options.faults or 100, "jobs": options.jobs or 20_000, "bulk": 200}
    runs = {setup: partial(call_apart, run_round_across_hosts, setup, **size) for setup in _setups(options)}
    return [_rounds(setup, run, options.seed, options.rounds or 1) for setup, run in runs.items()]


def losses(options):
    passed = []
    for setup, safe, cause in itertools.product(_setups(options), (False, True), loss.CAUSES):
        for _ in range(options.rounds or 1):
            with tempfile.TemporaryDirectory(prefix="treadle-chaos-") as name:
                found = call_apart(loss.measure, setup, cause, safe, Path(name))
            print(
                f"{setup}, {'waiting' if safe else 'not waiting'} for the replica, primary {cause}: "
                f"{found.lost:,} of {found.returned:,} enqueues lost, over {found.lost_seconds:.1f} s. "
                f"The longest wait was {found.longest_wait:.1f} s"
            )
            passed.append(not (safe and found.lost))
    return passed


def proof(options):
    chosen = [mutant for mutant in MUTANTS if mutant.kind in options.stores and options.lacking in mutant.lacks]
    return [_prove(mutant, options.seed) for mutant in chosen]


def _setups(options):
    if reason := obstacle():
        print(f"Skipped, since {reason}")
        return []
    return [name for name in options.setups if SETUPS[name].kind in options.stores]


def _rounds(name, run, first_seed, rounds):
    totals, inflicted, began = Counter(), Counter(), time.monotonic()
    for seed in range(first_seed, first_seed + rounds):
        folder = Path(tempfile.mkdtemp(prefix="treadle-chaos-"))
        verdict = run(folder, seed=seed)
        print(f"{name}, seed {seed}: {_listed(verdict.figures)}")
        if verdict.breaches:
            print(f"{verdict.first_breaches}\n  The journals and logs are in {folder}")
        else:
            shutil.rmtree(folder)
        totals.update(verdict.figures)
        inflicted += verdict.faults
    print(f"{name} in {time.monotonic() - began:.0f} s: {_listed(totals)}")
    print(*(f"  {count:5,} {fault}" for fault, count in sorted(inflicted.items())), sep="\n")
    return not totals["breaches"]


def _prove(mutant, first_seed):
    for seed in range(first_seed, first_seed + MUTANT_ROUNDS):
        with tempfile.TemporaryDirectory(prefix="treadle-chaos-") as name:
            scene = Scene(mutant.kind, Path(name), mutant.build(Path(name, "mutant")))
            verdict = run_round(scene, seed=seed, faults=30, jobs=1_000, bulk=50, calm=6_000, patience=8)
        if mutant.caught_by in verdict.breaches:
            found = {name: len(each) for name, each in verdict.breaches.items()}
            print(f"{mutant.kind} without {mutant.lacks} is caught with seed {seed}: {_listed(found)}")
            return True
    print(f"{mutant.kind} without {mutant.lacks} was NOT caught by {mutant.caught_by}")
    return False


def _listed(figures):
    return ", ".join(f"{count:,} {name}" for name, count in figures.items())


def main():
    parts = {part.__name__: part for part in (campaign, hosts, losses, proof)}
    parser = argparse.ArgumentParser(prog="python -m tests.chaos", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--stores", nargs="+", choices=FAULTS, default=list(FAULTS))
    parser.add_argument("--setups", nargs="+", choices=SETUPS, default=list(SETUPS), help="for hosts and losses")
    parser.add_argument("--lacking", default="", metavar="WORDS", help="prove only the mutants that lack this")
    parser.add_argument("--seed", type=int, default=1, help="of the first round")
    parser.add_argument("--rounds", type=int, help="of each: 5 in the campaign, and 1 for hosts and losses")
    parser.add_argument("--faults", type=int, help="in a round: 200, or 100 across hosts")
    parser.add_argument("--jobs", type=int, help="the least in a round: 200,000, or 20,000 across hosts")
    options = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    passed = [each for name in options.only for each in parts[name](options)]
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
