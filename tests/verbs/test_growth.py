"""Mass that grows and dies: three types keep their identity while their shares change."""

import anndata
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from support.runs import SETTINGS, Crash, after_rounds, bits, crash

import sbridge
from sbridge.cli.main import main
from sbridge.data.rows import Rows
from sbridge.errors import InputError
from sbridge.spaces.growth import settle

CENTRES = np.array([[0, 0], [8, 0], [4, 7]])
SHARES = {0: (0.6, 0.3, 0.1), 1: (0.3, 0.4, 0.3), 2: (0.1, 0.3, 0.6)}
TRUTH = np.divide(SHARES[2], SHARES[0])


def types(day, n=600, d=2, shares=None, seed=0):
    """Rows that have all moved by 2 a day, and their types."""
    kind = np.repeat(range(3), np.rint(n * np.array(shares or SHARES[day])).astype(int))
    rng = np.random.default_rng([seed, day])
    x, kind = rng.normal(size=(len(kind), d)), rng.permutation(kind)
    x[:, :2] += CENTRES[kind] + [2 * day, 0]
    return x, kind


def by_type(values, kind):
    return np.array([values[kind == k].mean(0) for k in range(3)])


@pytest.fixture(scope="module")
def cells(tmp_path_factory):
    x, kind = map(np.concatenate, zip(*(types(day) for day in SHARES), strict=True))
    obs = pd.DataFrame({"day": np.repeat([*SHARES], 600), "kind": np.array([*"abc"])[kind]})
    obs.index = [f"cell{i}" for i in obs.index]
    path = tmp_path_factory.mktemp("growth") / "cells.h5ad"
    anndata.AnnData(obs=obs, obsm={"X_pca": x, "X_umap": x[:, ::-1].copy()}).write_h5ad(path)
    return path


@pytest.fixture(scope="module")
def grown(cells):
    options = {"run": cells.with_name("run"), "mlflow": "off", "unbalanced": True}
    return sbridge.fit(cells, rep="X_pca", by="day", start=0, end=2, **options)


@pytest.fixture(scope="module")
def course(cells, untrained):
    return sbridge.fit(cells, rep="X_pca", by="day", unbalanced=True, **untrained)


def test_types_keep_their_identity_and_their_move(grown, tmp_path):
    x, kind = types(0, seed=1)
    y = grown.translate(x)
    landed = np.square(y[:, None] - CENTRES - [4, 0]).sum(2).argmin(1)
    assert by_type(landed == kind, kind).min() > 0.95
    assert by_type(y - x, kind)[:, 0] == pytest.approx(4, rel=0.2)
    assert by_type(grown.growth(x), kind) == pytest.approx(TRUTH, rel=0.15)
    assert grown.growth(types(0)[0]).mean() == pytest.approx(1)
    sbridge.export(grown, tmp_path / "model")
    assert np.array_equal(sbridge.load(tmp_path / "model").growth(x), grown.growth(x))
    assert np.isnan(grown.growth([[0, np.nan], [0, 0]])).tolist() == [True, False]


def test_scores_and_fates_carry_growth(grown, cells, tmp_path):
    out = tmp_path / "fates.h5ad"
    found = sbridge.evaluate(grown, cells, labels="kind", fates=out, draws=2, noises=[3])
    scores, table = found["comparisons"][0]["scores"], found["transitions"]
    assert scores["bridge"]["energy_distance"] < 0.1
    assert table["growth"] == pytest.approx(TRUTH, rel=0.15)
    assert table["changed_in_all"] < 0.05 and table["forced_in_all"] < 0.05
    assert [each["sigma"] / grown.sigma for each in table["by_sigma"]] == pytest.approx([1, 3])
    written = anndata.read_h5ad(out)
    assert written.obs["growth"].to_numpy() == pytest.approx(grown.growth(written))
    for middle in sbridge.evaluate(grown, holdout=1)["comparisons"]:
        assert middle["scores"]["bridge"]["energy_distance"] < 0.15


def test_a_balanced_table_says_what_conservation_forces(cells, untrained, capsys):
    run = cells.with_name("balanced")
    model = sbridge.fit(cells, rep="X_pca", by="day", start=0, end=2, run=run, **untrained)
    assert (model.growth(types(0)[0]) == 1).all()
    table = sbridge.evaluate(model, labels="kind", draws=1, rows=10)["transitions"]
    assert table["from_shares"] == pytest.approx(SHARES[0])
    assert table["to_shares"] == pytest.approx(SHARES[2])
    assert table["forced"] == pytest.approx([5 / 6, 0, 0])
    assert main(["evaluate", str(run), "--labels=kind", "--draws=1", "--rows=10"]) == 0
    assert "alone force 50%" in capsys.readouterr().out
    with pytest.raises(InputError, match="unbalanced was 0"):
        sbridge.fit(cells, rep="X_pca", by="day", start=0, end=2, run=run, unbalanced=True)


