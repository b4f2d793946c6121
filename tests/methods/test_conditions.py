"""One fit for several conditions, and generation from noise."""

import numpy as np
import pytest
from support.fits import FORWARD_ONLY, SMALL, TINY, with_blocks

import sbridge
from sbridge.errors import InputError

QUICK = {"coupling.shard": 8192, "train.steps": 50, "train.batch": 1024}
DEEPER = {"rounds": 12, "network.width": 32, "network.depth": 2}


def labelled(n, seed):
    """Class a is wide and becomes narrow; b, which is rarer, does the opposite."""
    rng = np.random.default_rng(seed)
    labels = rng.choice(["a", "b"], n, p=[0.7, 0.3])
    wide = (labels == "a")[:, None]
    x0, x1 = rng.standard_normal((2, n, 1))
    return np.where(wide, 2 * x0, x0 / 2), np.where(wide, 1 + x1 / 2, 2 * x1 - 1), labels


@pytest.mark.parametrize("method", ["bm2", "sf2m"])
def test_each_class_reaches_its_own_target(method):
    (x0, _, labels0), (_, x1, labels1) = labelled(10_000, 0), labelled(10_000, 1)
    settings = with_blocks(method, SMALL | QUICK | {"rounds": 8, "sigma": 1})
    bridge = sbridge.fit(x0, x1, conditions=(labels0, labels1), method=method, set=settings)
    new, _, labels = labelled(20_000, 2)
    moved = bridge.translate(new, condition=labels)
    for label, mean, spread in (("a", 1, 0.5), ("b", -1, 2)):
        ours = (moved[labels == label] - mean) / spread
        assert (ours.mean(), ours.std()) == pytest.approx((0, 1), abs=0.08)
    with pytest.raises(InputError, match=r"'?zebra'?, which the model never saw"):
        bridge.translate(new, condition="zebra")
    with pytest.raises(InputError, match="needs a label"):
        bridge.translate(new)


@pytest.mark.parametrize("vectors", [False, True], ids=["labels", "vectors"])
@pytest.mark.parametrize("method", ["bm2", "ipf", "bridge-matching", "ot-cfm", "feedback"])
def test_no_cached_pair_crosses_classes(method, vectors):
    """Column 0 tells the class, and column 1 tempts optimal transport to cross."""
    rng = np.random.default_rng(0)
    classes = np.resize([0, 1, 1, 2], 200)
    x0, x1 = (
        np.stack([classes, sign * 9 * classes], 1) + rng.normal(0, 0.01, (200, 2))
        for sign in (1, -1)
    )
    given = classes[:, None] * 1.0 if vectors else classes.astype(str)
    options = {"pairs": [[0, 0], [1, 1]]} if method == "feedback" else {}
    options |= {} if method == "ot-cfm" else {"sigma": 0.01}
    options |= {"set": TINY | {"train.lr": 0.01}, "rounds": 3, "keep": "all"}
    bridge = sbridge.fit(x0, x1, conditions=(given, given), method=method, **options)
    shards, frame = bridge.run.shards, bridge.problem.frame
    cached = [name for name in shards.generations() if name[0].isdigit()]
    assert len(cached) >= 3
    for name in cached:
        shard = shards.read(name, 0)
        condition = frame.condition.leave(shard["condition"])
        told = condition[:, 0] if vectors else condition.argmax(1)
        assert frame.source.leave(shard["x0"])[:, 0] == pytest.approx(told, abs=0.3)
        assert frame.target.leave(shard["x1"])[:, 0] == pytest.approx(told, abs=0.3)


def test_a_vector_condition_steers_what_is_generated():
    rng = np.random.default_rng(0)
    given = rng.uniform(100, 300, (10_000, 1))
    x = ((given - 200) / 100) ** 2 + 0.1 * rng.standard_normal((10_000, 1))
    bridge = sbridge.fit(
        "gaussian", x, conditions=given, method="bridge-matching", set=FORWARD_ONLY
    )
    for value, mean in ((120, 0.64), (200, 0), (270, 0.49)):
        samples = bridge.sample(2000, condition=np.full((2000, 1), value))
        assert (samples.mean(), samples.std()) == pytest.approx((mean, 0.1), abs=0.05)
    with pytest.raises(InputError, match="conditional"):
        bridge.sample(5)


@pytest.mark.parametrize("method", ["bm2", "diffusion", "rectified-flow"])
def test_samples_have_both_peaks_of_the_target(method):
    rng = np.random.default_rng(0)
    x = rng.choice([96, 104], (10_000, 1), p=[0.3, 0.7]) + rng.standard_normal((10_000, 1))
    bridge = sbridge.fit(
        "gaussian", x, method=method, set=with_blocks(method, SMALL | QUICK | DEEPER)
    )
    for ode in (False, True):
        samples = bridge.sample(10_000, ode=ode)
        assert np.mean(samples > 100) == pytest.approx(0.7, abs=0.04)
        assert np.mean(np.abs(samples - 100) < 1.5) < 0.04  # a Gaussian would put 0.29 here
        assert samples[samples > 100].mean() == pytest.approx(104, abs=0.2)
    assert (bridge.sample(9, seed=1) == bridge.sample(9, seed=1)).all()
    assert (bridge.sample(9, seed=1) != bridge.sample(9, seed=2)).all()
