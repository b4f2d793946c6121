import numpy as np
import pandas as pd
import pytest

import sbridge
from sbridge.spaces.ties import Ties


def survey(seed, shift):
    rng = np.random.default_rng(seed)
    z = 3 * rng.normal(size=(120, 1)) + rng.normal(size=(120, 8)) + shift
    return pd.DataFrame(np.c_[z[:, :4] > 0, z[:, 4:].clip(0)]).add_prefix("q")


def test_flags_and_zeros_keep_their_relations_from_few_rows(tmp_path):
    a, b = survey(0, 0), survey(1, 1)
    sbridge.export(sbridge.fit(a, b), tmp_path / "model")
    y = sbridge.load(tmp_path / "model").translate(a, draws=10)[list(b)]
    assert (y.corr() - b.corr()).abs().mean(axis=None) < 0.05


@pytest.mark.parametrize("other", [-60.0, 0.0, 60.0])
def test_a_tie_stays_in_its_stretch_whatever_its_row_holds(other):
    z = np.repeat([[0.5], [other]], 50, 1)
    low, high = z.copy(), z.copy()
    low[0], high[0] = 0, 1
    found = Ties(z, low, high).linked(np.array([[50.0, -49], [-49, 50]]), np.random.default_rng(0))
    assert ((found[0] > 0) & (found[0] < 1)).all() and (found[1] == other).all()
