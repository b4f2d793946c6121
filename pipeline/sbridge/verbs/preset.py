"""Settings for images that a plan cannot see: the trainers' hardware, and how pairs line up."""

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view

from sbridge.data.selection import Schema
from sbridge.plan.images import as_images
from sbridge.plan.job import Job
from sbridge.spaces.survey import Survey

FILTER, MOST_PLACES = 5, 2**16  # a filter's side, and the pixels that it is fitted to
ALIGNED = 0.25  # the least squared correlation between the pixels of a pair
LOPSIDED = 1.1  # a symmetric filter's squared error over any filter's


def with_preset(job: Job, schema: Schema) -> Job:
    if job.preset or not as_images(job, schema):
        return job
    return job.model_copy(update={"preset": "gpu" if _trains_on_gpus(job) else "cpu"})


def with_sides(job: Job, schema: Schema, surveys: dict[str, Survey]) -> Job:
    """Mirror images teach nothing about pairs that are shifted or smeared along one axis, and
    rolled ones mislead where a pixel's partner lies elsewhere in the picture."""
    if not (job.paired and as_images(job, schema)):
        return job
    x, y = (each.sample.values.mean(1) for each in surveys.values())
    before, after = x - x.mean(0), y - y.mean(0)
    unfit = {
        "mirrors": min(x.shape[1:]) >= FILTER and _lopsided(x, y),
        "shifts": np.mean(before * after) ** 2 < ALIGNED * before.var() * after.var(),
    }
    off = {name: False for name, so in unfit.items() if so and f"network.{name}" not in job.asked()}
    return job.model_copy(update={"network": job.network.model_copy(update=off)}) if off else job


def _lopsided(x: np.ndarray, y: np.ndarray) -> bool:
    """Whether a linear filter from grey pictures x to y gains by telling directions apart."""
    near, goal = (sliding_window_view(z - z.mean(), (FILTER, FILTER), (1, 2)) for z in (x, y))
    count = near[..., 0, 0].size
    places = np.random.default_rng(0).choice(count, min(count, MOST_PLACES), replace=False)
    chosen = np.unravel_index(places, near.shape[:3])
    near, goal = near[chosen].astype(float), goal[chosen][:, FILTER // 2, FILTER // 2]
    even = sum(np.flip(near + near.swapaxes(1, 2), axes) for axes in ((), 1, 2, (1, 2)))
    designs = (np.reshape(each, (len(goal), -1)) for each in (near, even))
    free, symmetric = (np.var(goal - a @ np.linalg.lstsq(a, goal)[0]) for a in designs)
    return bool(symmetric > LOPSIDED * free + 1e-6 * goal.var())


def _trains_on_gpus(job: Job) -> bool:
    if job.device != "auto":
        return job.device == "cuda"
    if job.ray in (None, "local"):
        return torch.cuda.is_available()
    from sbridge.cluster.admission import places_trainers_on_gpus

    return places_trainers_on_gpus(job)
