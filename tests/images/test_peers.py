import numpy as np
import pytest

from sbridge.benchmarks import gans


@pytest.mark.parametrize("peer", [gans.pix2pix, gans.cyclegan])
def test_a_peer_learns_to_brighten_and_darken(peer, squares, monkeypatch):
    monkeypatch.setattr(gans, "_progress", lambda _: np.linspace(0, 0.5, 120))
    monkeypatch.setattr(gans, "WIDTH", 8)
    monkeypatch.setattr(gans, "RATE", 4e-3)
    monkeypatch.setattr(gans, "IDENTITY_WEIGHT", 0)
    monkeypatch.setattr(gans, "CYCLE_WEIGHT", 0.5)
    dark = squares(40, (1, 8, 8)) / 4 - 0.25
    for way, x, sign in zip(peer(dark, dark + 0.5, 0), (dark, dark + 0.5), (1, -1), strict=False):
        assert 0.15 < sign * (way(x) - x).mean() < 0.7
