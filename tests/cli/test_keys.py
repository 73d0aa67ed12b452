import re

import pytest

from treadle._ops.callers import Caller
from treadle._ops.keys import Keys


def test_a_key_is_created_listed_and_revoked(treadle, app):
    treadle("migrate")
    assert treadle("keys --json").json == []
    printed, admin = treadle("keys create --tenant ' acme '").out, treadle("keys create --admin").out.strip()
    assert re.fullmatch(r"treadle_\w+\n", printed)
    key = printed.strip()
    assert (Keys(app._client).holder(key), Keys(app._client).holder(admin)) == (Caller("acme"), Caller(admin=True))

    listed = treadle("keys list --json").json
    assert [each["tenant"] for each in listed] == ["acme", None]
    table = treadle("keys").out
    assert listed[0]["id"] in table and "acme" in table and "admin" in table
    assert key[-20:] not in table + str(listed)

    assert treadle(f"keys revoke {listed[0]['id'].upper()}").code == treadle(f"keys revoke {admin}").code == 0
    assert Keys(app._client).holder(key) is Keys(app._client).holder(admin) is None
    assert "no such key" in (error := treadle(f"keys revoke {key}").error)
    assert key not in error


@pytest.mark.stores("sqlite")
@pytest.mark.parametrize("flags", ["", "--admin --tenant acme", "--tenant ''"])
def test_a_key_needs_one_holder(treadle, flags):
    treadle("migrate")
    assert "--tenant" in treadle(f"keys create {flags}").error
    assert treadle("keys --json").json == []
