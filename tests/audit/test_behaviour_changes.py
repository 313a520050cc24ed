"""Which known changes of behaviour a move between two releases crosses."""

import pytest
from ansible_collections.erlmcp.beam.plugins.module_utils._core import order
from ansible_collections.erlmcp.beam.plugins.module_utils._core.behaviour_changes import CHANGES, notes
from ansible_collections.erlmcp.beam.plugins.plugin_utils._audit import table


@pytest.mark.parametrize(
    ("old", "new", "brought", "undone"),
    [
        ("27.3.4.11", "27.3.4.12", ["27.3.4.12"], []),
        ("27.3.4.12", "27.3.4.20", [], []),
        ("27.3.4.12", "27.3.4.12", [], []),
        ("27.3.4.1", "27.3.4.20", ["27.3.4.10", "27.3.4.12"], []),
        ("27.3.4.11", "28.5.0.2", ["28.5.0.1"], []),
        ("27.3.4.12", "28.5.0.2", [], []),
        ("27.3.4.9", "28.0", [], []),
        ("27.3.4.12", "28.0", [], ["27.3.4.10", "27.3.4.12"]),
        ("28.4.1", "28.4.2", ["28.4.2"], []),
        ("28.5", "29.0", [], []),
        ("28.5.0.1", "29.0", [], ["28.5.0.1"]),
        ("28.5", "29.1", ["29.0.1"], []),
        ("27.3.4.12", "27.3.4.11", [], ["27.3.4.12"]),
        ("25.2.3", "25.3.2.21", ["25.3.2.16"], []),
        ("26.2.5.21", "27.3.4.10", ["27.3.4.10"], ["26.2.5.21"]),
        ("27.1.2**", "27.2-acme.1", ["27.1.3"], []),
        ("", "28.5.0.2", [], []),
        ("28.5.0.2", "unknown", [], []),
    ],
)
def test_a_move_has_a_line_for_each_change_that_it_crosses(old, new, brought, undone):
    lines = notes(old, new)
    assert [line.rpartition("/otp-")[2] for line in lines if "behaves differently" in line] == brought
    assert [line.rpartition("/otp-")[2] for line in lines if "lacks a change" in line] == undone
    assert len(lines) == len(brought) + len(undone)


def test_a_line_says_what_changes_and_where_the_notes_are():
    assert notes("28.3.1", "28.4.3") == [
        "OTP 28.4.3 behaves differently from 28.3.1: since 28.4.2, a TLS client that asks for OCSP stapling rejects a "
        "server that sends no staple. See https://www.erlang.org/patches/otp-28.4.2"
    ]


@pytest.mark.parametrize("change", CHANGES)
def test_the_table_names_real_releases_in_order(change):
    assert set(change.releases) <= table.shipped().releases.keys()
    assert list(change.releases) == sorted(change.releases, key=order.parts)
