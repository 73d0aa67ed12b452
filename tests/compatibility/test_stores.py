"""Every release opens, whole, what each earlier one has stored."""

import gzip
import json
from contextlib import closing
from decimal import Decimal

import pytest

from tests.compatibility import sample, stores
from treadle._ops.keys import Keys
from treadle._ops.store import migrate


def within(then, now):
    """What is read now, without the fields that later releases have added."""
    if isinstance(then, dict) and isinstance(now, dict):
        return {name: within(then[name], now[name]) for name in then.keys() & now.keys()}
    if isinstance(then, list) and isinstance(now, list) and len(then) == len(now):
        return list(map(within, then, now))
    return now


@pytest.mark.slow
@pytest.mark.parametrize("release", sorted(stores.KEPT.iterdir()), ids=lambda path: path.name)
def test_a_kept_store_opens_whole_and_its_jobs_run(release, kind, tmp_path):
    facts = json.loads((release / f"{kind}.json").read_text())
    dump = gzip.decompress((release / f"{kind}.gz").read_bytes())
    with stores.restored(kind, tmp_path, dump) as (url, _), closing(sample.open_app(url, stores.NAMESPACE)) as app:
        migrate(app._client)
        assert within(facts["contents"], sample.contents(app)) == facts["contents"]
        assert Keys(app._client).holder(facts["key"]).tenant == "acme"

        [total], [price], [paused] = (
            app.admin.jobs(**where) for where in ({"task": "total"}, {"task": "price"}, {"queue": "paused"})
        )
        app.admin.resume("paused")
        with app.worker():
            assert [app.job(job.id).result(timeout=30) for job in (total, price, paused)] == [9, Decimal("2.20"), 15]
            assert app.ref("add").using(tenant="acme", idempotency_key="once").enqueue(0, 0).result(timeout=30) == 3
            assert app.admin.run_schedule("leap").result(timeout=30) == 18
