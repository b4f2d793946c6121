"""How much each part of a source must grow to match a target, once its moves are taken out.

Plain unbalanced transport favours the rows that already lie near the target, and so mistakes part
of a move for growth. Here a part of a mixture grows as a whole, and a shift costs nothing. With D
the Sinkhorn divergence that is then left, growth minimises

    log(D + FLOOR) + PRICE KL(grown shares ‖ shares) / freedom.

So it is almost free where it explains the whole difference, and dear where it explains little.
Lengths are in a part's largest standard deviation.
"""

from typing import NamedTuple, Self

import numpy as np
from scipy.sparse.csgraph import connected_components

POINTS = 200  # that stand for each end
BLUR, FLOOR, PRICE = 0.5, 0.02, 0.7
APART = 0.5  # the variance of the parts' means along an axis that tells them apart, at the least
FINEST = 1 / 16  # of that variance, below which a unit would stall Sinkhorn's steps
TOUCHING = 0.03  # the share of its rows that a part has in common with one in the same island
OWN_WAY = 0.03  # of an island's squared shift from the others is charged, lest two merge for free
NEARER = 0.25  # the weight of a shift's log squared length, among starts that fit alike
CLEARLY = 1.0  # the loss by which a linear map must win, at a freedom of 1
ROUNDS, TRIAL_ROUNDS, STEPS, LAST_STEPS = 30, 12, 20, 150
FALL = 0.7
LEAST, TINY = 1e-3, 1e-200


class Cloud(NamedTuple):
    """Points (m, d), and the mass (m, k) that each has in each part. All mass sums to 1."""

    points: np.ndarray
    mass: np.ndarray

    @classmethod
    def of(cls, x: np.ndarray, mass: np.ndarray) -> Self:
        from sklearn.cluster import KMeans

        count = min(POINTS, len(np.unique(x, axis=0)))
        found = KMeans(count, max_iter=4, random_state=0).fit(x, sample_weight=mass.sum(1))
        sums = np.zeros((count, mass.shape[1]))
        np.add.at(sums, found.labels_, mass / mass.sum())
        used = sums.sum(1) > 0
        return cls(found.cluster_centers_[used], sums[used])

    @property
    def total(self) -> np.ndarray:
        return self.mass.sum(1)

    @property
    def edges(self) -> np.ndarray:
        """Its low and its high corner, which growth hardly changes."""
        levels = [0.005, 0.995]
        return np.quantile(self.points, levels, 0, weights=self.total, method="inverted_cdf")


class Trial(NamedTuple):
    logs: np.ndarray  # of each part's growth
    shifts: np.ndarray  # of each point
    potential: np.ndarray  # at the target
    left: float = 0.0  # the divergence
    loss: float = np.inf


def growth_of(
    x: np.ndarray, members: np.ndarray, y: np.ndarray, weight: np.ndarray, freedom: float
) -> np.ndarray:
    """Each part's growth (k,), from source rows, their weights (n, k) in the parts, and the target.

    One shift for all settles which part goes where, from the best of a few starts. Then each
    island of touching parts gets a shift of its own. Nothing grows if a linear map does far better.
    """
    present, growth = members.sum(0) > 1e-4 * members.sum(), np.ones(members.shape[1])
    members = members[:, present] + TINY
    if present.sum() == 1 or not np.ptp(x, axis=0).any():
        return growth
    axes, shares = _axes(x, members), members.sum(0)
    source, target = Cloud.of(x @ axes, members), Cloud.of(y @ axes, weight[:, None])
    solver, none = _Solver(source, target, PRICE / freedom), np.zeros(len(shares))
    means = target.total @ target.points - source.total @ source.points
    low, high = target.edges - source.edges
    trials = (
        solver.grown(Trial(none, shift, np.zeros(len(target.points))), none, TRIAL_ROUNDS)
        for shift in (means, 0 * means, low, high, (low + high) / 2)
    )
    best = min(trials, key=lambda t: t.loss + NEARER * np.log1p(t.shifts[0] @ t.shifts[0]))
    common = members.T @ (members / members.sum(1, keepdims=True))
    islands = connected_components(common > TOUCHING * np.minimum.outer(shares, shares))[1]
    best = solver.grown(best, islands, ROUNDS)
    if best.loss < solver.stretched(means) + CLEARLY * freedom:
        growth[present] = np.exp(best.logs)
    return growth


def _axes(x: np.ndarray, members: np.ndarray) -> np.ndarray:
    """Those along which the parts differ. Any others would add only noise to a distance."""
    x, shares = x - x.mean(0), members.sum(0)
    means = members.T @ x / shares[:, None]
    within = ((x.T * members.sum(1)) @ x - (means.T * shares) @ means) / shares.sum()
    between, axes = np.linalg.eigh(np.atleast_2d(np.cov(means.T, bias=True)))
    kept = between > APART * (axes * (within @ axes)).sum(0) + 1e-6 * between[-1]
    kept[-1] = True
    axes = axes[:, kept]
    widest = np.linalg.eigvalsh(axes.T @ within @ axes)[-1]
    return axes / max(widest, FINEST * between.sum()) ** 0.5


