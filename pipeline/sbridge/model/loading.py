"""A model from a run, or from an export."""

import logging

from sbridge.engine.hardware import Hardware
from sbridge.engine.model import AVERAGE
from sbridge.errors import InputError
from sbridge.model import portable
from sbridge.model.bridge import Bridge
from sbridge.model.leg import Leg
from sbridge.model.timeline import legs_of, timeline_in
from sbridge.plan.job import Deployment
from sbridge.settings import validate
from sbridge.storage.run import Location, Run

log = logging.getLogger(__name__)


def load(run: Location, *, device: str = "auto", precision: str = "auto") -> Bridge:
    """The model of a run's last committed round, or one that `export` wrote."""
    deployment = validate(Deployment, {"device": device, "precision": precision})
    if folder := portable.find(run):
        return portable.read(folder, Hardware.choose(deployment))
    return model_of(Run.open(run), deployment)


def model_of(run: Run, deployment: Deployment) -> Bridge:
    hardware = Hardware.choose(deployment if deployment.ray is None else Deployment())
    return Bridge([_leg(each, hardware) for each in legs_of(run)], timeline_in(run.header), run)


def _leg(run: Run, hardware: Hardware) -> Leg:
    version, total = run.version(), run.totals()[-1]
    if not version:
        raise InputError(
            f"{run.location} has not finished a round. Continue with `sbridge resume`."
        )
    if version < total:
        log.warning("%s has done only %d of its %d rounds.", run.location, version, total)
    return Leg(run.header, run.tensors(version, AVERAGE), hardware, run)
