from itertools import pairwise

import pytest
from support.recipes import resolved

from sbridge.core.direction import Direction
from sbridge.methods.couplings import PAIRED
from sbridge.methods.table import METHODS
from sbridge.plan.rounds import schedule

FORWARD, BACKWARD = Direction


def planned(method, totals=(10,), **settings):
    paired = METHODS[method].starts == (PAIRED,) or method == "augmented"
    recipe = resolved(method=method, rounds=totals[0], paired=paired, **settings)
    return schedule(recipe, totals)


def taught(round_):
    """Each lesson as (the direction that learns, the one that made its pairs, by which weights)."""
    return [(each.direction, each.pairs.direction, each.pairs.version) for each in round_.lessons]


@pytest.mark.parametrize("lag", [0, 1])
def test_bm2_teaches_each_direction_with_the_other(lag):
    rounds = planned("bm2", coupling={"warmup": 0.2, "lag": lag})
    assert taught(rounds[1]) == [(FORWARD, None, None), (BACKWARD, None, None)]
    assert taught(rounds[6]) == [(FORWARD, BACKWARD, 6 - lag), (BACKWARD, FORWARD, 6 - lag)]


def test_imf_alternates_against_a_frozen_teacher():
    rounds = planned("imf", coupling={"warmup": 0.4, "phases": 3})
    phases = [(FORWARD, BACKWARD, 4), (BACKWARD, FORWARD, 6), (FORWARD, BACKWARD, 8)]
    assert [taught(each) for each in rounds[4:]] == [[phase] for phase in phases for _ in range(2)]


def test_ipf_starts_backward_on_the_reference_and_sees_no_real_pairs():
    rounds = planned("ipf")
    assert taught(rounds[0]) == [(BACKWARD, FORWARD, None)]
    assert taught(rounds[1]) == [(FORWARD, BACKWARD, 1)]
    assert {g.kind for each in rounds for g in each.generations} == {"reference", "simulated"}


def test_reflow_teaches_a_direction_with_itself():
    assert taught(planned("rectified-flow")[-1]) == [(FORWARD, FORWARD, 5), (BACKWARD, BACKWARD, 5)]


def test_alpha_scales_the_steps_after_the_warm_up():
    whole, part = (
        planned("alpha-dsbm", coupling={"warmup": 0.3}, train={"alpha": alpha})
        for alpha in (1, 0.25)
    )
    ratios = [ours.rates[0] / full.rates[0] for ours, full in zip(part, whole, strict=True)]
    assert ratios == pytest.approx([1] * 3 + [0.25] * 7)


def test_a_mixture_potential_does_not_iterate():
    rounds = planned("bm2", network={"kind": "mixture"})
    assert {g.kind for each in rounds for g in each.generations} == {"independent"}


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("totals", [(1, 2), (2, 3), (7, 8, 30), (40,)])
def test_a_plan_needs_only_past_weights_and_an_extension_keeps_it(method, totals):
    totals = totals[1:] if (method, totals[0]) == ("ipf", 1) else totals  # one round is refused
    rounds = planned(method, totals)
    assert [each.version for each in rounds] == list(range(1, totals[-1] + 1))
    assert rounds[: totals[0]] == planned(method, totals[:1])
    assert all((g.version or 0) < each.version for each in rounds for g in each.generations)
    for done, total in pairwise(totals):
        teachers = [g.version for each in rounds[done:total] for g in each.generations]
        assert all(version is None or version >= done for version in teachers)
    generations = {g for each in rounds for g in each.generations}
    assert len({g.name for g in generations}) == len(generations)
