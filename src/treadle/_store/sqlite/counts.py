"""Reading the counts that triggers keep."""

from treadle._model.records import Cause, Count, State
from treadle._store.protocol import BATCH
from treadle._store.sqlite.codec import LISTED, as_list
from treadle._store.sqlite.database import Transaction

_COUNTS = f"""
SELECT CAST(queue AS TEXT), CAST(task AS TEXT), state, sum(jobs) FROM treadle_counts
WHERE jobs > 0 AND state IN {LISTED} {{of_tenant}} GROUP BY 1, 2, 3
"""
_DEATHS = (
    "treadle_jobs INDEXED BY treadle_deaths WHERE cause = kept.cause AND tenant = kept.tenant AND task = kept.task"
)
_CAUSES = f"""
SELECT CAST(task AS TEXT), cause, sum(jobs),
    min((SELECT min(finished_at) FROM {_DEATHS})), max((SELECT max(finished_at) FROM {_DEATHS}))
FROM treadle_causes AS kept WHERE true {{of_tenant}} GROUP BY 1, 2 ORDER BY 5 DESC LIMIT {BATCH}
"""


def counts(tx: Transaction, tenant: str | None = None) -> list[Count]:
    of_tenant, parameters = _tenant_condition(tenant)
    found = tx.execute(_COUNTS.format(of_tenant=of_tenant), as_list(State), *parameters)
    return [Count(queue, task, State(state), jobs) for queue, task, state, jobs in found]


def causes(tx: Transaction, tenant: str | None = None) -> list[Cause]:
    of_tenant, parameters = _tenant_condition(tenant)
    return [Cause(*row) for row in tx.execute(_CAUSES.format(of_tenant=of_tenant), *parameters)]


def _tenant_condition(tenant: str | None) -> tuple[str, list[str]]:
    return ("", []) if tenant is None else ("AND tenant = ?", [tenant])
