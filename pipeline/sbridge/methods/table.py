"""Every method, as a description for the one loop. docs/methods.md has the papers."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from sbridge.errors import InputError
from sbridge.methods import samplers
from sbridge.methods.couplings import (
    COPULA,
    GUIDED,
    INDEPENDENT,
    INHERITED,
    NOISE,
    OT,
    PAIRED,
    REFERENCE,
    TAUGHT,
    Coupling,
)
from sbridge.methods.drifts import FROM_NOISE, GIVEN_ORIGIN, MARKOV, Form
from sbridge.methods.recipe import Recipe
from sbridge.methods.schedules import BM2, IMF, ONCE, REFLOW, Schedule


@dataclass(frozen=True)
class Method:
    """`starts` lists the first couplings that make sense, the default first.

    `noise` says whether sigma must be above 0 (True), must be 0 (False), or may be either.
    `settings` are its defaults, and `reads` the settings that none of its parts claims.
    """

    starts: tuple[Coupling, ...]
    schedule: Schedule = ONCE
    drift: Form = MARKOV
    sampler: samplers.Sampler = samplers.HEUN
    noise: bool | None = True
    settings: Mapping[str, Any] = field(default_factory=dict)
    reads: tuple[str, ...] = ()

    @property
    def semi_paired(self) -> bool:
        return GUIDED in self.starts


ANY, OT_FIRST = (INDEPENDENT, OT, PAIRED), (OT, INDEPENDENT, PAIRED)
IPF = {"coupling.warmup": 0.1, "coupling.anchor": 0, "coupling.phases": 18}
ALPHA = {"network.shared": True, "coupling.lag": 0, "train.alpha": 0.5}
ONE_REFLOW = {"coupling.warmup": 0.5, "coupling.anchor": 0, "coupling.phases": 1}
RISE_AND_FALL, VP = {"reference.schedule": (0.6, 1.36, 0.6)}, {"reference.kind": "vp"}

METHODS = {
    "bm2": Method(OT_FIRST, BM2),
    "imf": Method(OT_FIRST, IMF),
    "ipf": Method((REFERENCE,), IMF, settings=IPF),
    "alpha-dsbm": Method(OT_FIRST, BM2, settings=ALPHA),
    "bridge-matching": Method(ANY, noise=None),
    "augmented": Method(ANY, ONCE, GIVEN_ORIGIN, samplers.HEUN_GIVEN_ORIGIN),
    "sf2m": Method((OT,)),
    "ot-cfm": Method((OT,), noise=False),
    "rectified-flow": Method(ANY, REFLOW, noise=False, settings=ONE_REFLOW),
    "interpolant": Method(ANY, noise=None, reads=("reference.power",)),
    "i2sb": Method((PAIRED,), sampler=samplers.POSTERIOR, settings=RISE_AND_FALL),
    "ddbm": Method((PAIRED,), ONCE, GIVEN_ORIGIN, samplers.HYBRID, settings=VP),
    "aligned": Method((PAIRED,)),
    "feedback": Method((GUIDED,), ONCE, GIVEN_ORIGIN, samplers.HEUN_GIVEN_ORIGIN),
    "diffusion": Method((NOISE,), ONCE, FROM_NOISE, samplers.DIFFUSION, noise=False),
    "sdedit": Method((NOISE,), ONCE, FROM_NOISE, samplers.SDEDIT, noise=False),
    "ddib": Method((NOISE,), ONCE, FROM_NOISE, samplers.DDIB, noise=False),
}


def method_named(name: str) -> Method:
    if name not in METHODS:
        raise InputError(f"There is no method {name!r}. Choose from: {', '.join(METHODS)}.")
    return METHODS[name]


def coupling_named(name: str) -> Coupling:
    starts = (start for method in METHODS.values() for start in method.starts)
    every = (INHERITED, COPULA, *TAUGHT.values(), *starts)
    return next(coupling for coupling in every if coupling.name == name)


def first_coupling(recipe: Recipe) -> Coupling:
    return INHERITED if recipe.init.couplings else coupling_named(recipe.coupling.start)
