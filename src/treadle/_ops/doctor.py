"""What `treadle doctor` finds."""

from collections import Counter

from treadle._client.describe import surroundings
from treadle._model.records import Finding, State
from treadle._store.protocol import Store
from treadle.errors import StoreError


def diagnose(store: Store, worker_command: str) -> list[Finding]:
    """The store's own findings and then, if it is usable, what keeps its jobs from running."""
    findings = store.diagnose()
    if any(finding.blocking for finding in findings):
        return findings
    try:
        around, counts = surroundings(store), store.counts()
    except StoreError as error:
        return [*findings, Finding("error", str(error))]
    if around.workers:
        versions = ", ".join(sorted({worker.version for worker in around.workers}))
        findings.append(Finding("ok", f"Workers in touch: {len(around.workers)} (Treadle {versions})"))
    else:
        findings.append(Finding("warning", f"No worker is in touch. Start one with `{worker_command}`."))
    stuck: Counter[str | None] = Counter()
    for count in counts:
        if count.state is State.PENDING and around.workers:
            stuck[around.obstacle(count.queue, count.task)] += count.jobs
    findings += [Finding("warning", f"Jobs that wait because {why}: {jobs:,}") for why, jobs in stuck.items() if why]
    if dead := sum(count.jobs for count in counts if count.state is State.DEAD):
        findings.append(Finding("warning", f"Dead jobs: {dead:,}. See `treadle jobs list --state dead`."))
    return findings
