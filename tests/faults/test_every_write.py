"""A crash before and after every write to the store. Resuming must reach the unbroken bits."""

import itertools

import pytest
from support.runs import Crash, bits, fit, unbroken

from sbridge.engine.simulator import Simulator
from sbridge.storage.run import Run
from sbridge.storage.store import Store

SMALLEST = {"rounds": 3, "coupling__shards": 1}


@pytest.mark.parametrize("moment", ["before", "after"])
@pytest.mark.parametrize(("method", "stride"), [("bm2", 1), ("imf", 4)])
def test_a_crash_at_any_write_changes_no_bit(tmp_path, monkeypatch, moment, method, stride):
    expected, change, make = unbroken(method=method, **SMALLEST), Store.change, Simulator.make
    made = []
    monkeypatch.setattr(
        Simulator, "make", lambda self, g, i: made.append((g.name, i)) or make(self, g, i)
    )
    for fatal in itertools.count(0, stride):
        writes = itertools.count()

        def dying(store, key, action, fatal=fatal, writes=writes):
            number = next(writes)
            if number < fatal:
                return change(store, key, action)
            if number == fatal and moment == "after":
                change(store, key, action)
            raise Crash

        folder = tmp_path / str(fatal)
        with monkeypatch.context() as patch:
            patch.setattr(Store, "change", dying)
            try:
                fit(folder, method=method, **SMALLEST)
                break
            except Crash:
                pass
        run = Run.find(folder)
        names = run.shards.generations() if run else []
        committed = {(name, index) for name in names for index in run.shards.committed(name)}
        made.clear()
        fit(folder, method=method, **SMALLEST)
        assert bits(folder) == expected, f"write {fatal}"
        assert not committed & set(made), f"write {fatal}"
    assert fatal > 25
