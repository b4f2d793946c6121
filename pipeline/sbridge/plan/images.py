"""Settings for rows (channels, height, width), sized to the data and to a preset."""

import math
from typing import Any

from sbridge.core.base import LARGEST_ROTATED
from sbridge.data.selection import Schema, is_spatial
from sbridge.errors import InputError
from sbridge.methods.networks import network_named
from sbridge.methods.own import is_own
from sbridge.methods.recipe import Recipe
from sbridge.methods.table import Method, method_named

IMAGE_USES = 4  # of a simulated pair
SMALL_IMAGE = 14 * 14  # values; the size at which sigma is the data's spread
SMALL_NETWORK = 7 * 7 * 32**2  # cells times channels², for an image of that size
ROUND_VALUES = 2**31  # that a round trains on; this bounds a generation, which a trainer holds
# A cell of a network's grid is a row's unit of work for each weight, whatever the width.
ROUND_CELLS = 2**29  # that GPUs train on in about the time that a checkpoint takes to commit
SHARD_CELLS = 3 * 2**17  # that a GPU simulates in more time than a shard's requests take
BLOCK_VALUES = 2**24  # a side in an optimal transport problem
CACHED_BYTES = (2**27, 2**33)  # of the input that a simulator keeps: by default, and for GPUs
LANES = 4
SMOOTH = 0.3  # a typical frequency's share of the spread: 0.2 in photographs, 0.4 up in digits
REDRAWING = 800  # samples a value, with which noise may be as strong as a typical frequency
# Muon's steps never shrink, so without a strong decay a U-Net's weights grow until it diverges.
RATES, DECAYS = {"adamw": 3e-3, "muon": 6e-3}, {"adamw": 0.01, "muon": 0.7}
POOL_VALUES = 2**25  # a side, in a small fit's OT pairs
SHIFTED_PASSES = 35  # over mirrored pairs, past which they begin to be memorised
FEW_PICTURES = 700  # unpaired, under which mirrors and rolls gain more than they cost
LEAST_SIGMA = 0.03


def as_images(given: Recipe, schema: Schema) -> bool:
    return is_spatial(schema.shape) and network_named(given.network.kind or "unet").spatial


def require_images(recipe: Recipe, schema: Schema) -> None:
    """Refuse what only images can take."""
    asked = {
        "network.kind=unet": recipe.network.kind == "unet",
        "train.flip": recipe.train.flip,
        "network.spectral": recipe.network.spectral,
    }
    for name, given in asked.items():
        if given and not is_spatial(schema.shape):
            raise InputError(
                f"{name} needs rows of shape (channels, height, width), not {schema.shape}. "
                "Leave it out, or reshape the array."
            )
    if recipe.sampler.flow and not (
        method_named(recipe.method).sampler.mixes and recipe.train.reverse
    ):
        raise InputError(
            "sampler.flow needs both directions, and a method that takes --noise. Leave it out."
        )
    if schema.cropped and not recipe.network.spectral:
        raise InputError("--crop needs network.spectral and a network for images. Leave one out.")


def lanes(recipe: Recipe) -> int:
    """Shards that a simulator has in hand, so that a GPU computes one while others are moved."""
    return LANES if recipe.preset == "gpu" else 1


def rounds_ahead(recipe: Recipe) -> int:
    """Rounds whose shards are asked for, counting the one that trains."""
    return max(recipe.coupling.lag, 1) + 1


def unpaired_sigma(recipe: Recipe, schema: Schema, detail: float, ends: int) -> float:
    """As a share of the spread, where `detail` is a typical frequency's spread.

    The most is what blurs shapes, since noise averages out over their pixels. But what it drowns
    must be drawn again, and a network learns to draw only with many samples for each value.
    The flow drowns nothing.
    """
    most = (schema.width / SMALL_IMAGE) ** (1 / 8)
    if not recipe.network.spectral or ends == 1 or recipe.sampler.flow:
        return most
    samples = recipe.train.steps * recipe.train.batch * recipe.rounds
    return min(max(detail * math.sqrt(samples / schema.width / REDRAWING), LEAST_SIGMA), most)


