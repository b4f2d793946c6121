import numpy as np
import pytest
import torch
from torch import nn

from sbridge.core.base import GaussianBase, Moments
from sbridge.core.paths import Interpolant
from sbridge.core.shaped import ShapedDrift
from sbridge.core.unet import UNet


def awake(network):
    """The network with its zeroed layers filled, so that every path carries a signal."""
    for parameter in network.parameters():
        if not parameter.any():
            nn.init.normal_(parameter, std=0.05)
    return network


@pytest.mark.parametrize("seed", range(12))
def test_any_size_starts_at_zero_and_uses_every_weight_and_input(seed):
    torch.manual_seed(seed)
    rng = np.random.default_rng(seed)
    channels, height, width, patch = rng.integers(1, [5, 22, 22, 5]).tolist()
    inputs = (2 * channels, height, width)
    network = UNet(inputs, (channels, height, width), 3, 8, 1 + seed % 2, patch)
    given = [torch.rand(2, *shape, requires_grad=True) for shape in (inputs, (), (3,))]
    assert torch.equal(network(*given), torch.zeros(2, channels, height, width))

    awake(network)(*given)[0].square().sum().backward()
    assert all(parameter.grad.any() for parameter in network.parameters())
    for each in given:
        assert each.grad[0].any() and not each.grad[1].any()  # rows never mix


class Spy(nn.Module):
    def forward(self, x, t, condition):
        self.seen = x, t, condition
        return x[:, :1]


@pytest.mark.parametrize("rotated", [True, False])
def test_the_network_sees_and_answers_in_pixels(rotated):
    rng, spy = np.random.default_rng(0), Spy()
    roots = torch.tensor(rng.standard_normal((2, 6, 6)))
    ends = [
        Moments(torch.tensor(rng.standard_normal((3, 6))), r @ r.T if rotated else (r * r).sum(1))
        for r in roots
    ]
    base = GaussianBase(6, 2, rotated)
    base.fit(*ends, eps=1.0, carry=torch.tensor(0.5))
    drift = ShapedDrift((1, 2, 3), base, spy, Interpolant(1.0), sees_origin=True, flag=-1.0)
    x, origin, condition = (torch.tensor(rng.random((4, k), np.float32)) for k in (6, 6, 2))
    given = drift.given(condition, origin)

    residual = base.unrotate(given.residual(given.enter(x, 0.3), 0.3))
    state, guess, start = spy.seen[0].flatten(2).unbind(1)
    torch.testing.assert_close(state, x, atol=1e-4, rtol=0)
    torch.testing.assert_close(start, origin)
    torch.testing.assert_close(guess, x + 0.7 * (given(x, 0.3) - residual), atol=1e-4, rtol=0)
    torch.testing.assert_close(spy.seen[2], torch.cat([condition, -torch.ones(4, 1)], 1))
    torch.testing.assert_close(residual / residual.norm(), x / x.norm(), atol=1e-4, rtol=0)


def test_rolls_in_training_are_undone_on_the_way_out():
    """A head of biases alone makes the output a multiple of the input."""
    net, x = (
        UNet((1, 6, 6), (1, 6, 6), 0, 4, 1, mirrors=True, shifts=True),
        torch.randn(64, 1, 6, 6),
    )
    net.head.bias.data[1] = 2
    torch.testing.assert_close(net(x, torch.rand(64), None), 2 * x)
