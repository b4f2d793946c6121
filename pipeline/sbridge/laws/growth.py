"""How much each part of a source grows on its way to a target, where the rows clearly show it.

Any target is some reweighting of a wide enough source, and is as well reached with no growth at
all. So growth is 1 unless there is one of two kinds of evidence:

- Types that valleys separate at both ends have other shares, and each about keeps its shape.
- Inside a type, the same parts in other shares explain the target, and no linear map does.
"""

import math
from collections.abc import Sequence

import numpy as np
from scipy.optimize import nnls
from scipy.spatial.distance import cdist, pdist
from scipy.special import chdtri

from sbridge.laws.parts import MOST_STEPS, RIDGE, SETTLED, Parts, Sample, divide, refined
from sbridge.laws.types import NEAR, common_shift, matched, types_of

CHANCE = 0.01  # that sampling noise alone passes for growth
# A valley's density over its peak's, and then what types' changes of shape may cost over the
# transport that their growth saves. A shallow valley may be a path along which rows differentiate.
VALLEYS = ((0.7, 0.03), (0.15, 0.12))
DOUBT = 4.0  # the factor on that cost where a type dies out
UNEXPLAINED = 0.12  # the log likelihood that parts' growth may leave, over that which it gains
CLEAR = 15.0  # the log likelihood that it must gain beyond chance, as few rows fit any shape
LEAST, MOST = 1e-3, 20.0  # of any growth; and of a part's inside its type
SEEDED = 0.95  # the share of a type at the target that such growth must reach
DISTINCT = 3.3  # spreads between parts, which is more than between slices of one smooth law
FEWEST = 5  # target rows of a type, for its parts to grow apart


def growth_of(source: Sample, members: np.ndarray, target: Sample, freedom: float) -> np.ndarray:
    """Each part's growth (k,), from the source rows' shares (n, k) in the parts."""
    growth, present = np.ones(members.shape[1]), source.weight @ members > 1
    if present.sum() < 2:
        return growth
    members = members[:, present] + 1e-12
    members /= members.sum(1, keepdims=True)
    unit = np.linalg.eigvalsh(Parts.of(source, members).covariance)[-1] ** 0.5
    source, target = (Sample(x / unit, weight) for x, weight in (source, target))
    first, last = Parts.of(source, members), divide(target)[1]
    landed, shift = last.explain(target)[1], common_shift(first, last)
    target, last = target._replace(x=target.x - shift), last._replace(means=last.means - shift)
    for valley, tolerance in VALLEYS:
        types = types_of(source, first, valley), types_of(target, last, valley)
        ours, theirs = matched(first, last, *types)
        groups = range(ours.max() + 1)
        starts, before = zip(*(_share(source, members[:, ours == g]) for g in groups), strict=True)
        goals, after = zip(*(_share(target, landed[:, theirs == g]) for g in groups), strict=True)
        if not np.ptp(theirs) and np.ptp(ours) and shift @ shift > NEAR**2:
            break  # a lone survivor that has moved may as well be all types merged
        if (found := _of_types(starts, goals, tolerance, freedom)) is not None:
            found = found[ours]
            for g in groups:
                found[ours == g] *= _of_parts(starts[g], before[g], goals[g], after[g], freedom)
            growth[present] = found.clip(LEAST)
            break
    return growth


def _share(rows: Sample, members: np.ndarray) -> tuple[Sample, np.ndarray]:
    """The rows as far as they belong to some of the parts, and their shares in those."""
    total = members.sum(1)
    own = total > 1e-3
    return Sample(rows.x[own], (rows.weight * total)[own]), members[own] / total[own, None]


def _of_types(
    starts: Sequence[Sample], goals: Sequence[Sample], tolerance: float, freedom: float
) -> np.ndarray | None:
    """The ratios of types' shares, or None if these are not the same types at both ends."""
    import ot

    counts = np.array([[each.size for each in end] for end in (starts, goals)])
    expected = np.outer(counts.sum(1), counts.sum(0)) / counts.sum()
    chance = chdtri(max(len(starts) - 1, 1), CHANCE)
    if freedom * (np.square(counts - expected) / expected).sum() < chance:
        return np.ones(len(starts))
    (before, after), first = counts / counts.sum(1, keepdims=True), [x.whole for x in starts]
    centres = np.vstack([each.means for each in first])
    # Shapes count along the axes that tell types apart, since others add only noise.
    spread = np.cov(centres.T) + 1e-3 * sum(each.covariance for each in first)
    axes = np.linalg.eigh(spread)[1][:, -max(len(starts) - 1, 2) :]
    cost, moves = 0.0, []
    for i in np.flatnonzero(after).tolist():
        last = goals[i].whole
        ours, theirs = (axes.T @ each.covariance @ axes for each in (first[i], last))
        change = _stretch(ours, theirs) - np.eye(len(ours))
        cost += after[i] * (change @ ours @ change).trace()
        moves.append((last.means[0] - centres[i]) @ axes)
    if not after.all():  # what seems dead may have moved, unless the others kept their formation
        cost = DOUBT * (cost + np.var(moves, 0).sum())
    saved = ot.emd2(before, after, cdist(centres, centres, "sqeuclidean"))
    return after / before if cost < freedom * tolerance * saved else None


