"""Types: groups of parts that a valley of density separates, and their matches at another end.

Two ends are compared in a unit of length that is the largest spread of a source's part.
"""

import math

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist

from sbridge.laws.parts import Parts, Sample

SURE = 2.5  # standard errors by which a peak stands over a valley
NEAR = 3.0  # within which a part has rows of the other end about it
VOTE = 0.25  # of a type's mass, that ties it to one of the other end
TRIED = 8  # of each end's largest parts, which are laid on each other to start a shift
NEARER = 0.3  # the weight of a shift's length, among those that fit alike


def types_of(rows: Sample, parts: Parts, valley: float) -> np.ndarray:
    """Each part's type. The smallest joins its neighbour, until the rows at each type's edge are
    no denser than `valley` times those at its peak."""
    rows, (slopes, offsets), types = rows.head, parts.logits, np.arange(len(parts.shares))
    logs, clear = (rows.x @ slopes + offsets).T, np.zeros(len(types), bool)
    home, apart = logs.argmax(0), parts.apart + 1e-9
    while np.ptp(types) and not clear.all():
        sizes = np.where(clear, np.inf, np.bincount(types, parts.shares)[types])
        own = types == types[sizes.argmin()]
        inside, weight, others = logs[:, own[home]], rows.weight[own[home]], np.flatnonzero(~own)
        depths = np.array([((inside[own] - inside[k]).T / apart[own, k]).max(1) for k in others])
        halves = np.bincount((2 * depths.min(0)).clip(max=1e3).astype(int), weight, 2)
        edge, peak = halves[:2].sum(), (halves[1:] + halves[:-1]).max()
        if edge < valley * peak and peak - edge > SURE * math.sqrt(peak + edge):
            clear |= own
            continue
        contact = (depths < 1) @ weight - 1e-6 * apart[own][:, others].min(0)
        types[own] = joined = types[others[contact.argmax()]]
        clear &= types != joined
    return np.unique(types, return_inverse=True)[1]


def common_shift(source: Parts, target: Parts) -> np.ndarray:
    """The shift that best lays the parts of each end near the other's, whatever their shares."""
    steps = (target.means - source.means[:, None]) / NEAR
    ours, theirs = (np.sqrt(x.shares) / np.sqrt(x.shares).sum() for x in (source, target))

    def tried(shift: np.ndarray) -> tuple[float, np.ndarray]:
        for _ in range(6):
            nearness = 1 / (1 + np.square(steps - shift).sum(2))
            links = nearness**3 * np.outer(ours, theirs)
            on, back = links.sum(1, keepdims=True), links.sum(0)
            cost = -ours @ np.log(on[:, 0]) - theirs @ np.log(back)
            links *= nearness * (ours[:, None] / on + theirs / back)
            shift = np.tensordot(links, steps, 2) / links.sum()
        return cost + NEARER * np.log1p(shift @ shift), NEAR * shift

    starts = steps[np.ix_(ours.argsort()[-TRIED:], theirs.argsort()[-TRIED:])]
    found = map(tried, [0 * steps[0, 0], *np.concatenate(starts)])
    return min(found, key=lambda each: each[0])[1]


def matched(
    source: Parts, target: Parts, ours: np.ndarray, theirs: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each end's parts in groups that both share, from their types, once their shift is gone.

    A target type is of the source types nearest to it. One that this leaves alone has died,
    unless the ends have equally many, and so can be paired.
    """
    apart = cdist(source.means, target.means)
    first, last = (np.eye(types.max() + 1)[types] for types in (ours, theirs))
    before, after = (
        x.T * p.shares / (p.shares @ x)[:, None] for x, p in ((first, source), (last, target))
    )
    back = (after @ first[apart.argmin(0)]).T
    on = (before * (apart.min(1) < NEAR)) @ last[apart.argmin(1)]
    links = (back >= back.max(0).clip(max=VOTE)) | (on >= VOTE)
    if len(before) == len(after) and not links.any(1).all():
        costs = cdist(after @ target.means, before @ source.means, "sqeuclidean")
        return ours, linear_sum_assignment(costs)[1][theirs]
    groups = connected_components(links @ links.T)[1]
    return groups[ours], groups[links.argmax(0)][theirs]
