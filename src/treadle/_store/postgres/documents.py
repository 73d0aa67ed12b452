"""Documents, which hold schedules, API keys and overrides of limits (K1 to K5)."""

from collections.abc import Sequence

from treadle._model.records import Document, Kind, Swap, Topic
from treadle._store.postgres.codec import BIGINT, TEXT, array, as_json
from treadle._store.postgres.database import Database

_DOCUMENTS = "SELECT name, value, due_at FROM treadle.documents WHERE kind = $1"


def read(db: Database, kind: Kind, names: Sequence[str] | None = None) -> list[Document]:
    if names is None:
        rows = db.query(f"{_DOCUMENTS} ORDER BY name", kind.encode())
    else:
        rows = db.query(f"{_DOCUMENTS} AND name = ANY ($2) ORDER BY name", kind.encode(), array(TEXT, names))
    return [Document(*row) for row in rows]


def soonest(db: Database, kind: Kind, limit: int) -> list[Document]:
    sql = f"{_DOCUMENTS} AND due_at IS NOT NULL ORDER BY due_at LIMIT $2"
    return [Document(*row) for row in db.query(sql, kind.encode(), BIGINT.encode(limit))]


def swap(db: Database, kind: Kind, swaps: Sequence[Swap]) -> list[bool]:
    topics = {Topic.JOBS if swap.job else Topic.SCHEDULES for swap in swaps if swap.job or kind is Kind.SCHEDULE}
    topics |= {Topic.JOBS} if kind is Kind.LIMIT else set()
    change = db.statement("SELECT treadle.swap($1, $2)", kind.encode(), as_json(swaps))
    changed = {name for (name,) in db.write(topics, change)[0]}
    return [swap.name in changed for swap in swaps]
