import numpy as np
import pytest

from sbridge.data.rows import Rows
from sbridge.data.selection import Schema
from sbridge.spaces.choice import choose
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
