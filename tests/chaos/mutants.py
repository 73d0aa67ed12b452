"""Copies of the package with a safeguard taken out. A checker that passes one of them proves nothing."""

import shutil
from typing import NamedTuple

from tests.chaos.scene import PACKAGE

_SQL = "_store/postgres/sql"


class Mutant(NamedTuple):
    kind: str
    lacks: str
    caught_by: str
    files: str
    old: str
    new: str

    def build(self, folder):
        """Return the folder to import it from."""
        copy = shutil.copytree(PACKAGE / "treadle", folder / "treadle", ignore=shutil.ignore_patterns("dashboard"))
        for path in self.sites(copy):
            path.write_text(path.read_text().replace(self.old, self.new))
        return folder

    def sites(self, package=PACKAGE / "treadle"):
        return [path for path in package.glob(self.files) if self.old in path.read_text()]


_FENCING = "fencing", "every_job_has_one_final_state"
_ANY_TOKEN = "next((held for held in by_token.values() if any(id in found for id in held)), {})"
_RESCUE = "rescue", "no_job_is_stuck", "_worker/supervisor/rescue.py", "self._store.abandoned(except_of=late)", "[]"
_LOCK = "the limit's lock", "no_concurrency_limit_is_exceeded"
# SQLite and Redis run one claim at a time, so a limit has no lock there. They lose what it is for: seeing other claims.
_COUNT = "the limit's count", "no_concurrency_limit_is_exceeded"
# Without this, a key's jobs still run one at a time, but in whichever order they become ready.
_ORDER = (
    "order",
    "no_job_starts_out_of_order",
    "_model/rules/limits.py",
    "            ordered,\n",
    "            False,\n",
)
_FIRST = "the check for a key's first job", "no_job_starts_out_of_order"
_REPLACING = "the new arguments of a replaced job", "no_replacing_request_is_lost"
_DURABLE = "_worker/child/durable"
_CONFIRMATION = (
    "the wait for a step's record",
    "no_acknowledged_step_runs_again",
    f"{_DURABLE}/steps.py",
    "await self._confirmed(self._journal.write(record))",
    "self._journal.write(record)",
)
_RECEIPT = (
    "the removal of a received signal",
    "every_signal_is_received_once",
    f"{_DURABLE}/signals.py",
    "StepState.COMPLETED, signal.number)",
    "StepState.COMPLETED)",
)
_STEP_FENCING = "the fencing of steps", "a_lost_claim_records_nothing"
_OWN_CLAIM = "_Claim(each.token, 0, 0, msgspec.json.decode(tx.value(_LISTS, as_list([each.id]))).get(each.id))"

MUTANTS = [
    Mutant("sqlite", *_FENCING, "_store/sqlite/settling.py", "by_token[token]", _ANY_TOKEN),
    Mutant("postgres", *_FENCING, f"{_SQL}/*_settling.sql", "(job.token = new.token OR", "(true OR"),
    Mutant(
        "redis",
        *_FENCING,
        "_store/redis/lua/settling.lua",
        "run.token == report.token",
        "run.token",
    ),
    *(Mutant(kind, *_RESCUE) for kind in ("sqlite", "postgres", "redis")),
    Mutant(
        "sqlite", *_COUNT, "_store/sqlite/limits.py", "AND worker IS NOT NULL)", "AND 0 = 1 AND worker IS NOT NULL)"
    ),
    Mutant("postgres", *_LOCK, f"{_SQL}/*.sql", "treadle.try_lock('treadle.waitlists', key)", "true"),
    Mutant("redis", *_COUNT, "_store/redis/lua/limits.lua", "rule.concurrency - M.claims(key)", "rule.concurrency"),
    *(Mutant(kind, *_ORDER) for kind in ("sqlite", "postgres", "redis")),
    Mutant("sqlite", *_FIRST, "_store/sqlite/ordering.py", "self._first[key] == seq", "True"),
    Mutant("postgres", *_FIRST, f"{_SQL}/*_ordering.sql", "WHEN entry.id <> (SELECT", "WHEN false AND id <> (SELECT"),
    Mutant("redis", *_FIRST, "_store/redis/lua/claiming.lua", "ordering.first(kind.key) ~= id", "false"),
    Mutant("sqlite", *_REPLACING, "_store/sqlite/merging.py", "payload = ?,", "payload = coalesce(payload, ?),"),
    Mutant("postgres", *_REPLACING, f"{_SQL}/*_merging.sql", " payload = decode(new.payload, 'base64'),", ""),
    Mutant("redis", *_REPLACING, "_store/redis/lua/merging.lua", "writes.add(writes.hash('payload')", "type(0"),
    *(Mutant(kind, *_CONFIRMATION) for kind in ("sqlite", "postgres", "redis")),
    *(Mutant(kind, *_RECEIPT) for kind in ("sqlite", "postgres", "redis")),
    Mutant(
        "sqlite", *_STEP_FENCING, "_store/sqlite/steps.py", "claims.get(each.id)", f"claims[each.id] = {_OWN_CLAIM}"
    ),
    Mutant(
        "postgres",
        *_STEP_FENCING,
        f"{_SQL}/*_steps.sql",
        "AND token = new.token AND token IS DISTINCT FROM void_token",
        "",
    ),
    Mutant("redis", *_STEP_FENCING, "_store/redis/lua/steps.lua", "run.token == tokens[i] and ", ""),
]
