import pytest
from support.recipes import resolved

from sbridge.errors import InputError
from sbridge.methods.checks import require_read
from sbridge.methods.table import METHODS

MIXTURE = {"network": {"kind": "mixture"}}
FROM_NOISE = {"rows": [1000]}


@pytest.mark.parametrize(
    ("method", "settings", "reason"),
    [
        ("augmented", {}, "there are none"),
        ("ipf", {"rounds": 1}, "never train the forward"),
        ("bm3", {}, "no method 'bm3'.*bm2"),
        *((name, {}, "known pairs") for name in ("i2sb", "ddbm", "aligned")),
        *((name, {"paired": True}, "fully paired") for name in ("sf2m", "ipf", "feedback", "ddib")),
        ("augmented", {"paired": True, "coupling": {"start": "ot"}}, "ignore the pairs"),
        ("bm2", {"coupling": {"start": "paired"}}, "known pairs"),
        ("imf", {"coupling": {"start": "reference"}}, "cannot be reference"),
        ("bm2", {"coupling": {"start": "guided"}}, "cannot be guided"),
        *((name, {"sigma": 0}, "needs noise") for name in ("bm2", "imf", "ipf", "sf2m")),
        *((name, {"sigma": 1}, "no such noise") for name in ("ot-cfm", "rectified-flow", "sdedit")),
        ("ipf", {"coupling": {"warmup": 1}}, "never train the forward"),
        *((name, {"train": {"reverse": False}}, "both directions") for name in ("bm2", "ddib")),
        ("bm2", {"reference": {"kind": "trigonometric", "schedule": [1, 2]}}, "do nothing"),
        ("bm2", {"train": {"batch": 100, "accumulate": 3}}, "does not divide"),
        *((name, FROM_NOISE, "both ends") for name in ("sdedit", "ddib", "feedback", "i2sb")),
        ("bridge-matching", FROM_NOISE | {"paired": True}, "both ends"),
        ("ot-cfm", MIXTURE, "sigma above 0"),
        ("aligned", MIXTURE | {"paired": True}, "whatever the pairs"),
        ("feedback", MIXTURE, "cannot see the origin"),
        ("bm2", MIXTURE | {"condition_width": 2}, "condition"),
        ("alpha-dsbm", MIXTURE, "cannot be shared"),
        ("interpolant", MIXTURE | {"reference": {"power": 1}}, "reference.power"),
    ],
)
def test_an_unsound_combination_is_refused_with_its_reason(method, settings, reason):
    with pytest.raises(InputError, match=reason):
        resolved(method=method, **settings)


@pytest.mark.parametrize("method", ["ot-cfm", "rectified-flow", "diffusion", "sdedit", "ddib"])
def test_a_method_with_no_noise_needs_no_sigma(method):
    assert resolved(method=method).sigma == 0


@pytest.mark.parametrize(
    ("method", "settings"),
    [
        *((name, {"coupling.warmup": 0.5}) for name in ("feedback", "sf2m")),
        *((name, {"coupling.lag": 0}) for name in ("sf2m", "imf")),
        ("sf2m", {"train.alpha": 0.5}),
        ("sf2m", {"coupling.pool": 3}),
        ("bm2", {"coupling.phases": 3}),
        ("bm2", {"reference.power": 1}),
        ("bm2", {"reference.rate": 1}),
        ("bm2", {"sampler.keep": 0.5}),
        ("bm2", {"network.patch": 2}),
        ("bm2", {"coupling.warmup": 1, "coupling.lag": 0}),
        ("bm2", {"network.kind": "mixture", "network.depth": 2}),
        ("bm2", {"coupling.start": "independent", "coupling.anchor": 0, "coupling.block": 64}),
        ("bridge-matching", {"coupling.block": 64}),
        ("rectified-flow", {"coupling.anchor": 0.5}),
        ("ddib", {"reference.kind": "vp"}),
    ],
)
def test_a_setting_that_would_change_nothing_is_refused(method, settings):
    *others, idle = settings
    recipe = resolved(method=method, **settings)
    require_read(others, recipe)
    with pytest.raises(InputError, match=f"{method} does not read {idle} "):
        require_read(settings, recipe)


def test_pairs_with_no_method_named_get_one_that_keeps_them():
    assert METHODS[resolved(paired=True).method].drift.sees_origin
    assert resolved(paired=True, method="bm2").method == "bm2"
