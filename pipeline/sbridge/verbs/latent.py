"""What a fit needs to know of an autoencoder's latents before all are encoded."""

from dataclasses import replace

from sbridge.data.selection import Schema, is_spatial
from sbridge.engine.hardware import Hardware
from sbridge.errors import refuse_first
from sbridge.methods.table import method_named
from sbridge.plan.job import Deployment, Job
from sbridge.spaces.latent import Autoencoder
from sbridge.spaces.survey import Spread, Survey

ENCODED_PIXELS, FEWEST = 2**18, 4  # of each end, for the frame


def in_latents(
    job: Job, schema: Schema, surveys: dict[str, Survey]
) -> tuple[Autoencoder | None, Schema, dict[str, Survey]]:
    """The autoencoder, and the form and the surveys of the rows that are bridged."""
    if job.latent is None:
        return None, schema, surveys
    pictures = is_spatial(schema.shape) and schema.shape[0] in (1, 3)
    extreme = max(max(-each.low.min(), each.high.max()) for each in surveys.values())
    faults = {
        "--latent needs grey or RGB pictures, with values from -1 to 1.": not pictures
        or extreme > 1.5,
        "--latent does not go with feedback, --unbalanced or scale. Leave one out.": job.unbalanced
        or job.scale not in (None, "shared")
        or method_named(job.method).semi_paired,
    }
    refuse_first(faults)
    latent, (_, height, width) = Autoencoder.named(job.latent), schema.shape
    uneven = f"{job.latent} needs sides that {latent.factor} divides, not {width} x {height}."
    refuse_first(
        {f"{uneven} Use --size or --crop.": height % latent.factor or width % latent.factor}
    )
    hardware, found = Hardware.choose(Deployment()), {}
    for end, each in surveys.items():
        few, values = each.sample[: max(ENCODED_PIXELS // (height * width), FEWEST)], Spread()
        values.add(z := latent.encode(few.values, hardware.device, hardware.precision))
        found[end] = replace(each, values=values, sample=few.holding(z))
    return latent, schema.model_copy(update={"kind": "array", "shape": z.shape[1:]}), found
