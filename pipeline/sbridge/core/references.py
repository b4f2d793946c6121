"""Linear references dX = f(t) X dt + g(t) dW, each reduced to Brownian motion.

With α = exp ∫f and ρ = ∫g²/α², the reference's bridge has mean a x0 + b x1, where
a = α (1 - ρ/ρ(1)) and b = α ρ / (α(1) ρ(1)). Then X / (a + b) is a Brownian bridge of variance
eps = α(1) ρ(1) on the clock b / (a + b). So training sees only eps, and a and b matter only
between the ends.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

_TIMES = np.linspace(0, 1, 8193)


@dataclass(frozen=True)
class Reference:
    """The weights a and b at evenly spaced times, and eps for sigma = 1."""

    a: np.ndarray
    b: np.ndarray
    eps: float

    def weights(self, t: float) -> tuple[float, float]:
        return float(np.interp(t, _TIMES, self.a)), float(np.interp(t, _TIMES, self.b))

    def rates(self, t: float) -> tuple[float, float]:
        """a'(t) and b'(t)."""
        a, b = (
            np.interp(t, _TIMES, np.gradient(w, _TIMES, edge_order=2)) for w in (self.a, self.b)
        )
        return float(a), float(b)


def _integral(values: np.ndarray) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(values[1:] + values[:-1])]) * _TIMES[1] / 2


def _linear(f: np.ndarray, g: np.ndarray) -> Reference:
    alpha = np.exp(_integral(f))
    rho = _integral((g / alpha) ** 2)
    eps = float(alpha[-1] * rho[-1])
    return Reference(alpha * (1 - rho / rho[-1]), alpha * rho / eps, eps)


def reference(kind: str, rate: float, schedule: Sequence[float]) -> Reference:
    """A reference whose g is also multiplied by `schedule`, interpolated evenly over time."""
    g = np.interp(_TIMES, np.linspace(0, 1, len(schedule)), schedule)
    still = np.zeros_like(_TIMES)
    match kind:
        case "brownian":
            return _linear(still, g)
        case "ve":
            return _linear(still, g * np.exp(rate * (_TIMES - 1)))
        case "vp":
            beta = rate * (0.1 + 1.8 * _TIMES)
            return _linear(-beta / 2, g * np.sqrt(beta))
        case "ou":
            return _linear(still - rate, g)
        case "trigonometric":
            return Reference(np.sin(np.pi / 2 * (1 - _TIMES)), np.sin(np.pi / 2 * _TIMES), 1.0)
    raise ValueError(f"No reference is called {kind!r}.")
