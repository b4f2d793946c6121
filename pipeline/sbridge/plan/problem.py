"""What a run is about, as its header stores it: enough to rebuild any worker or model."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from sbridge.core.paths import Interpolant
from sbridge.core.randomness import numpy_stream
from sbridge.data.selection import Schema
from sbridge.methods.networks import Network, network_named
from sbridge.methods.recipe import Recipe
from sbridge.methods.samplers import Sampler
from sbridge.methods.table import Method, method_named
from sbridge.plan.defaults import interpolant_of
from sbridge.plan.images import as_images
from sbridge.plan.rounds import Round, schedule
from sbridge.spaces.frame import Frame
from sbridge.spaces.growth import Growth
from sbridge.spaces.latent import Autoencoder
from sbridge.spaces.stored import frame_from_json, frame_to_json

MOST_GROUPS = 32
BLACK_AND_WHITE = ((-1, 1), (0, 1), (0, 255))


@dataclass(frozen=True)
class Problem:
    """`inputs` has the name, path, rows, range and fingerprint of each end that is data."""

    recipe: Recipe
    schema: Schema
    frame: Frame
    inputs: Mapping[str, Mapping[str, Any]]
    growth: Growth | None = None
    latent: Autoencoder | None = None

    @classmethod
    def from_header(cls, header: Mapping[str, Any]) -> Self:
        recipe, schema = Recipe(**header["recipe"]), Schema(**header["schema"])
        latent = Autoencoder(**header["autoencoder"]) if "autoencoder" in header else None
        growth = Growth.from_json(header["growth"]) if "growth" in header else None
        return cls(
            recipe, schema, frame_from_json(header["frame"]), header["inputs"], growth, latent
        )

    def to_header(self) -> dict[str, Any]:
        return {
            "recipe": self.recipe.model_dump(mode="json"),
            "schema": self.schema.model_dump(mode="json"),
            "frame": frame_to_json(self.frame),
            "inputs": self.inputs,
            **({"autoencoder": vars(self.latent)} if self.latent else {}),
        } | ({} if self.growth is None else {"growth": self.growth.to_json()})

    @property
    def bridged(self) -> Schema:
        """The form of a row in the frame, which networks and shards have."""
        if self.latent:
            return self.schema.model_copy(update={"shape": self.latent.shape(self.schema.shape)})
        return self.frame.bridged(self.schema)

    @property
    def method(self) -> Method:
        return method_named(self.recipe.method)

    @property
    def network(self) -> Network:
        return network_named(self.recipe.network.kind)

    @property
    def sampler(self) -> Sampler:
        usual = self.method.sampler
        restoring = usual.restoring if self.recipe.paired and self.is_pictures else None
        return replace(usual, own=self.network.walk or restoring or usual.own)

    @property
    def is_images(self) -> bool:
        return self.schema.kind == "image" or as_images(self.recipe, self.schema)

    @property
    def is_pictures(self) -> bool:
        """Whether results are for display, and so get a last step with no noise."""
        span = (np.min(self.inputs["target"]["low"]), np.max(self.inputs["target"]["high"]))
        shown = self.schema.kind == "image" or (self.is_images and span in BLACK_AND_WHITE)
        return shown and not self.latent

    @property
    def predicts_mean(self) -> bool:
        """Whether one step to the predicted end stands in for the mean of many dear draws.

        Without pairs that step would give the mean of chance partners, which is a blur.
        """
        noisy = self.sampler.has_path and self.recipe.sigma > 0
        return self.is_images and noisy and self.recipe.paired and not self.schema.treated

    @property
    def noise(self) -> float:
        """The share of sigma with which one result for each row is made."""
        return float(not self.recipe.sampler.flow)

    def ties(self, *position: int | str) -> np.random.Generator | None:
        """What spreads the rows that share a value. Between pairs, that would only be noise."""
        return None if self.recipe.paired else numpy_stream(*position)

    @cached_property
    def interpolant(self) -> Interpolant:
        return interpolant_of(self.recipe, self.frame)

    @property
    def groups(self) -> int:
        """How many groups of rows with one time there are in a piece of a batch."""
        return math.gcd(self.recipe.train.batch // self.recipe.train.accumulate, MOST_GROUPS)

    def rounds(self, totals: list[int]) -> list[Round]:
        return schedule(self.recipe, totals)
