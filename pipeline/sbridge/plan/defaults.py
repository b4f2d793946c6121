"""Settings chosen from what any data shows: its size, dimension, spread and sigma."""

import math
from collections.abc import Mapping
from typing import Any

from sbridge.core.paths import Interpolant
from sbridge.core.references import Reference, reference
from sbridge.core.shaped import EarlyInterpolant
from sbridge.data.selection import Schema
from sbridge.laws.choice import WIDEST
from sbridge.methods.checks import require_sound
from sbridge.methods.networks import Spec, network_named
from sbridge.methods.recipe import Recipe
from sbridge.methods.table import Method, method_named
from sbridge.plan.images import IMAGE_USES, as_images, for_images, require_images, unpaired_sigma
from sbridge.plan.noise import least_noise
from sbridge.settings import validate
from sbridge.spaces.frame import Frame

Settings = dict[str, Any]

KEEPS_PAIRS = "augmented"
SIGMA = 0.3  # of the data's spread
PASSES = 160  # over the rows, a direction
FEWEST_SAMPLES, MOST_SAMPLES = 125_000, 11_000_000
USES = 4  # of a pair that needs no simulating
POOL_USES = (14, 40)  # of an OT pair, for vectors and for images
SHARD_VALUES, GENERATION_VALUES = 2**19, 2**26


def reference_of(recipe: Recipe) -> Reference:
    return reference(recipe.reference.kind, recipe.reference.rate, recipe.reference.schedule)


def interpolant_of(recipe: Recipe, frame: Frame) -> Interpolant:
    eps = (recipe.sigma / frame.unit) ** 2 * reference_of(recipe).eps
    early = recipe.paired and recipe.network.spectral and recipe.preset == "cpu"
    return (EarlyInterpolant if early else network_named(recipe.network.kind).path)(
        eps, recipe.reference.power
    )


def resolve(
    asked: Mapping[str, Any], schema: Schema, rows: list[int], frame: Frame, scale: str
) -> Recipe:
    """The whole recipe. `rows` counts the source's and the target's, or the target's alone."""
    given = validate(Recipe, asked)
    if given.paired and "method" not in asked:
        return resolve({**asked, "method": KEEPS_PAIRS}, schema, rows, frame, scale)
    method = method_named(given.method)
    n, images = min(rows), as_images(given, schema)
    held = min(given.held_out or max(2, min(n // 10, 2000)), n // 2)
    chosen = {
        "scale": scale,
        "smoothing": float(not (images or given.paired) and schema.width <= WIDEST),
        "reference.kind": "brownian",
        "reference.schedule": (1.0,),
        "network.shared": False,
        "train.optimiser": "muon" if (given.network.kind or "mlp") == "mlp" else "adamw",
        "network.potential": method.schedule.coupled,
        "train.reverse": len(rows) == 2 or bool(method.schedule.lessons),
        "coupling.start": "paired" if given.paired else method.starts[0].name,
        "coupling.warmup": (0.3 if images else 0.6) if method.schedule.lessons else 1,
        "coupling.phases": 8,
        "coupling.anchor": 0.5,
        **(
            for_images(given, method, schema, n, frame.finest, len(rows))
            if images
            else _for_vectors(schema, n)
        ),
        **network_named(given.network.kind or "mlp").settings(method, n),
        **method.settings,
        **({"coupling.warmup": 0} if given.init.weights and method.schedule.lessons else {}),
        **({"coupling.warmup": 1} if given.init.couplings else {}),
        **asked,
        "held_out": held,
    }
    spread = frame.unit / math.sqrt(reference_of(validate(Recipe, chosen)).eps)
    sigma = spread * SIGMA
    if images and not given.paired:
        sigma = spread * unpaired_sigma(validate(Recipe, chosen), schema, frame.finest, len(rows))
    if not images and len(rows) == 2 and chosen["coupling.start"] == "ot":
        sigma = spread * least_noise(frame, schema.width, n)
    chosen = {"sigma": 0 if method.noise is False else float(f"{sigma:.6g}"), **chosen}
    recipe = validate(Recipe, chosen)
    recipe = validate(Recipe, _for_couplings(recipe, method, schema, n - held, frame), chosen)
    require_images(recipe, schema)
    require_sound(Spec(recipe, schema, interpolant_of(recipe, frame).eps), len(rows) == 1)
    return recipe


def _for_vectors(schema: Schema, n: int) -> Settings:
    """Effort grows with the rows, since their sampling error falls. Smoothing guards the rest."""
    # Wider rows make a sample dearer, so they get fewer, down to a third.
    most = int(MOST_SAMPLES / min(1 + schema.width / 150, 3))
    # Even a few rows show sharp shapes if they have few features.
    samples = min(max(PASSES * n, round(FEWEST_SAMPLES * max(8 / schema.width, 1) ** 0.5)), most)
    rounds, batch = min(round(samples**0.5 / 60), 40), 1024 * (1 + (samples > 2e6))
    # Under four units a feature, a network cannot bend every coordinate; over that, it is slower.
    widest = min(max(2 * schema.width, 128), 256, samples**0.5 / 5)
    return {
        "rounds": rounds,
        "network.kind": "mlp",
        "network.width": 64 * max(round(min(4 * schema.width, widest) / 64), 1),
        "network.depth": 2,
        "train.batch": batch,
        "train.steps": samples // (batch * rounds),
        # Few features have sharp shapes, which need long steps; many have noisy gradients.
        "train.lr": float(
            f"{0.1 * (samples / FEWEST_SAMPLES) ** -0.15 * min(schema.width, 64) ** -0.3:.2g}"
        ),
        "train.average": 0.99 if samples > 2e6 else 0.9,
    }


def _for_couplings(
    recipe: Recipe, method: Method, schema: Schema, n: int, frame: Frame
) -> Settings:
    samples = recipe.train.steps * recipe.train.batch
    steps = interpolant_of(recipe, frame).natural_steps()
    if method.schedule.coupled and samples * recipe.rounds < 2e6:
        steps = math.ceil(0.6 * steps)  # a short fit's own error is far above the sampler's
    # A pair takes an evaluation a step and a use of it three, so simulating costs under training.
    uses = math.ceil(steps / 2) if method.schedule.lessons else USES
    if as_images(recipe, schema) and method.schedule.lessons:
        uses = IMAGE_USES
    pairs = max(samples * method.schedule.ways // uses, 2)
    if not as_images(recipe, schema):
        pairs = min(pairs, max(GENERATION_VALUES // schema.width, 256))
    shard = recipe.coupling.shard or min(max(SHARD_VALUES // schema.width, 16), 16384)
    shards = recipe.coupling.shards or math.ceil(pairs / shard)
    warm_samples = samples * recipe.rounds * recipe.coupling.warmup
    # A pair's cost grows with its block, so short fits take more of smaller ones.
    block = 512 * (1 + (warm_samples > 1e6)) if method.schedule.lessons else 256
    block = recipe.coupling.block or (block if recipe.smoothing else min(n, block))
    return {
        "coupling.shard": max(math.ceil(pairs / shards), 2),
        "coupling.shards": shards,
        "coupling.block": block,
        "coupling.pool": min(
            max(round(warm_samples / POOL_USES[as_images(recipe, schema)] / block), 1), 128
        ),
        "sampler.steps": steps * method.sampler.effort,
    }
