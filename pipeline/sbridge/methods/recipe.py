"""The recipe: the settings that fix a result. One that is not given is chosen from the data."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from sbridge.core.direction import Direction
from sbridge.settings import flatten, validate

AUTO: Any = None  # stands for a value that `defaults.resolve` always fills in
Count = Annotated[int, Field(ge=1)]
Share = Annotated[float, Field(ge=0, le=1)]


class Settings(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True
    )


class ReferenceSettings(Settings):
    kind: Literal["brownian", "ve", "vp", "ou", "trigonometric"] = AUTO
    """The process that the bridge stays close to."""
    rate: float = Field(2.0, gt=0, le=20)
    """How fast the noise grows (ve), the mean of beta (vp), or the pull to zero (ou)."""
    schedule: Annotated[tuple[Annotated[float, Field(gt=0)], ...], Field(min_length=1)] = AUTO
    """Multiples of sigma at evenly spaced times, joined by straight lines."""
    power: float = Field(0.5, ge=0.5, le=2)
    """The noise between two ends goes as (t (1 - t)) to this power."""


class NetworkSettings(Settings):
    kind: str = AUTO
    """mlp, unet, mixture, or package.module:Class for a network of your own."""
    width: Annotated[int, Field(ge=1, le=16384)] = AUTO
    """Units a layer; channels for unet; components for mixture."""
    depth: Annotated[int, Field(ge=1, le=64)] = AUTO
    """Residual layers; blocks a level for unet."""
    patch: Annotated[int, Field(ge=1, le=64)] = 1
    """The side, in pixels, of the cells that unet works on. Chosen from the size of images."""
    dense: bool = True
    """Give a unet of depth 1 a dense block on its coarsest grid. New spectral fits have none."""
    mirrors: bool = False
    """Also train unet on mirror images, and tell it which. Chosen for few or paired photographs."""
    shifts: bool = False
    """Also train unet on pictures rolled by up to 3 pixels. Chosen where it would memorise them."""
    spectral: bool = False
    """Start images from a Gaussian bridge by frequency. New fits take it for most images."""
    shared: bool = AUTO
    """One network for both directions."""
    potential: bool = AUTO
    """Make mlp's drift mostly the gradient of a scalar, as a Schrödinger bridge's drift is."""


class TrainSettings(Settings):
    steps: Count = AUTO
    """Optimiser steps a round and direction."""
    batch: Count = AUTO
    """Rows a step, over all trainers."""
    accumulate: Count = 1
    """Pieces that a batch is computed in. More pieces need less memory."""
    lr: Annotated[float, Field(gt=0)] = AUTO
    """The peak learning rate. It falls in a straight line to zero."""
    optimiser: Literal["adamw", "muon"] = "adamw"
    """New fits take muon for mlp's matrices."""
    alpha: float = Field(1.0, gt=0, le=1)
    """Multiplies the rate after the warm-up: the step size α of alpha-dsbm."""
    weight_decay: float = Field(0.01, ge=0)
    """AdamW's weight decay."""
    average: float = Field(0.99, ge=0, lt=1)
    """The decay, each step, of the averaged weights that simulate and translate."""
    reverse: bool = AUTO
    """Learn the way back too. Methods that iterate need it."""
    flip: bool = False
    """Mirror images left to right at random."""


class CouplingSettings(Settings):
    start: str = AUTO
    """The first coupling: independent, ot, paired, guided, reference or noise."""
    warmup: Share = AUTO
    """The share of the rounds that train on the first coupling."""
    phases: Count = AUTO
    """How many phases follow the warm-up in imf, ipf and rectified-flow."""
    lag: int = Field(1, ge=0, le=2)
    """How many rounds old bm2's simulating weights are. 0 allows no overlap; 2 hides commits."""
    anchor: Share = AUTO
    """The largest share of a batch given to real OT pairs when a marginal slips."""
    block: Annotated[int, Field(ge=2, le=8192)] = AUTO
    """Rows a side in one optimal transport problem."""
    pool: Count = AUTO
    """Blocks of OT pairs that an iterating method makes for its start and its anchor."""
    shard: Annotated[int, Field(ge=2)] = AUTO
    """Pairs a shard."""
    shards: Count = AUTO
    """Shards a generation."""
    half: bool = False
    """Cache couplings in half precision."""


class SamplerSettings(Settings):
    steps: Count = AUTO
    """Steps when simulating for the cache. Translating takes twice as many."""
    flow: bool = False
    """Translate by the probability flow, unless noise or draws are asked for."""
    keep: float = Field(0.7, gt=0, lt=1)
    """The correlation between a row and its noised copy in sdedit."""


class InitSettings(Settings):
    weights: str | None = None
    """Another run, on the same data, whose last weights to start from. There is no warm-up."""
    couplings: str | None = None
    """Another run, on the same data, whose cached simulations are the first coupling."""


class Recipe(Settings):
    method: str = "bm2"
    """What to fit: see docs/methods.md. With pairs, the default is augmented."""
    sigma: Annotated[float, Field(ge=0)] = AUTO
    """The reference's noise over unit time, in the data's units."""
    seed: int = Field(0, ge=0)
    """Fixes every random draw."""
    rounds: Annotated[int, Field(ge=1, le=100_000)] = AUTO
    """How many rounds to train. A larger number extends a run."""
    paired: bool = False
    """Row i of the source goes with row i of the target; images go by name."""
    unbalanced: float = Field(0.0, ge=0, le=100)
    """How freely mass may grow and die. --unbalanced is 1, and 0 conserves it."""
    scale: Literal["shared", "columns", "robust", "quantiles"] = AUTO
    """One scale for all features, or each column standardised."""
    preset: Literal["cpu", "gpu"] | None = None
    """Sizes the network and the training for images. Chosen by whether this machine has a GPU."""
    latent: str | None = None
    """An autoencoder's name on the Hugging Face Hub, or its folder, to bridge pictures' latents."""
    smoothing: Share = 0.0
    """Multiplies the share of training rows that are drawn from a smoothed law. New fits take 1."""
    held_out: Annotated[int, Field(ge=2)] = AUTO
    """Rows of each end that are kept out of training, for the scores."""
    reference: ReferenceSettings = ReferenceSettings()
    network: NetworkSettings = NetworkSettings()
    train: TrainSettings = TrainSettings()
    coupling: CouplingSettings = CouplingSettings()
    sampler: SamplerSettings = SamplerSettings()
    init: InitSettings = InitSettings()

    @property
    def directions(self) -> tuple[Direction, ...]:
        return tuple(Direction)[: 1 + self.train.reverse]

    def warm_rounds(self, total: int) -> int:
        return max(1, round(self.coupling.warmup * total))

    def but(self, settings: Mapping[str, Any]) -> Recipe:
        """With some dotted settings changed."""
        return validate(Recipe, self.model_dump(mode="json"), settings)

    def asked(self) -> dict[str, Any]:
        """The recipe's settings that were given, under dotted keys."""
        fields = set(Recipe.model_fields)
        return flatten(self.model_dump(mode="json", include=fields, exclude_unset=True))