def _stretch(start: np.ndarray, goal: np.ndarray) -> np.ndarray:
    """The symmetric matrix that takes one covariance to another."""

    def power(matrix: np.ndarray, exponent: float) -> np.ndarray:
        sizes, axes = np.linalg.eigh(matrix)
        return np.asarray(axes * sizes.clip(RIDGE**2) ** exponent @ axes.T)

    root, inverse = power(start, 0.5), power(start, -0.5)
    return np.asarray(inverse @ power(root @ goal @ root, 0.5) @ inverse)


def _of_parts(
    source: Sample, before: np.ndarray, target: Sample, after: np.ndarray, freedom: float
) -> np.ndarray | float:
    """Growth inside a type, if one mixture in two sets of shares does about as well as two.

    The parts move as one, or if they are distinct and as many at both ends, each its own way.
    """
    k, count = before.shape[1], after.shape[1]
    if k < 2 or target.size < FEWEST:
        return 1.0
    source, target = source.head, target.head
    before, after = before[: len(source.x)], after[: len(target.x)]
    source, target = _along(Parts.of(source, before), source, target)
    (ours, first), theirs = refined(source, before), refined(target, after)[0]
    d, linear = source.x.shape[1], _without_growth(source, target, first)
    for own in (False, True) if count == k else (False,):
        fit, (start, goal) = _shared(source, target, first, own)
        free = k - 1 + own * (k - 1) * d  # parameters more than with no growth, and less than apart
        spare = max(count * (d + 1) - 1 - d + d * (d + 1) // 2 - free, 1)
        moves, gain = goal.means - start.means, freedom * (fit - linear)
        gaps = [each.apart[np.triu_indices(k, 1)].min() for each in (start, goal)]
        gap = min(gaps) if k == 2 else max(gaps)  # any two parts can be laid on any other two
        distinct = not own or gap > max(DISTINCT, pdist(moves).max())
        members = start.explain(source)[1]
        wanted = (members @ (goal.shares / start.shares)).clip(LEAST, MOST)
        seeded = source.weight @ wanted > SEEDED * source.size
        if not (distinct and seeded and gain > CLEAR + chdtri(free, CHANCE) / 2):
            continue
        apart = max(ours, refined(source, members)[0])
        apart += max(theirs, refined(target, goal.explain(target)[1])[0])
        if apart - spare / 2 - fit < UNEXPLAINED * gain:
            root = np.sqrt(source.weight / wanted)
            return np.asarray(nnls(before * root[:, None], wanted * root)[0])
    return 1.0


def _along(parts: Parts, *ends: Sample) -> list[Sample]:
    """In the axes along which the parts differ, and in their spreads."""
    sizes, axes = np.linalg.eigh(parts.covariance)
    centre, white = parts.shares @ parts.means, axes / np.sqrt(sizes)
    kept = np.linalg.svd((parts.means - centre) @ white)[2][: len(parts.shares) - 1]
    return [Sample((x - centre) @ white @ kept.T, weight) for x, weight in ends]


def _without_growth(source: Sample, target: Sample, parts: Parts) -> float:
    """The log likelihood of both ends under one mixture, with a linear map between them."""
    start, goal = source.whole, target.whole
    back = _stretch(goal.covariance, start.covariance)
    x = np.vstack([source.x, (target.x - goal.means) @ back + start.means])
    both = Sample(x, np.r_[source.weight, target.weight])
    fit = refined(both, parts.explain(both)[1])[0]
    return float(fit + target.size * np.linalg.slogdet(back)[1])


def _shared(source: Sample, target: Sample, start: Parts, own: bool) -> tuple[float, list[Parts]]:
    """EM for parts that both ends have, after one shift, or their `own` and one scaling."""
    rows, d, n, m = (source, target), start.means.shape[1], source.size, target.size
    even = np.sqrt(start.shares) / np.sqrt(start.shares).sum()
    ends = [start, start._replace(shares=even)]
    likelihood = -math.inf
    for _ in range(MOST_STEPS):
        scores, members = zip(*map(Parts.explain, ends, rows, strict=True), strict=True)
        before, likelihood = likelihood, sum(scores)
        if likelihood - before < SETTLED * (n + m):
            break
        first, last = map(Parts.of, rows, members, strict=True)
        a, b = n * first.shares, m * last.shares
        astray, firm = (last.means - first.means) * (not own), a * b / (a + b)
        astray -= firm @ astray / firm.sum()
        scale = np.linalg.solve(ends[0].covariance, last.covariance).trace() / d if own else 1
        scatter = n * first.covariance + m * last.covariance / scale + (astray.T * firm) @ astray
        covariance = scatter / (n + m)
        ends = [
            Parts(first.shares, first.means + (firm / a)[:, None] * astray, covariance),
            Parts(last.shares, last.means - (firm / b)[:, None] * astray, scale * covariance),
        ]
    return likelihood, ends