class _Plan:
    """Sinkhorn's steps between moved points and the target, about the last potentials."""

    def __init__(self, moved: np.ndarray, mass: np.ndarray, target: Cloud, h: np.ndarray) -> None:
        cost, self.y, self.b = _costs(moved, target.points), target.points, target.total
        self._f = _softmin(cost - h, self.b)
        self._h = _softmin(cost.T - self._f, mass)
        self._kernel = np.exp((self._f[:, None] + self._h - cost) / BLUR) + TINY
        self._v, self._reach = self.b, self._kernel @ self.b

    def step(self, mass: np.ndarray) -> None:
        self._mass, self._v = mass, self.b / ((mass / self._reach) @ self._kernel)
        self._reach = self._kernel @ self._v

    @property
    def f(self) -> np.ndarray:
        return self._f - BLUR * np.log(self._reach)

    @property
    def h(self) -> np.ndarray:
        return self._h + BLUR * np.log(self._v / self.b)

    def origins(self, values: np.ndarray) -> np.ndarray:
        """For each target point, the mean of the values of the points that come to it."""
        weights = self._kernel.T * (self._mass / self._reach)
        return weights @ values / weights.sum(1, keepdims=True)

    @property
    def goals(self) -> np.ndarray:
        """The mean of where each point goes."""
        return (self._kernel * self._v) @ self.y / self._reach[:, None]


class _Solver:
    def __init__(self, source: Cloud, target: Cloud, price: float) -> None:
        self.source, self.target, self.price = source, target, price
        self._constant = target.total @ _blur(target.points, target.total)[0]

    def grown(self, start: Trial, islands: np.ndarray, rounds: int) -> Trial:
        """Steps with growth, between renewals of the shifts and of what growth costs."""
        (x, mass), (logs, shifts, h, left, _) = self.source, start
        home = (mass @ (islands[:, None] == np.unique(islands))).argmax(1)
        home, shares = home[:, None] == np.unique(home), mass.sum(0)
        common, w = shifts, mass @ np.exp(logs)
        for _ in range(rounds):
            moved, before = x + shifts, logs
            plan, own = _Plan(moved, w, self.target, h), _blur(moved, w)[0]
            astray = OWN_WAY * np.square(shifts - common).sum(-1) * (home.shape[1] > 1)
            for _ in range(STEPS):
                excess = (plan.f - own + astray) @ mass / shares
                logs = (BLUR * before - excess) / (BLUR + self.price * (left + FLOOR))
                growth = np.exp(logs - logs.max())
                logs = np.log(np.maximum(growth / (shares @ growth), LEAST))
                plan.step(w := mass @ np.exp(logs) / (shares @ np.exp(logs)))
            # Unsettled steps understate what is left, which would make growth too cheap.
            h, left = plan.h, max(self._divergence(plan, w, _blur(moved, w)[0]), FALL * left)
            mean = (home * w[:, None] / (w @ home)).T
            step, centres = (home @ (mean @ z) for z in (plan.goals - moved, plan.goals))
            # The potential follows the shift, so that the plan stays as it is.
            h = h - 2 * (plan.origins(step) * (plan.y - plan.origins(centres))).sum(1)
            shifts = shifts + step
        loss = self._loss(x + shifts, w, h) + self.price * (shares * np.exp(logs)) @ logs
        return Trial(logs, shifts, h, left, float(loss))

    def stretched(self, shift: np.ndarray) -> float:
        """The loss with no growth, after the linear map that fits best."""
        x, w, h = self.source.points, self.source.total, np.zeros(len(self.target.points))
        centred, moved = x - w @ x, x + shift
        regression = np.linalg.pinv((centred.T * w) @ centred, 1e-6) @ (centred.T * w)
        for _ in range(ROUNDS):
            plan, blurred = _Plan(moved, w, self.target, h), _blur(moved, w)[1]
            for _ in range(STEPS):
                plan.step(w)
            h, moved = plan.h, moved + centred @ (regression @ (plan.goals - blurred))
        return self._loss(moved, w, h)

    def _loss(self, moved: np.ndarray, mass: np.ndarray, h: np.ndarray) -> float:
        plan = _Plan(moved, mass, self.target, h)
        for _ in range(LAST_STEPS):
            plan.step(mass)
        return float(np.log(self._divergence(plan, mass, _blur(moved, mass)[0]) + FLOOR))

    def _divergence(self, plan: _Plan, mass: np.ndarray, own: np.ndarray) -> float:
        return max(float(mass @ (plan.f - own) + plan.b @ plan.h - self._constant), 0)


def _costs(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return np.square(x).sum(1)[:, None] + np.square(y).sum(1) - 2 * x @ y.T


def _softmin(costs: np.ndarray, mass: np.ndarray) -> np.ndarray:
    least = costs.min(1)
    return least - BLUR * np.log(np.exp((least[:, None] - costs) / BLUR) @ mass)


def _blur(x: np.ndarray, mass: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The potential and the goals of the transport from a cloud to itself: what blur alone does."""
    kernel, u = np.exp(-_costs(x, x) / BLUR), np.ones(len(mass))
    for _ in range(STEPS):
        u = np.sqrt(u / (kernel @ (u * mass)))
    return BLUR * np.log(u), u[:, None] * (kernel @ ((u * mass)[:, None] * x))
