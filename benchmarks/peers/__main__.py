"""python -m benchmarks.peers [sqlite] [postgres] [redis]"""

import sys
from collections import defaultdict
from statistics import median

from benchmarks.harness import report
from benchmarks.peers import chart
from benchmarks.peers.trial import trial

REPEATS = 3
PEERS = {
    "sqlite": ["huey"],
    "postgres": ["pgqueuer", "procrastinate"],
    "redis": ["taskiq", "dramatiq", "huey", "celery"],
}
COLUMNS = ("drain/s", "enqueue/s", "bulk/s", "gather/s", "pick-up ms", "idle MB", "idle %")
TARGETS = {
    "drain of def jobs, against the fastest peer": "10, 2 and 7",
    "drain of async def jobs, against the fastest peer": "10, 2 and 7",
    "enqueue, against Huey, PgQueuer and Dramatiq": "0.85, 1.2 and 1.2",
    "bulk enqueue, against the floor": "0.35",
    "aenqueue from 64 coroutines, against enqueue": "5, 5 and 3",
    "pick-up, against Huey, PgQueuer and the floor": "at most 0.5, 1 and 1.5",
    "idle worker (MB)": "under Celery's",
    "idle worker (% of a core)": "under 0.5",
}
drains = {}


def run_once(name, kind):
    """Each figure is taken on a new store."""
    module = f"floor_{kind}" if name == "floor" else f"with_{name}"
    with trial(module, kind) as one:
        yield "drain/s", one.drain()
    for action in ["gather"] if name == "treadle_async" else ["enqueue", "bulk"]:
        with trial(module, kind) as one:
            yield f"{action}/s", one.produce(action)
    if name != "treadle_async":
        with trial(module, kind) as one:
            yield from zip(COLUMNS[-3:], one.at_rest(), strict=True)


def race(kind):
    """The medians, by contestant and column. Repeats are interleaved, since a machine's speed drifts."""
    runs = {name: defaultdict(list) for name in ("treadle", "treadle_async", *PEERS[kind], "floor")}
    for _ in range(REPEATS):
        for name, figures in runs.items():
            for column, value in run_once(name, kind):
                if value is not None:
                    figures[column].append(value)
    return {name: {column: median(values) for column, values in figures.items()} for name, figures in runs.items()}


def show(kind, table):
    print(f"{kind:16}" + "".join(f"{column:>12}" for column in COLUMNS))
    for name, row in table.items():
        cells = (f"{row[c]:,.{0 if row[c] > 20 else 2}f}" if c in row else "-" for c in COLUMNS)
        print(f"{name:16}" + "".join(f"{cell:>12}" for cell in cells), flush=True)


def measure(kind):
    show(kind, table := race(kind))
    drains[kind] = {name: row["drain/s"] for name, row in table.items() if name not in ("floor", "treadle_async")}
    ours, ours_async, floor = table["treadle"], table["treadle_async"], table["floor"]
    fastest = max(table[peer]["drain/s"] for peer in PEERS[kind])
    to_enqueue = table[{"sqlite": "huey", "postgres": "pgqueuer", "redis": "dramatiq"}[kind]]
    to_pick_up = table[{"sqlite": "huey", "postgres": "pgqueuer", "redis": "floor"}[kind]]
    values = (
        ours["drain/s"] / fastest,
        ours_async["drain/s"] / fastest,
        ours["enqueue/s"] / to_enqueue["enqueue/s"],
        ours["bulk/s"] / floor["bulk/s"],
        ours_async["gather/s"] / ours["enqueue/s"],
        ours["pick-up ms"] / to_pick_up["pick-up ms"],
        ours["idle MB"],
        ours["idle %"],
    )
    return dict(zip(TARGETS, values, strict=True))


if __name__ == "__main__":
    report(measure, TARGETS, __doc__)
    print(f"The chart is in {chart.save(drains)}.", file=sys.stderr)
