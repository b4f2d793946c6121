"""The preset for images follows the trainers' hardware, which need not be this machine's."""

import torch

from sbridge.data.selection import Schema
from sbridge.plan.images import as_images
from sbridge.plan.job import Job


def with_preset(job: Job, schema: Schema) -> Job:
    if job.preset or not as_images(job, schema):
        return job
    return job.model_copy(update={"preset": "gpu" if _trains_on_gpus(job) else "cpu"})


def _trains_on_gpus(job: Job) -> bool:
    if job.device != "auto":
        return job.device == "cuda"
    if job.ray in (None, "local"):
        return torch.cuda.is_available()
    from sbridge.cluster.admission import places_trainers_on_gpus

    return places_trainers_on_gpus(job)
