"""Each release that must not be relinked is refused before anything changes, with what to do instead."""

import gzip
import random

import pytest
from ansible_collections.erlmcp.beam.plugins.module_utils._otp.relink import comparison

from ..support import sh, snapshot
from ..support.otp import runtime
from .projects import NEW, OLD

REBUILD = f"Build it again on OTP {NEW}"
REL = "releases/1.0.0/shop.rel"
# What is done to the release, as a shell script in its root, and what the refusal must say.
CASES = {
    "mix": {
        "cp lib/ssl-*/ebin/tls_record.beam x; mv x lib/ssl-*/ebin/ssl.beam": [f"of OTP {OLD}: ssl.", REBUILD],
        "cp lib/ssl-*/ebin/ssl.beam $(echo lib/ssl-*)/ebin/ours.beam": [f"of OTP {OLD}: ours.", REBUILD],
        rf"""sed -i 's/\({{ssl,"[0-9.]*\)/\1-acme/' {REL}""": ["-acme, and so seems to be built on a fork", REBUILD],
        rf"sed -i 's/\x00{OLD}\x00/\x0025.2-1\x00/' erts-*/bin/beam.smp": ["built on a fork", REBUILD],
        "touch releases/1.0.0/relup": ["a relup file", REBUILD],
        "echo '[{release,a},{release,b}].' > releases/RELEASES": ["several versions", REBUILD],
        f"""sed -i 's/{{shop,"/{{castle,"1",load}},&/' {REL}""": ["it has castle", REBUILD],
        f"""sed -i 's/{{shop,"/{{emqx,"1",load}},&/' {REL}""": ["it is EMQX", f"built on OTP {NEW} or later"],
        "rm -r lib/crypto-*/priv": ["NIFs that are linked in", REBUILD],
        "sed -i 's;/ld-linux-x86-64.so.2;/ld-musl-x86_64.so.1\\x00;' erts-*/bin/beam.smp": [
            "another C library",
            REBUILD,
        ],
        f"""sed -i 's/{{shop,"/{{snmp,"5.13",load}},&/' {REL}""": ["it needs snmp, which it would not find", REBUILD],
        f"""mv erts-* erts-12.3; sed -i 's/{{erts,"[0-9.]*/{{erts,"12.3/' {REL}""": ["of another major", REBUILD],
        f"""sed -i 's/{{sasl,"[0-9.]*/{{sasl,"9.9/' {REL}""": [f"sasl 9.9, and OTP {NEW} is older", "a later version"],
        "echo 'exec erts-*/bin/erl' > bin/shop": ["bin/shop is not a start script as Mix or relx", REBUILD],
        "sed -i 's;^ERTS_BIN=$;ERTS_BIN=/x/;' releases/1.0.0/elixir": ["is not a start script", REBUILD],
        "rm releases/1.0.0/start.boot; mkfifo releases/1.0.0/start.boot": ["no regular file", REBUILD],
        "printf '\\203junk' > releases/1.0.0/start.boot": ["no new boot files could be made", REBUILD],
        "chown -R root .; chmod o+w releases": ["other users can write in", "chmod go-w"],
    },
    "relx": {
        "sed -i 's/^REL_VSN=.*/REL_VSN=$(cat version)/' bin/shop": ["is not a start script", REBUILD],
        "chmod a-w bin": ["bin is read-only", "Let its owner write"],
        "chown root:root . releases": ["different owners", "chown -R"],
    },
}


@pytest.mark.parametrize("kind", CASES)
def test_each_case_is_refused_and_nothing_is_written(shop, kind):
    shop = shop(kind)
    for script, words in CASES[kind].items():
        sh("rm", "-r", shop.root)
        shop.deploy()
        sh("sh", "-ec", script, cwd=shop.root)
        before = snapshot(shop.root).keys(), shop.files()
        refused = shop.step("plan")
        assert refused.get("error") == "cannot_relink" and all(one in refused["msg"] for one in words), (
            script,
            refused.get("msg"),
        )
        assert (snapshot(shop.root).keys(), shop.files()) == before, script


def test_without_the_old_build_it_takes_consent_by_name(shop):
    shop = shop("mix", [NEW])
    shop.start()
    for refused in (shop.step("inspect", switches=True), shop.step("plan", relink_trust=["another"])):
        assert f"no build of OTP {OLD} is installed" in refused["msg"]
        assert "add shop to otp_rollout_relink_trust" in refused["msg"]
    assert (
        "otp_rollout_relink=true"
        in shop.step("inspect", relink="false", commands={"restart": [f"{shop.root}/bin/shop"]})["msg"]
    )
    assert shop.roll(relink_trust=["shop"])["outcome"] == "upgraded" and shop.runs() == NEW


