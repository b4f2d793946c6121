"""Settings chosen from what any data shows: its size, dimension, spread and sigma."""

import math
from collections.abc import Mapping
from typing import Any

from sbridge.core.paths import Interpolant
from sbridge.core.references import Reference, reference
from sbridge.data.selection import Schema
from sbridge.methods.checks import require_sound
from sbridge.methods.networks import Spec, network_named
from sbridge.methods.recipe import Recipe
from sbridge.methods.table import Method, method_named
from sbridge.plan.images import IMAGE_USES, as_images, for_images, require_images, unpaired_sigma
from sbridge.settings import validate
from sbridge.spaces.frame import Frame

Settings = dict[str, Any]

SIGMA = 0.3  # of the data's spread
PASSES = 300  # over the rows, a direction
FEWEST_SAMPLES, MOST_SAMPLES = 200_000, 20_000_000
USES = 4  # of a pair that needs no simulating
SHARD_VALUES = 2**19


def reference_of(recipe: Recipe) -> Reference:
    return reference(recipe.reference.kind, recipe.reference.rate, recipe.reference.schedule)


def interpolant_of(recipe: Recipe, frame: Frame) -> Interpolant:
    eps = (recipe.sigma / frame.unit) ** 2 * reference_of(recipe).eps
    return network_named(recipe.network.kind).path(eps, recipe.reference.power)


def resolve(
    asked: Mapping[str, Any], schema: Schema, rows: list[int], frame: Frame, scale: str
) -> Recipe:
    """The whole recipe. `rows` counts the source's and the target's, or the target's alone."""
    given = validate(Recipe, asked)
    method = method_named(given.method)
    n, images = min(rows), as_images(given, schema)
    held = min(given.held_out or max(2, min(n // 10, 2000)), n // 2)
    chosen = {
        "scale": scale,
        "reference.kind": "brownian",
        "reference.schedule": (1.0,),
        "network.shared": False,
        "network.potential": method.schedule.coupled,
        "train.reverse": len(rows) == 2 or bool(method.schedule.lessons),
        "coupling.start": "paired" if given.paired else method.starts[0].name,
        "coupling.warmup": 0.3 if method.schedule.lessons else 1,
        "coupling.phases": 8,
        "coupling.anchor": 0.5,
        **(for_images(given, method, schema, n) if images else _for_vectors(schema, n)),
        **network_named(given.network.kind or "mlp").settings(method, n),
        **method.settings,
        **({"coupling.warmup": 0} if given.init.weights and method.schedule.lessons else {}),
        **({"coupling.warmup": 1} if given.init.couplings else {}),
        **asked,
        "held_out": held,
    }
    spread = frame.unit / math.sqrt(reference_of(validate(Recipe, chosen)).eps)
    sigma = spread * (unpaired_sigma(schema) if images and not given.paired else SIGMA)
    chosen = {"sigma": 0 if method.noise is False else float(f"{sigma:.6g}"), **chosen}
    recipe = validate(Recipe, chosen)
    recipe = validate(Recipe, _for_couplings(recipe, method, schema, n - held, frame), chosen)
    require_images(recipe, schema)
    require_sound(Spec(recipe, schema, interpolant_of(recipe, frame).eps), len(rows) == 1)
    return recipe


def _for_vectors(schema: Schema, n: int) -> Settings:
    # Wider rows make a sample dearer, so they get fewer, down to a third.
    most = int(MOST_SAMPLES / min(1 + schema.width / 150, 3))
    samples = min(max(PASSES * n, FEWEST_SAMPLES), most)
    rounds, batch = (10, 256) if n < 2000 else (20, 512) if n < 20_000 else (40, 1024)
    # Under four units a feature, a network cannot bend every coordinate; over that, it is slower.
    width = 64 if n < 2000 or schema.width <= 16 else 128
    if n >= 20_000 and schema.width > 128:
        width = 256
    return {
        "rounds": rounds,
        "network.kind": "mlp",
        "network.width": width,
        "network.depth": 2,
        "train.batch": batch,
        "train.steps": samples // (batch * rounds),
        "train.lr": 1e-2,
    }


def _for_couplings(
    recipe: Recipe, method: Method, schema: Schema, n: int, frame: Frame
) -> Settings:
    samples = recipe.train.steps * recipe.train.batch
    steps = interpolant_of(recipe, frame).natural_steps()
    # A pair takes an evaluation a step and a use of it three, so simulating costs under training.
    uses = math.ceil(steps / 2) if method.schedule.lessons else USES
    if as_images(recipe, schema) and method.schedule.lessons:
        uses = IMAGE_USES
    pairs = max(samples * method.schedule.ways // uses, 2)
    shard = recipe.coupling.shard or min(max(SHARD_VALUES // schema.width, 16), 16384)
    shards = recipe.coupling.shards or math.ceil(pairs / shard)
    block = recipe.coupling.block or min(n, 2048 if method.schedule.lessons else 256)
    warm_samples = samples * recipe.rounds * recipe.coupling.warmup
    return {
        "coupling.shard": max(math.ceil(pairs / shards), 2),
        "coupling.shards": shards,
        "coupling.block": block,
        "coupling.pool": min(max(round(warm_samples / 40 / block), 1), 64),
        "sampler.steps": steps * method.sampler.effort,
    }
