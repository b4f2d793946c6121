"""Kinds of network: how each is built and wrapped as a drift, and what it needs."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, cast

import torch
from numpy.random import Generator
from torch import Tensor, nn

from sbridge.core.branches import Branches
from sbridge.core.drift import CLOCK_SIZE, Drift
from sbridge.core.mixture import MixtureDrift, Potential
from sbridge.core.mlp import MLP, VectorDrift
from sbridge.core.paths import Interpolant
from sbridge.core.potential import EvenInterpolant, first_components
from sbridge.core.shaped import ShapedDrift, input_shape
from sbridge.core.unet import UNet
from sbridge.data.selection import Schema
from sbridge.errors import Faults, InputError
from sbridge.methods.couplings import INDEPENDENT
from sbridge.methods.own import is_own, own_network
from sbridge.methods.recipe import Recipe
from sbridge.methods.samplers import Walk, exact
from sbridge.methods.table import Method, method_named

AIMED, UNITS_A_DIRECTION, JITTER = 1.0, 16, 0.1
CLUSTERED_ROWS = GLANCE = 4096
BRANCHED_VALUES = 2**21  # of each end
MOST_AXES = 1024  # of all branches together
CLEARLY = 0.5  # in KL divergence


class Spec(NamedTuple):
    recipe: Recipe
    schema: Schema
    eps: float

    @property
    def sees_origin(self) -> bool:
        return method_named(self.recipe.method).drift.sees_origin

    @property
    def told(self) -> int:
        """How many numbers give the condition and, to a shared network, the direction."""
        return self.schema.condition_width + self.recipe.network.shared

    @property
    def shaped(self) -> tuple[tuple[int, ...], tuple[int, ...], int, int, int]:
        """The arguments of a network that sees rows in their own shape."""
        shape, network = self.schema.shape, self.recipe.network
        return input_shape(shape, self.sees_origin), shape, self.told, network.width, network.depth


class Hints(NamedTuple):
    """`rows` are of the start and of the finish, and `islands` has each of the latter's shares.

    See `Smoothing` for the directions.
    """

    rows: list[Tensor]
    islands: Callable[[Tensor], Tensor] | None
    directions: Tensor


@dataclass(frozen=True)
class Network:
    """`drift` takes a row's shape and gives the class that wraps a `body`.

    `place` sets a new drift's weights from hints. `walk`
    replaces the method's own sampler, and `settings` the defaults for n rows.
    """

    body: Callable[[Spec], nn.Module]
    drift: Callable[[tuple[int, ...]], Callable[..., Drift]]
    reads: tuple[str, ...] = ()
    spatial: bool = False
    path: type[Interpolant] = Interpolant
    walk: Walk | None = None
    place: Callable[[Drift, Hints, Generator], None] = lambda *_: None
    settings: Callable[[Method, int], Mapping[str, Any]] = lambda *_: {}
    faults: Callable[[Spec], Faults] = lambda _: {}


def _mlp(spec: Spec) -> nn.Module:
    network, size = spec.recipe.network, spec.schema.width
    context = spec.told + spec.sees_origin * size
    return MLP(size, CLOCK_SIZE, context, network.width, network.depth, network.potential)


def _unet(spec: Spec) -> nn.Module:
    network = spec.recipe.network
    return UNet(*spec.shaped, network.patch, network.dense, network.mirrors, network.shifts)


def _aim_units(drift: Drift, hints: Hints, rng: Generator) -> None:
    """Point the first layer along the directions in which the ends are not Gaussian.

    From random weights, finding those directions is the slowest part of training.
    """
    weight, gains = cast(MLP, drift.body).first.weight.data, hints.directions.norm(dim=1)
    count = min(int(AIMED * len(weight)), UNITS_A_DIRECTION * int((gains > 0).sum()))
    if count:
        shares = gains.sqrt().cumsum(0) / gains.sqrt().sum()
        chosen = torch.searchsorted(shares, (torch.arange(count) + 0.5) / count)
        lengths = weight.new_tensor(rng.uniform(1, 2, count) * rng.choice([-1, 1], count))
        aimed = drift.base.rotate(hints.directions[chosen]) * (lengths / gains[chosen])[:, None]
        weight[:count] = aimed + JITTER * weight[:count]


def _branch(drift: VectorDrift, hints: Hints) -> None:
    """Give a branch to each island of the finish, if that comes clearly nearer to the bridge."""
    eps, size = drift.interpolant.eps, len(drift.base.gain)
    x0, x1 = (x[: max(BRANCHED_VALUES // size, GLANCE)] for x in hints.rows)
    if hints.islands is None:
        return
    members = hints.islands(x1)
    if not 1 < members.shape[1] <= MOST_AXES // size:
        return
    given = drift.given(None, x0)
    y0, y1 = given.enter(x0, 0), given.enter(x1, 1)
    base = Branches.of(drift.base.gain.diag()[None], torch.zeros(1, size), torch.zeros(1), eps)
    few = y0[:GLANCE], y1[:GLANCE]
    mark = base.surprise(*few) - CLEARLY
    if Branches.fit(*few, members[:GLANCE], eps, rough=True).surprise(*few) < mark:
        found = Branches.fit(y0, y1, members, eps, rough=False)
        drift.branches = found if found.surprise(*few) < mark else None


def _place_mlp(drift: Drift, hints: Hints, rng: Generator) -> None:
    _aim_units(drift, hints, rng)
    if cast(MLP, drift.body).readout is not None:
        _branch(cast(VectorDrift, drift), hints)


def _place_components(drift: Drift, hints: Hints, rng: Generator) -> None:
    x0, x1 = (x[:CLUSTERED_ROWS] for x in hints.rows)
    given, potential = drift.given(None, x0), cast(MixtureDrift, drift).potential
    y0, y1 = given.enter(x0, 0).numpy(), given.enter(x1, 1).numpy()
    potential.assign(*first_components(y0, y1, len(potential.weight), potential.eps, rng))


def _mixture_settings(method: Method, n: int) -> dict[str, Any]:
    """One phase on independent pairs already leads a potential to the bridge: nothing iterates."""
    rounds = 10
    return {
        "rounds": rounds,
        "network.width": min(max(n // 100, 2), 50),
        "network.depth": 1,
        "train.batch": 2048,
        "train.steps": min(max(n // 16, 1500), 3000) // rounds,
        "train.lr": 2e-2,
        "train.weight_decay": 0,
        "coupling.warmup": 1,
        "coupling.anchor": 0,
        **({"coupling.start": INDEPENDENT.name} if INDEPENDENT in method.starts else {}),
    }


def _mixture_faults(spec: Spec) -> Faults:
    recipe = spec.recipe
    reasons = {
        "needs sigma above 0": recipe.sigma == 0,
        "gives the Schrödinger bridge, whatever the pairs": recipe.paired,
        f"cannot see the origin, as {recipe.method} needs": spec.sees_origin,
        "has no inputs for a condition": spec.schema.condition_width,
        "cannot be shared by both directions": recipe.network.shared,
        "needs reference.power to be 0.5": recipe.reference.power != 0.5,
    }
    return {f"network.kind is mixture, which {why}. Use mlp.": so for why, so in reasons.items()}


def _shaped(shape: tuple[int, ...]) -> Callable[..., Drift]:
    return partial(ShapedDrift, shape)


NETWORKS = {
    "mlp": Network(
        _mlp, lambda _: VectorDrift, ("network.depth", "network.potential"), place=_place_mlp
    ),
    "unet": Network(
        _unet,
        _shaped,
        ("network.depth", "network.patch", "network.dense", "network.mirrors", "network.shifts"),
        spatial=True,
    ),
    "mixture": Network(
        lambda spec: Potential(spec.schema.width, spec.recipe.network.width, spec.eps),
        lambda _: MixtureDrift,
        path=EvenInterpolant,
        walk=exact,
        place=_place_components,
        settings=_mixture_settings,
        faults=_mixture_faults,
    ),
}
OWN = Network(
    lambda spec: own_network(spec.recipe.network.kind, *spec.shaped),
    _shaped,
    ("network.depth",),
    spatial=True,
)


def network_named(kind: str) -> Network:
    if kind not in NETWORKS and not is_own(kind):
        raise InputError(
            f"network.kind cannot be {kind!r}. Choose from: {', '.join(NETWORKS)}, "
            "package.module:Class."
        )
    return NETWORKS.get(kind, OWN)
