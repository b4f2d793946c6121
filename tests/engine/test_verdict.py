import numpy as np
import pytest
from support.fits import TINY

import sbridge
from sbridge.engine import verdict
from sbridge.metrics import classifier_auc

LAWS = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "cauchy": lambda rng, shape: rng.standard_cauchy(shape),
    "counts": lambda rng, shape: rng.poisson(0.5, shape) * 1.0,
    "clusters": lambda rng, shape: rng.normal(9 * rng.integers(3, size=(shape[0], 1)), 1, shape),
}


def told(*ends, **options):
    bridge = sbridge.fit(*ends, **options)
    return sbridge.status(bridge)


def test_a_lost_curve_among_many_columns_is_a_miss_and_python_warns_of_it(caplog):
    a, b, again = np.random.default_rng(0).normal(size=(3, 400, 30))
    for x in (b, again):
        x[:, 1] = x[:, 0] ** 2 + 0.2 * x[:, 1]
    assert verdict.straightened(again, b) == -1
    assert told(a, b, set=TINY)["verdict"] == "missed" and "curved relation" in caplog.text


@pytest.mark.parametrize("law", LAWS.values(), ids=LAWS)
def test_right_results_are_seldom_called_a_miss(law):
    rng, shapes = np.random.default_rng(0), [(12, 2), (50, 30), (300, 1), (1000, 5)] * 25
    assert sum(verdict.miss(law(rng, s), law(rng, s), rng).size > 1 for s in shapes) <= 3


@pytest.mark.parametrize(
    "spoil",
    [
        lambda x: x + np.random.default_rng(1).normal(0, 1e-7, len(x)),  # no exact zeros
        lambda x: x * 2,
        lambda x: np.full(len(x), x.mean()),
    ],
)
def test_one_wrong_column_is_named_whatever_the_others_hold(spoil):
    rng = np.random.default_rng(0)
    x, real = rng.standard_cauchy((2, 1000, 6)) * 1e6
    for rows in (x, real):
        rows[:, 4] = 1e-5 * rng.gamma(4, 1, 1000) * (rng.random(1000) < 0.6)
    x[:, 4] = spoil(x[:, 4])
    found = verdict.miss(x, real, rng)
    assert found.size > 1 and found.column == 4


def test_right_columns_that_lost_their_link_are_a_miss():
    rng = np.random.default_rng(0)
    x, real = rng.normal(size=(2, 1000, 2)) @ [[1, 0.8], [0, 0.6]]
    x[:, 1] = rng.permutation(x[:, 1])
    found = verdict.miss(x, real, rng)
    assert found.size > 1 and found.column == -1


def test_a_column_that_forgets_its_input_is_found_though_its_law_is_right():
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(2, 600, 3)) * [1, 1e-2, 1]
    moved = a + 1
    assert verdict.erased(a, moved, b, rng) == -1
    moved[:, 1] = rng.permutation(moved[:, 1])
    assert verdict.erased(a, moved, b, rng) == 1


def test_copies_of_training_rows_are_near():
    x, unseen, trained = np.random.default_rng(0).normal(size=(3, 100, 20))
    assert verdict.nearness(x, unseen, trained) == pytest.approx(1, abs=0.1)
    assert verdict.nearness(trained + 0.1 * x, unseen, trained) < 0.3


def test_speckle_is_a_miss():
    rng = np.random.default_rng(0)
    x, real = rng.normal(size=(2, 100, 1, 16, 16)).cumsum(3).cumsum(4)
    misses = [
        verdict.miss(
            verdict.textures(x + rng.normal(0, noise, x.shape)), verdict.textures(real), rng
        )
        for noise in (0, 3)
    ]
    assert misses[0].size < 1 < misses[1].size


def test_a_miss_between_pictures_says_what_was_compared(caplog):
    a, b = np.random.default_rng(0).normal(size=(2, 300, 1, 8, 8))
    b[::2] *= 0.05
    assert told(a, b, rounds=1, set=TINY)["verdict"] == "missed"
    assert "the target in brightness, contrast or roughness" in caplog.text


def test_more_rounds_are_advised_when_they_mend_the_fit_and_not_again_when_they_did_not(tmp_path):
    rng = np.random.default_rng(0)
    ends = (
        rng.normal(size=(1500, 1)),
        rng.choice([-5.0, 5.0], (1500, 1)) + rng.normal(0, 1, (1500, 1)),
    )
    for name, rate, mended in (("short", 0.03, True), ("stuck", 1e-9, False)):
        settings = {"train.steps": 3 + 9 * mended, "train.lr": rate, "rounds": 1, "mlflow": "off"}
        facts = told(*ends, run=tmp_path / name, smoothing=0, set=settings)  # so no branches
        assert facts["verdict"] == "missed" and "--rounds 3" in facts["warnings"][0]
        sbridge.resume(tmp_path / name, rounds=12, mlflow="off")
        facts = sbridge.status(tmp_path / name)
        assert facts["verdict"] == ("matched" if mended else "missed")
        assert "--rounds" not in "".join(facts["warnings"])
        assert ("beats the untrained" in facts["findings"][0]) == mended


def test_a_pass_that_untranslated_rows_get_too_says_nothing():
    a, b = np.random.default_rng(0).normal(size=(2, 60, 2))
    assert told(a, b + 0.3, set=TINY)["verdict"] == "too few rows to tell"


def test_pairs_are_judged_against_shuffled_ones():
    a, noise = np.random.default_rng(0).normal(size=(2, 600, 2))
    assert told(a, 0.1 * noise - a, paired=True, set=TINY)["verdict"] == "matched"
    facts = told(a, 0.1 * noise - a, paired=True, method="bm2", set=TINY)
    assert facts["verdict"] == "missed" and "miss their pairs" in " ".join(facts["warnings"])
    assert classifier_auc(a, a + 0.001 * noise) == pytest.approx(0.5, abs=0.03)


@pytest.mark.parametrize(("share", "rows"), [(0.5, 60), (0.04, 80), (0.1, 300)])
def test_unrelated_flags_show_no_curve(share, rows):
    flags = 1.0 * (np.random.default_rng(0).random((20, 2, rows, 14)) < share)
    assert all(verdict.straightened(x, real) == -1 for x, real in flags)


def test_right_whole_numbers_are_seldom_called_copies():
    samples = np.random.default_rng(0).integers([30, 2, 2, 4], size=(200, 132, 4)) * 1.0
    assert np.mean([verdict.nearness(*np.split(x, [12, 24])) < 0.5 for x in samples]) < 0.02
