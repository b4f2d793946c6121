import sys
import tracemalloc

import anndata
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from support.datasets import opened, shifted, two_draws, values

from sbridge.data.inputs import open_ends, open_like, open_one
from sbridge.data.selection import Selection
from sbridge.errors import InputError

COUNTS = np.random.default_rng(2).poisson(1, (6, 3)).astype("i4")
PCA = np.random.default_rng(3).normal(size=(6, 2)).astype("f4")


@pytest.fixture
def cells():
    obs = pd.DataFrame({"day": pd.Categorical([10, 10.5] * 3)}, index=list("abcdef"))
    return anndata.AnnData(
        sparse.csc_matrix(COUNTS),
        obs,
        pd.DataFrame(index=["Sox2", "Klf4", "Myc"]),
        obsm={"X_pca": PCA},
        layers={"doubled": COUNTS * 2},
        uns={"lab": "ours"},
    )


@pytest.mark.parametrize("suffix", [".h5ad", ".zarr"])
def test_an_embedding_is_replaced_and_the_rest_kept(tmp_path, cells, suffix):
    whole = opened(cells)
    whole.write(path := tmp_path / f"in{suffix}", shifted(whole, 0))
    source, target = open_ends(path, None, Selection(by="day", start="10.0", end=10.5, rep="x_pca"))
    np.testing.assert_array_equal(values(target), PCA[1::2])
    source.write(tmp_path / "out.h5ad", shifted(source))
    found = anndata.read_h5ad(tmp_path / "out.h5ad")
    np.testing.assert_array_equal(found.obsm["X_pca"], PCA[::2] + 0.5)
    np.testing.assert_array_equal(found.X.toarray(), COUNTS[::2])
    assert (list(found.obs_names), found.uns["lab"]) == (list("ace"), "ours")


def test_sparse_counts_come_back_as_floats_with_genes_matched_by_name(cells):
    schema = opened(cells, ignore="klf4").schema
    new = open_like(cells[:, ::-1], schema, Selection())
    np.testing.assert_array_equal(values(new), COUNTS[:, ::2])
    back = new.rebuild(values(new) + 0.5)
    np.testing.assert_array_equal(back.X.toarray()[:, ::-1], COUNTS + np.array([0.5, 0, 0.5]))
    np.testing.assert_array_equal(cells.X.toarray(), COUNTS)


def test_a_sparse_matrix_is_never_dense_as_a_whole():
    counts = sparse.random_array((4000, 5000), density=0.002, format="csr", dtype="f4", rng=0)
    data = opened(anndata.AnnData(counts))
    tracemalloc.start()
    back = data.collect(2 * chunk.values for chunk in data.chunks())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4000 * 5000 * 4 / 3 and (2 * counts != back.X).nnz == 0


def test_raw_and_the_first_components_can_be_features(cells):
    cells.raw = cells
    data = opened(cells[:, :1], rep="raw")
    assert data.schema.columns == ("Sox2", "Klf4", "Myc")
    back = data.collect(shifted(data))
    np.testing.assert_array_equal(back.raw.X.toarray(), COUNTS + 0.5)
    np.testing.assert_array_equal(back.X.toarray(), COUNTS[:, :1])
    data = open_like(cells, opened(cells, rep="X_pca:1").schema, Selection())
    np.testing.assert_array_equal(
        data.collect(shifted(data)).obsm["X_pca"], PCA + np.float32([0.5, 0])
    )
    with pytest.raises(InputError, match="X_pca has 2 components"):
        opened(cells, rep="X_pca:3")


def test_draws_of_a_layer_repeat_each_cell(cells):
    data = opened(cells, rep="doubled")
    back = data.rebuild(next(two_draws(data)))
    assert list(back.obs_names[:3]) == ["a-0", "a-1", "b-0"]
    np.testing.assert_array_equal(back[back.obs.draw == 1].layers["doubled"], COUNTS * 2 + 1)


def test_cells_pair_by_name(cells):
    _, target = open_ends(cells, cells[::-1], Selection(key="obs_names", rep="X_pca"))
    np.testing.assert_array_equal(values(target), PCA)


def test_a_wrong_rep_lists_the_choices(cells):
    with pytest.raises(InputError, match=r"'X_umap'.*X, X_pca, doubled"):
        opened(cells, rep="X_umap")


def test_without_anndata_the_message_says_how_to_install_it(tmp_path, monkeypatch):
    (tmp_path / "cells.h5ad").touch()
    monkeypatch.setitem(sys.modules, "anndata", None)
    with pytest.raises(InputError, match=r"pip install 'sbridge\[anndata\]'"):
        opened(tmp_path / "cells.h5ad")


def test_a_bare_sparse_matrix_comes_back_sparse():
    data = open_one(sparse.coo_array(COUNTS), Selection())
    values = data.whole().values
    assert np.array_equal(values, COUNTS)
    back = data.rebuild(2 * values)
    assert sparse.issparse(back) and np.array_equal(back.toarray(), 2 * COUNTS)
    assert data.rebuild(np.stack([values] * 3)).shape == (3, *COUNTS.shape)