def test_growth_multiplies_along_a_chain(course, cells):
    data = anndata.read_h5ad(cells)
    growth, kind = course.growth(data), data.obs["kind"].cat.codes.to_numpy()
    assert (growth[1200:] == 1).all()
    later = np.divide(SHARES[2], SHARES[1])
    assert by_type(growth[600:1200], kind[600:1200]) == pytest.approx(later, rel=0.15)
    first = course.growth(data, start=0, end=1)
    assert by_type(first, kind[:600]) == pytest.approx(np.divide(SHARES[1], SHARES[0]), rel=0.15)
    assert by_type(growth[:600], kind[:600])[2] > 1.5 * by_type(first, kind[:600])[2]


def test_a_coupling_joins_the_fits_own_cells(grown, course, cells, tmp_path):
    kind = anndata.read_h5ad(cells).obs["kind"]
    assert main(["export", grown.run.location, "--out", str(tmp_path / "c.h5ad")]) == 0
    found = anndata.read_h5ad(tmp_path / "c.h5ad")
    assert [*found.obs_names] == [*kind.index[:600]] and [*found.var_names] == [*kind.index[1200:]]
    matrix, same = found.X.toarray(), np.equal.outer(*map(np.asarray, (kind[:600], kind[1200:])))
    assert 600 * matrix.sum(1) == pytest.approx(grown.growth(types(0)[0]), rel=1e-4)
    assert matrix.sum(0).min() > 0 and matrix[same].sum() > 0.95
    sbridge.export(grown, tmp_path / "c.npz")
    assert (sparse.load_npz(tmp_path / "c.npz") != found.X).nnz == 0
    sbridge.export(course, tmp_path / "legs", format="coupling")
    names = sorted(each.name for each in (tmp_path / "legs").iterdir())
    assert names == ["coupling_0_1.h5ad", "coupling_1_2.h5ad"]
    with pytest.raises(InputError, match="each leg"):
        sbridge.export(course, tmp_path / "one.h5ad")


def test_the_layout_shows_the_held_out_day(grown):
    from sbridge.evaluation.layout import scenes
    from sbridge.evaluation.samples import Given

    found = scenes(grown, Given(), "X_umap", "kind")
    assert [each.title for each in found] == ["day 0", "day 1 (held out)", "day 2"]
    for _, real, predicted in found[1:]:
        for label in "abc":
            ours, theirs = (places[labels == label] for places, labels in (predicted, real))
            assert ours.mean(0) == pytest.approx(theirs.mean(0), abs=0.6)
            assert len(ours) == pytest.approx(len(theirs), rel=0.25)
    with pytest.raises(InputError, match="X_umap"):
        sbridge.report(grown, basis="X_tsne", mlflow="off")


def test_each_type_may_move_its_own_way_among_many_columns():
    (x, kind), (y, other) = types(0, d=30), types(2, d=30)
    y[:, :2] += np.array([[-7, -2], [0, 0], [-4, 3]])[other]
    x[0, 5] = 1e9
    growth = settle(Rows(x), Rows(y), 1, False)(Rows(x))
    assert by_type(growth, kind) == pytest.approx(TRUTH, rel=0.1)


def test_growth_may_be_gradual_but_a_stretch_is_none():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, (2000, 1))
    tilted = np.log1p(rng.random((2000, 1)) * np.expm1(3)) / 0.3
    truth = np.exp(0.3 * x[:, 0]) * 3 / np.expm1(3)
    assert abs(settle(Rows(x), Rows(tilted + 3), 1, False)(Rows(x)) - truth).mean() < 0.15
    assert np.ptp(settle(Rows(x), Rows(tilted + 3), 0.01, False)(Rows(x))) < 1
    assert settle(Rows(x), Rows(rng.uniform(0, 16, (2000, 1))), 1, False)(Rows(x)) == pytest.approx(
        1
    )


def learned(x, y):
    return settle(Rows(x), Rows(y), 1, False)(Rows(x))


@pytest.mark.parametrize(("closer", "d"), [(0.5, 2), (0.4, 20)])
def test_overlapping_types_grow_as_the_true_densities_do(closer, d):
    (x, kind), (y, other) = types(0, 2000, d), types(2, 2000, d)
    x[:, :2] -= (1 - closer) * CENTRES[kind]
    y[:, :2] -= (1 - closer) * CENTRES[other]
    near = np.exp(-np.square(x[:, None, :2] - closer * CENTRES).sum(2) / 2)
    truth = near @ SHARES[2] / (near @ SHARES[0])
    assert by_type(learned(x, y), kind) == pytest.approx(by_type(truth, kind), rel=0.15)


