import asyncio
import threading

import pytest

from tests.support.waiting import PATIENCE
from treadle._client.group_commit import GroupCommit
from treadle._store.protocol import BATCH


def test_writes_share_commits_of_a_bounded_size_and_only_a_waiting_one_can_be_withdrawn():
    commits, began, may_end = [], threading.Event(), threading.Event()

    def commit(writes):
        commits.append(writes)
        began.set()
        assert may_end.wait(PATIENCE)
        return [ValueError(write) if write == "refused" else write.upper() for write in writes]

    async def main():
        group, sizes = GroupCommit(commit), {"small": 1, "withdrawn": 1, "refused": 1, "large": BATCH}
        futures = {write: asyncio.get_running_loop().create_future() for write in ("first", *sizes)}
        group.submit(futures["first"], "first")
        assert await asyncio.to_thread(began.wait, PATIENCE)
        for write, jobs in sizes.items():
            group.submit(futures[write], write, jobs)
        for write in ("first", "withdrawn"):
            group.withdraw(futures[write], TimeoutError())
        may_end.set()

        assert [await futures[write] for write in ("first", "small", "large")] == ["FIRST", "SMALL", "LARGE"]
        with pytest.raises(ValueError, match="refused"):
            await futures["refused"]
        with pytest.raises(TimeoutError):
            await futures["withdrawn"]

    asyncio.run(main())
    assert commits == [["first"], ["small", "refused"], ["large"]]
