import pytest
import torch

from sbridge.laws.linear import follows_a_line


def passes(effect, classes=0):
    """The share of 20 samples, of 300 rows by 8, that are taken to follow a line."""
    found = []
    for seed in range(20):
        torch.manual_seed(seed)
        x, age = torch.randn(300, 8), 3.5 * (torch.rand(300, 1) - 0.5)
        condition = torch.eye(classes)[torch.randint(classes, (300,))] if classes else age
        x[:, :1] = effect(x[:, :1], age)
        found.append(follows_a_line(x + condition @ torch.randn(condition.shape[1], 8), condition))
    return sum(found) / 20


@pytest.mark.parametrize("classes", [0, 40])
def test_a_straight_effect_passes(classes):
    assert passes(lambda x, age: x, classes) >= 0.9


@pytest.mark.parametrize(
    "effect",
    [
        lambda x, age: x + 0.6 * age**2,
        lambda x, age: x + 2.5 * (age > 0),
        lambda x, age: x * (0.6 * age).exp(),
    ],
)
def test_a_bend_a_step_or_a_changing_spread_in_one_column_does_not(effect):
    assert passes(effect) <= 0.1
