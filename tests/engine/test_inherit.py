import shutil

import numpy as np
import pytest
from support.runs import SETTINGS, SOURCE, TARGET, fit

import sbridge
from sbridge.engine.model import AVERAGE
from sbridge.errors import InputError
from sbridge.storage.run import Run


@pytest.fixture(scope="module")
def parent(tmp_path_factory):
    return fit(tmp_path_factory.mktemp("parent")).run


def pairs(run, names):
    shards = [run.shards.read(name, i) for name in names for i in run.shards.committed(name)]
    return {row.tobytes() for shard in shards for row in np.hstack([shard["x0"], shard["x1"]])}


def test_a_larger_network_trains_on_cached_couplings_without_simulating(parent, tmp_path):
    copy = shutil.copytree(parent.location, tmp_path / "parent")
    child = fit(
        tmp_path / "child",
        init__couplings=copy,
        network__width=32,
        coupling__block=None,
        keep="all",
    ).run
    shutil.rmtree(copy)
    sbridge.resume(child.location, rounds=5, mlflow="off", keep="all")
    assert all("inherited" in name for name in child.shards.cached())
    for way in ("forward", "backward"):
        ours, theirs = ([n for n in run.shards.cached() if way in n] for run in (child, parent))
        assert len(ours) == 5 and set() < pairs(child, ours) <= pairs(parent, theirs)


def test_inherited_weights_simulate_from_the_first_round(parent, tmp_path):
    child = fit(tmp_path, init__weights=parent.location, keep="all").run
    np.testing.assert_equal(child.tensors(0, AVERAGE), parent.tensors(4, AVERAGE))
    assert "000001-simulated-forward" in child.shards.cached()


def test_an_unfit_parent_is_refused_before_anything_is_written(parent, tmp_path):
    run = tmp_path / "run"
    with pytest.raises(InputError, match=r"network\.width is 8, not 32"):
        fit(run, init__weights=parent.location, network__width=32)
    with pytest.raises(InputError, match="sigma is 1"):
        fit(run, init__couplings=parent.location, sigma=2)
    with pytest.raises(InputError, match="other rows"):
        sbridge.fit(TARGET, SOURCE, run=run, set=SETTINGS | {"init.couplings": parent.location})
    with pytest.raises(InputError, match="none cached"):
        fit(run, init__couplings=fit(tmp_path / "plain", method="bridge-matching").run.location)
    assert Run.find(run) is None