def for_images(
    given: Recipe, method: Method, schema: Schema, n: int, detail: float, ends: int
) -> dict[str, Any]:
    preset = given.preset or "cpu"
    spectral = given.asked().get("network.spectral", _suits_spectrum(given, schema, detail))
    if preset == "gpu":
        samples, chosen = _for_gpus(given, schema.shape, n)
    else:
        muon = spectral and not is_own(given.network.kind or "")
        optimiser = given.asked().get("train.optimiser", "muon" if muon else "adamw")
        samples, chosen = _for_cpus(given, schema.shape, n, optimiser)
    batch = given.train.batch or chosen["train.batch"]
    if given.paired:
        samples //= 3  # a pair says far more than two separate images do
    cells = (
        math.prod(schema.shape[1:])
        / given.asked().get("network.patch", chosen["network.patch"]) ** 2
    )
    a_round = ROUND_VALUES / schema.width
    if preset == "gpu":  # a rank holds only its pieces' pairs, so such rounds can be longer
        held = a_round * given.train.accumulate * (2 if given.coupling.half else 1)
        a_round = max(a_round, min(held, ROUND_CELLS / cells))
    rounds = max(10 if given.paired else 20, math.ceil(samples / a_round))
    block = min(n, max(BLOCK_VALUES // schema.width, 32), 1024 if method.schedule.lessons else 256)
    chosen |= {
        "preset": preset,
        "rounds": rounds,
        "network.kind": "unet",
        "network.spectral": spectral,
        "train.steps": max(samples // (batch * rounds), 1),
        "coupling.block": block,
    }
    if preset == "gpu" and given.coupling.shard is None:
        pairs = (given.train.steps or chosen["train.steps"]) * batch / IMAGE_USES
        chosen["coupling.shards"] = math.ceil(pairs * method.schedule.ways * cells / SHARD_CELLS)
    if spectral and method.schedule.lessons and preset == "cpu":
        chosen["coupling.warmup"] = 0.7  # a small network's own pairs pass its flaws on
        chosen["coupling.pool"] = max(min(samples // 16, POOL_VALUES // schema.width) // block, 1)
    if spectral and preset == "cpu" and given.network.kind in (None, "unet"):
        chosen |= _for_photographs(given, method, ends)
    if spectral and (given.paired or n < FEW_PICTURES) and given.network.kind in (None, "unet"):
        mirrors = given.asked().get("network.mirrors", detail < SMOOTH)
        shifts = not mirrors or samples > SHIFTED_PASSES * n  # a roll's seam costs some accuracy
        chosen |= {"network.mirrors": mirrors, "network.shifts": shifts}
    if given.paired and method.schedule.lessons is None:
        chosen["train.reverse"] = False
    if method.noise is not False:
        chosen["sampler.steps"] = 6 if preset == "cpu" else 8 if given.paired else 16
    return chosen


def _for_photographs(given: Recipe, method: Method, ends: int) -> dict[str, Any]:
    """A small network cannot draw a photograph, but it can learn how two kinds of them differ.

    The flow is half the difference between the two drifts, so where one network gives both, the
    errors that they share cancel, and what the ends have in common comes through unchanged.
    """
    together = method.sampler.mixes and method.noise is not False and method.schedule.ways == 1
    flows = together and ends == 2 and not given.paired and given.train.reverse is not False
    return {
        "network.dense": False,  # it learns pictures by heart, and doubles Muon's work
        "network.shared": flows,
        "sampler.flow": flows,
    }


def _suits_spectrum(given: Recipe, schema: Schema, detail: float) -> bool:
    """All but small unpaired images that are no photographs, whose full covariance says more."""
    photographs = (schema.kind == "image" and detail < SMOOTH) or schema.cropped or given.latent
    return bool(given.paired or photographs or schema.width > LARGEST_ROTATED)


def _patch(shape: tuple[int, ...], cells: int, channels: int) -> int:
    """The smallest that leaves `cells` along a side, as long as a cell fits in `channels`."""
    fitting = [1] + [patch for patch in (2, 4) if shape[0] * patch**2 <= channels]
    return next((patch for patch in fitting if max(shape[1:]) <= cells * patch), fitting[-1])


def _for_cpus(
    given: Recipe, shape: tuple[int, ...], n: int, optimiser: str
) -> tuple[int, dict[str, Any]]:
    """Samples a direction, and settings. Time grows as the root of the network's cost."""
    patch = _patch(shape, 8 if max(shape[1:]) <= 16 else 16, 64)
    width = min(32 * math.ceil(shape[0] * patch**2 / 32), 512)
    cost = max(math.prod(shape[1:]) / patch**2 * width**2 / SMALL_NETWORK, 1)
    samples = min(max(200 * n, 60_000), 500_000) / math.sqrt(cost)
    return round(samples), {
        "network.width": width,
        "network.depth": 1,
        "network.patch": patch,
        "train.batch": 64 if cost < (8 if optimiser == "muon" else 2) else 32,
        "train.optimiser": optimiser,
        "train.weight_decay": DECAYS[optimiser],
        "train.lr": RATES[optimiser] * min(32 / (given.network.width or width), 1),
    }


def _for_gpus(given: Recipe, shape: tuple[int, ...], n: int) -> tuple[int, dict[str, Any]]:
    small, batch = max(shape[1:]) <= 32 and shape[0] <= 32, 128
    return min(max(1000 * n, 500_000), 25_000_000), {
        "network.width": 64 if small else 128,
        "network.depth": 2,
        "network.patch": _patch(shape, 64, 64),
        "train.batch": batch,
        "train.accumulate": math.gcd(given.train.batch or batch, 1 if small else 2),
        "train.lr": 4e-4 if small else 2e-4,
        "train.average": 0.999,
        "train.optimiser": "adamw",
    }
