"""Users' data that is nested too deep."""

import json
import sqlite3

from ..support.ansible import warnings_of


def nested(depth):
    return '{"a":' * depth + "1" + "}" * depth


def test_data_that_is_nested_too_deep_is_refused_before_it_is_stored(modules, home):
    for module, args in (("session_backend", {"id": "deep", "metadata": nested(900)}),
                         ("notification", {"name": "x", "data": nested(101)})):  # fmt: skip
        assert "100 levels" in modules.fails(module, **args)["msg"]
    assert modules("session_backend", id="s", metadata=nested(100))["session"]["metadata"] == json.loads(nested(100))
    assert [one["id"] for one in modules("session_info")["sessions"]] == ["s"]

    with sqlite3.connect(home / "sessions/sessions.db") as store:  # As 1.0.0 stored it.
        (record,) = store.execute("SELECT CAST(record AS TEXT) FROM sessions").fetchone()
        deeper = record.replace(json.dumps(json.loads(nested(100))), nested(900))
        store.execute("UPDATE sessions SET record = ?", [deeper.encode()])
    listed = modules("session_info")
    assert listed["sessions"][0]["id"] == "s" and "left out" in warnings_of(listed)
