"""BM² (Peluchetti 2024) on sbridge.core and a plain network. Numbers are its algorithm's lines."""

import torch
from torch import nn

from sbridge.core import bridge_matching_loss, simulate


def bm2(source, target, sigma, steps=1500, batch=512):
    """The forward and the backward drift between rows `source` (n, d) and `target` (m, d)."""
    d = source.shape[1]
    net = nn.Sequential(
        nn.Linear(d + 1, 64), nn.SiLU(), nn.Linear(64, 64), nn.SiLU(), nn.Linear(64, 2 * d)
    )
    optimiser = torch.optim.Adam(net.parameters(), 1e-2)
    decay = torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0, steps)

    def forward(x, t):
        return net(torch.cat([x, t[:, None]], 1))[:, :d]

    def backward(x, t):
        return net(torch.cat([x, t[:, None]], 1))[:, d:]

    for _ in range(steps):
        f0 = source[torch.randint(len(source), (batch,))]  # 1
        f1 = simulate(forward, f0, sigma, steps=8)  # 2, with no gradient
        b1 = target[torch.randint(len(target), (batch,))]  # 3
        b0 = simulate(backward, b1, sigma, steps=8, reverse=True)  # 4
        # Each loss draws t (5) and a point on its pair's bridge (6 and 7).
        loss_f = bridge_matching_loss(forward, b0, b1, sigma)  # 8
        loss_b = bridge_matching_loss(backward, f0, f1, sigma, reverse=True)  # 9
        optimiser.zero_grad()
        (loss_f + loss_b).backward()  # 10
        optimiser.step()
        decay.step()
    return forward, backward


if __name__ == "__main__":
    x0, x1 = torch.randn(2, 20_000, 1)
    forward, _ = bm2(x0, x1 + 3, sigma=1)
    print(
        f"Cov(x0, x1) = {(x0 * (simulate(forward, x0, 1) - 3)).mean():.3f}; the bridge's is 0.618."
    )
