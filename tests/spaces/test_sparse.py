import numpy as np
import pandas as pd
import pytest
from support.fits import TINY

import sbridge
from sbridge.data.rows import Rows
from sbridge.data.selection import Schema
from sbridge.spaces.choice import choose
from sbridge.spaces.sparse import tempered
from sbridge.spaces.survey import Spread, Survey

RATES = np.random.default_rng(0).uniform(0.2, 1, 400)


def surveyed(rates, seed):
    x, spread = (
        np.random.default_rng(seed).poisson(rates, (300, len(rates))).astype(float),
        Spread(),
    )
    spread.add(x)
    return Survey(len(x), spread, Spread(), x.min(0), x.max(0), "", Rows(x))


@pytest.fixture(scope="module")
def genes():
    """The first 40 triple. Gives the source, the frame, and a function from shifts to results."""
    ends = {
        "source": surveyed(RATES, 1),
        "target": surveyed(RATES * np.repeat([3, 1], [40, 360]), 2),
    }
    frame = choose(Schema(kind="array", shape=(400,)), ends, None, None, False)[1]
    x, support, rng = (
        ends["source"].sample.values,
        frame.supports["target"],
        np.random.default_rng(3),
    )
    landmarks = support.landmarks(frame.loosened(("source", "target"), x, x, rng))
    return x, lambda by: support.settle(
        frame.loosened(("source", "target"), x, x + by, rng), landmarks
    )


def test_an_unchanged_gene_is_not_given_the_samples_noise(genes):
    x, result = genes
    change = (result(0) - x).mean(0)
    assert change[:40].sum() == pytest.approx(2 * RATES[:40].sum(), rel=0.1)
    assert np.mean(change[40:] ** 2 / (2 * RATES[40:] / len(x))) < 0.3


def test_a_small_push_lifts_few_zeros(genes):
    x, result = genes
    assert (result(0.1) - result(0))[:, 40:].mean() == pytest.approx(0.1, rel=0.5)
    assert np.mean(result(0.1)[:, 40:][x[:, 40:] == 0] == 0) > 0.85


def test_a_dense_column_that_only_moved_keeps_its_shape():
    rng = np.random.default_rng(0)
    theirs, ours = np.sort(rng.normal(size=(2, 300, 100)))
    ours[:20] = np.exp(ours[:20])
    found = tempered(ours + 5, theirs)
    assert found.mean(1) == pytest.approx(ours.mean(1) + 5)
    assert (found - theirs)[20:].var(1).mean() < 0.1 * (ours - theirs)[20:].var(1).mean()
    assert (found - ours)[:20].var(1).mean() < 0.2 * (theirs - ours)[:20].var(1).mean()


def test_skewed_counts_come_back_as_counts_even_from_many_rows():
    rng = np.random.default_rng(0)
    rates = np.exp(2 * rng.normal(size=200) - 1.5)
    x, y, new, real = (
        rng.poisson(rates * np.where(np.arange(200) < 20, by, 1) * rng.gamma(4, 1 / 4, (400, 1)))
        for by in (1, 3, 1, 3)
    )
    new[0, 50] = 5000
    model = sbridge.fit(x, y, rounds=2, set=TINY)
    moved = model.translate(new)
    assert model.problem.frame.target.knee == 1 and moved.max() <= 5000
    assert moved.min() == 0 and (moved % 1 == 0).all()
    assert np.mean(moved == 0) == pytest.approx(np.mean(real == 0), abs=0.02)
    assert moved[:, :20].sum() == pytest.approx(real[:, :20].sum(), rel=0.1)
    assert np.median(moved.var(0) / real.var(0).clip(1e-9)) == pytest.approx(1, abs=0.1)
    halfway = model.translate(new[1:], time=0.5)
    assert np.isfinite(model.drift(halfway, 0.5)).all()


def test_genes_under_each_treatment_take_its_own_values():
    rng, gains = np.random.default_rng(0), {"none": 1, "up": 4, "idle": 1}
    drug = np.repeat([*gains], [200, 60, 240])
    gain = np.array([gains[each] for each in drug])[:, None]
    table = (
        pd.DataFrame(rng.poisson(RATES * np.where(np.arange(400) < 40, gain, 1)))
        .rename(columns="g{}".format)
        .assign(drug=drug, line=rng.choice([*"ab"], len(drug), p=[0.9, 0.1]))
    )
    model = sbridge.fit(table, by="drug", control="none", within="line", rounds=2, set=TINY)
    for name in ("up", "idle"):
        moved = model.translate(table[:200], condition=name).iloc[:, :400].mean().to_numpy()
        assert moved[:40].mean() == pytest.approx(gains[name] * RATES[:40].mean(), rel=0.2)
        assert np.std(moved[40:] - RATES[40:]) < 0.1


def test_a_few_genes_respond_to_their_own_drug_of_many():
    drug = np.r_[np.zeros(150, int), np.arange(600) % 10 + 1]
    hit = np.arange(300) // 4 + 1 == np.arange(11)[:, None]
    counts = np.random.default_rng(0).poisson(RATES[:300] * (1 + 3 * hit[drug]))
    cells = pd.DataFrame(counts).add_prefix("gene").assign(drug=[f"drug{i}" for i in drug])
    model = sbridge.fit(cells, by="drug", control="drug0", set=TINY | {"rounds": 1})
    moved = [model.translate(cells[drug == 0], condition=f"drug{i}") for i in range(1, 11)]
    folds = np.array([y.filter(like="gene").mean() for y in moved]) / counts[drug == 0].mean(0)
    assert folds[hit[1:]].mean() > 3 and folds[:, :40][~hit[1:, :40]].mean() < 1.1
