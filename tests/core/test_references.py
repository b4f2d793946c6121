import numpy as np
import pytest

from sbridge.core.references import reference

TIMES = [0, 0.1, 0.5, 0.85, 1]


@pytest.mark.parametrize("t", TIMES)
def test_ornstein_uhlenbeck(t):
    theta = 1.5
    process = reference("ou", theta, (1,))
    before, after, whole = np.sinh(theta * np.array([t, 1 - t, 1]))
    a, b = process.weights(t)
    assert (a, b) == pytest.approx((after / whole, before / whole), abs=1e-6)
    assert process.eps * a * b == pytest.approx(before * after / (theta * whole), abs=1e-6)
    rates = theta * np.cosh(theta * np.array([1 - t, t])) / whole * [-1, 1]
    assert process.rates(t) == pytest.approx(rates, abs=1e-5)


@pytest.mark.parametrize("t", TIMES)
@pytest.mark.parametrize(
    ("kind", "schedule", "rho"),
    [
        ("brownian", (1,), lambda t: t),
        ("brownian", (0.5, 2), lambda t: ((0.5 + 1.5 * t) ** 3 - 0.5**3) / 4.5),
        ("ve", (1,), lambda t: (np.exp(4 * (t - 1)) - np.exp(-4)) / 4),
    ],
)
def test_noise_that_varies_only_changes_the_clock(kind, schedule, rho, t):
    process, share = reference(kind, 2, schedule), rho(t) / rho(1)
    assert process.eps == pytest.approx(rho(1))
    assert process.weights(t) == pytest.approx((1 - share, share), abs=1e-6)


@pytest.mark.parametrize("t", TIMES)
def test_variance_preserving_is_a_normal_conditioned_on_its_end(t):
    process = reference("vp", 2, (1,))
    now, last = np.exp([-(0.1 * s + 0.9 * s**2) for s in (t, 1)])
    covariance = (1 - now**2) * last / now
    on_end = covariance / (1 - last**2)
    a, b = process.weights(t)
    assert (a, b) == pytest.approx((now - on_end * last, on_end), abs=1e-6)
    assert process.eps * a * b == pytest.approx(1 - now**2 - on_end * covariance, abs=1e-6)


@pytest.mark.parametrize("kind", ["brownian", "ve", "vp", "ou", "trigonometric"])
@pytest.mark.parametrize("rate", [1e-3, 20])
def test_the_ends_are_exact(kind, rate):
    process = reference(kind, rate, (1,))
    assert (process.weights(0), process.weights(1)) == ((1, 0), (0, 1))
