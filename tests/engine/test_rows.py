import numpy as np
import pytest
from support.fits import TINY

import sbridge
from sbridge.engine.rows import RealRows

BLOCK, HELD = 32, 16


def fitted(rows, **settings):
    source, target = np.random.default_rng(0).normal(size=(2, rows + HELD, 2))
    settings = (
        TINY | {"smoothing": 0, "coupling.block": BLOCK, "held_out": HELD, "keep": "all"} | settings
    )
    return sbridge.fit(source, target, rounds=10, set=settings)


def distinct(parts):
    return len(np.unique(np.concatenate(parts), axis=0))


def test_the_pool_pairs_every_row_before_any_comes_again():
    run = fitted(8 * BLOCK, **{"coupling.pool": 8, "coupling.warmup": 0.3}).run
    pool = [name for name in run.shards.generations() if name.endswith("-ot")]
    starts = [run.shards.read(name, i)["x0"] for name in pool for i in run.shards.committed(name)]
    assert len(pool) > 1
    assert sum(map(len, starts)) == distinct(starts) == 8 * BLOCK


@pytest.mark.parametrize("block_bytes", [2**24, 2**10])
def test_turns_cover_both_ends_and_each_pass_groups_rows_anew(monkeypatch, block_bytes):
    monkeypatch.setattr("sbridge.engine.ingest.BLOCK_BYTES", block_bytes)
    bridge = fitted(16 * BLOCK)
    real, rng = RealRows(bridge.run, bridge.problem), np.random.default_rng(0)
    for side in zip(*(real.unpaired(turn, BLOCK, rng) for turn in range(32)), strict=True):
        turns = [each.values for each in side]
        assert {len(x) for x in turns} == {BLOCK}
        # Stored blocks differ a little in size. Random draws would reach only 64% of the rows.
        assert min(distinct(turns[:16]), distinct(turns[16:])) >= 16 * BLOCK - HELD
        assert distinct([turns[0], turns[16]]) > 1.5 * BLOCK
