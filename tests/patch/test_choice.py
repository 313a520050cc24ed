"""The choice of a fix, against the shipped advisories."""

import random

import pytest
from ansible_collections.erlmcp.beam.plugins.module_utils._core import order
from ansible_collections.erlmcp.beam.plugins.module_utils._core.rules import ELIXIR, RABBITMQ
from ansible_collections.erlmcp.beam.plugins.plugin_utils._audit import fixes, table
from ansible_collections.erlmcp.beam.plugins.plugin_utils._audit.fixes import Fix, Situation
from ansible_collections.erlmcp.beam.plugins.plugin_utils._audit.matching import Matcher, Subject
from ansible_collections.erlmcp.beam.plugins.plugin_utils._audit.report import Assessor

MATCHER = Matcher(table.shipped())
RELEASES = [release for major in range(24, 30) for release in MATCHER.releases_of(major)]
PRODUCTS = {product.name: product for product in (RABBITMQ, ELIXIR)}


def supports(name, version, otp):
    verdict = PRODUCTS[name].judge(version, otp)
    return not (verdict and verdict.unsupported)


@pytest.mark.parametrize("limit", [7, 9.5])
def test_never_older_never_another_major_never_incompatible(limit):
    rng, assessor, chosen = random.Random(limit), Assessor(MATCHER, {}, limit), 0
    for _round in range(200):
        major = order.major(rng.choice(RELEASES))
        situations = [
            Situation(version, dependents=tuple((name, rng.choice(one.rows).since) for name, one in PRODUCTS.items()))
            for version in rng.sample(MATCHER.releases_of(major), rng.randint(1, 2))
        ]
        at_hand = [Fix(version) for version in rng.sample(RELEASES, 2)]
        found = fixes.candidates(assessor, situations, at_hand, Fix(rng.choice(RELEASES), "1"))
        compiles = {fix: rng.choice([True, False, None]) for fix in found.fixes}
        fix = fixes.choose(found.fixes, compiles.get)
        assert found.fixes or found.why_none
        if not fix:
            assert set(list(compiles.values())[:8]) <= {None}
            continue
        chosen += 1
        assert order.major(fix.version) == major and assessor.passes(Subject(fix.version))
        assert compiles[fix] is False or (compiles[fix] and False not in list(compiles.values())[:8])
        for one in situations:
            assert order.parts(fix.version) >= order.parts(one.version)
            assert all(supports(*pair, fix.version) or not supports(*pair, one.version) for pair in one.dependents)
    assert chosen > 25


def test_a_revision_with_the_backports_counts_and_beats_a_compile():
    assessor = Assessor(MATCHER, {}, 7)
    offer = Fix("27.3.4.1", "+deb13u9", frozenset(one.id for one in assessor.open_findings(Subject("27.3.4.1"))))
    found = fixes.candidates(assessor, [Situation("27.3.4.1")], offer=offer).fixes
    assert fixes.choose(found, lambda fix: not fix.revision) == offer
    assert (
        offer._replace(backports=frozenset())
        not in fixes.candidates(assessor, [Situation("27.3.4.1")], offer=offer._replace(backports=frozenset())).fixes
    )


@pytest.mark.parametrize(
    ("situation", "why"),
    [
        (Situation("24.3"), "OTP 24 gets no more fixes. Only another major"),
        (Situation("27.0", borrowed=(("/srv/shop", "kernel", "10.0"),)), "/srv/shop has no ERTS of its own"),
    ],
)
def test_with_no_fix_it_says_why(situation, why):
    found = fixes.candidates(Assessor(MATCHER, {}, 7), [situation])
    assert found.fixes == [] and why in found.why_none