def test_types_may_be_curved_and_widen_or_die_out():
    def bent(day, size, shares=None):
        x, kind = types(day, 1500, shares=shares)
        u, v = (x - CENTRES[kind] - [2 * day, 0]).T
        return 1.5 * CENTRES[kind] + size * np.c_[u, 0.3 * v + 0.5 * u**2] + day, kind

    x, kind = bent(0, 1)
    assert np.mean(abs(learned(x, bent(2, 1.5)[0]) / TRUTH[kind] - 1) < 0.05) > 0.99
    dying = learned(x, bent(2, 1, (0, 0.5, 0.5))[0])
    assert by_type(dying, kind) == pytest.approx([0, 5 / 3, 5], abs=0.05)


def test_a_change_of_shape_or_of_sample_is_no_growth():
    rng = np.random.default_rng(0)

    def fork(age):
        along = age * rng.gamma(2, 1, 2000)
        return np.c_[along, rng.choice([-1, 1], 2000) * along**2 / 8] + rng.normal(size=(2000, 2))

    peaks = rng.normal(size=(2000, 2)) + rng.choice([-2.5, 2.5], (2000, 2))
    skewed, flat = rng.gamma(2, 1, (2000, 2)), rng.uniform(-2, 2, (2000, 2))
    sampled = [types(0, 2000, seed=seed)[0][:500] for seed in (0, 1)]
    for x, y in ((fork(0.5), fork(2)), (peaks, flat), (flat, skewed), (skewed, peaks), sampled):
        assert learned(x, y) == pytest.approx(1)


def test_types_of_counts_grow_whatever_a_few_large_genes_do(untrained, tmp_path):
    rng, (before, after) = np.random.default_rng(0), (types(day)[1] for day in (0, 2))
    rates = np.exp(rng.normal(-1, 1, (3, 200)))
    x, y = (
        np.c_[rng.poisson(rates[kind]), rng.geometric(0.002, (600, 20))] for kind in (before, after)
    )
    sbridge.export(sbridge.fit(x, y, unbalanced=True, **untrained), tmp_path / "model")
    growth = sbridge.load(tmp_path / "model").growth(x)
    assert by_type(growth, before) == pytest.approx(TRUTH, rel=0.15)


def test_an_unbalanced_fit_resumes_to_the_same_bits(tmp_path):
    ends, options = (types(0)[0], types(2)[0]), {"unbalanced": True, "set": SETTINGS}
    with after_rounds(None, crash), pytest.raises(Crash):
        sbridge.fit(*ends, run=tmp_path / "broken", **options)
    here = {name: SETTINGS[name] for name in ("threads", "device", "precision", "mlflow")}
    assert np.ptp(sbridge.resume(tmp_path / "broken", **here).growth(ends[0])) > 1
    sbridge.fit(*ends, run=tmp_path / "whole", **options)
    assert bits(tmp_path / "broken") == bits(tmp_path / "whole")


def test_each_treatment_has_its_own_growth(untrained):
    drawn = {"none": types(0), "killer": types(2), "idle": types(2, shares=SHARES[0])}
    tables = [pd.DataFrame(x, columns=[*"uv"]).assign(drug=name) for name, (x, _) in drawn.items()]
    model = sbridge.fit(pd.concat(tables), by="drug", control="none", unbalanced=True, **untrained)
    for name, truth in (("killer", TRUTH), ("idle", 1)):
        growth = model.growth(tables[0], condition=name)
        assert by_type(growth, drawn["none"][1]) == pytest.approx(truth, rel=0.15)


def test_pairs_and_noise_have_no_growth():
    x = types(0)[0]
    for source, options in ((x, {"paired": True}), ("gaussian", {})):
        with pytest.raises(InputError, match="--unbalanced"):
            sbridge.fit(source, x + 1, unbalanced=True, **options)


def test_both_rows_of_a_pair_have_one_weight():
    from sbridge.data.inputs import open_ends
    from sbridge.data.selection import Selection

    x, weight = types(0, 20)[0], np.arange(1.0, 21)
    for given in (weight, (None, weight), (weight, weight)):
        for data in open_ends(x, x + 1, Selection(), paired=True, weights=given):
            assert data.weight == pytest.approx(weight / weight.mean())
    with pytest.raises(InputError, match="different weights"):
        open_ends(x, x + 1, Selection(), paired=True, weights=(weight, weight[::-1]))