def test_a_changed_record_and_a_new_dependency_are_refused(shop):
    shop = shop("mix-bare")
    (old,), (new,) = (shop.tree(version).glob("lib/erlang/lib/ssl-*") for version in (OLD, NEW))
    for application, fields in ((old, "a, b"), (new, "a, c = {1, 2}, b")):
        (application / "include").mkdir()
        (application / "include/ssl.hrl").write_text(f"-record(session, {{{fields}}}).\n-record(same, {{a}}).")
    assert f"records of ssl that OTP {NEW} has changed: session. {REBUILD}" in shop.step("plan")["msg"]
    (new / "include/ssl.hrl").write_text("% New defaults.\n-record(session, {a = 1, b}).\n-record(same, {a}).")
    (new / "ebin/ssl.app").write_text((new / "ebin/ssl.app").read_text().replace("[crypto,", "[inets, crypto,"))
    assert "it needs inets, which it would not find" in shop.step("plan")["msg"] and shop.relinks() == []


def test_an_edit_of_the_relinked_script_is_not_overwritten(shop):
    shop = shop("relx")
    shop.start()
    shop.roll()
    with (shop.root / "bin/shop").open("a") as script:
        script.write("# Mine.\n")
    assert "that edit would be lost" in shop.roll(relink="undo")["msg"] and shop.runs() == NEW
    record = shop.root / "releases" / shop.relinks()[0] / ".erlmcp/relink.json"
    record.write_text(record.read_text().replace('"format": 1', '"format": 2'))
    assert shop.roll(relink="undo")["error"] == "newer_format"


def test_a_home_that_another_user_can_change_is_refused(shop):
    shop = shop("mix")
    sh("chown", "-R", "daemon", shop.home)
    assert "daemon can change the runtimes" in shop.step("plan")["msg"] and shop.relinks() == []


def test_a_stripped_module_has_the_same_digest_and_no_damage_raises():
    module = next(runtime().glob("lib/ssl-*/ebin/tls_record.beam")).read_bytes()
    plain, dice = gzip.decompress(module) if module[:2] == b"\x1f\x8b" else module, random.Random(1)
    digest = comparison.code_digest(plain)
    assert digest and comparison.code_digest(gzip.compress(plain + b"Dbgi\0\0\0\1x\0\0\0")) == digest
    code = plain.index(b"Code") + 40
    assert comparison.code_digest(plain[:code] + bytes([plain[code] ^ 1]) + plain[code + 1 :]) != digest
    for _round in range(300):
        data = dice.choice([plain, gzip.compress(plain, 1)])
        assert comparison.code_digest(data[: dice.randrange(code)] + dice.randbytes(dice.randrange(20))) != digest


def test_records_are_read_whatever_their_types_defaults_and_comments():
    dice = random.Random(2)
    endings = [
        "",
        " = {1, [a, b]}",
        ' = "}, %"',
        " :: fun((a, b) -> c) | <<_:8, _:_*8>>",
        " = $,",
        " = #r{x = 1, y = 2}",
    ]
    for _round in range(500):
        records = {(f"r{n}", *(f"f{one}" for one in dice.sample(range(9), dice.randint(0, 5)))) for n in range(3)}
        text = "%% -record(in_a_comment, {a}).\n"
        for name, *fields in records:
            items = [dice.choice([field, f"'{field}'"]) + dice.choice(endings) for field in fields]
            separator = dice.choice([",", " , ", ", % a, 'b\n"])
            text += (
                f"-record{dice.choice(['', ' '])}({dice.choice([name, repr(name)])},\n{{{separator.join(items)}}}).\n"
            )
        assert comparison.records_in(text) == records, text
        comparison.records_in(text[: dice.randrange(len(text))])


def test_a_release_that_is_ahead_of_the_active_runtime_is_not_refused_before_the_plan(shop):
    shop = shop("mix", [OLD])
    shop.module("otp_switch", version=OLD)
    rebuilt = rf"sed -i 's/\x00{OLD}\x00/\x00{NEW}\x00/' erts-*/bin/beam.smp; touch releases/1.0.0/relup"
    sh("sh", "-ec", rebuilt, cwd=shop.root)
    shop.start()
    assert not shop.step("inspect", OLD, switches=True).get("failed")
