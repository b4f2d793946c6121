"""A model outside its run: a folder with model.json and model.safetensors."""

import json
import os
import zlib
from pathlib import Path
from typing import Any

from safetensors.numpy import load, save

from sbridge.engine.hardware import Hardware
from sbridge.errors import InputError, SbridgeError
from sbridge.model.bridge import Bridge
from sbridge.model.leg import Leg
from sbridge.model.timeline import timeline_in
from sbridge.storage.records import digest
from sbridge.storage.run import Location

FORMAT = 3
DESCRIPTION, WEIGHTS = "model.json", "model.safetensors"
INSIDE_MLFLOW = "data/model"


def write(model: Bridge, folder: Path) -> None:
    """Of the training data only the frame and each column's range are kept, and no path."""
    weights = save(
        {f"{i}/{name}": x for i, leg in enumerate(model.legs) for name, x in leg.tensors.items()}
    )
    description = {
        "sbridge_model": FORMAT,
        "digest": digest(weights),
        "chain": model.timeline._asdict(),
        "legs": [_header(leg) for leg in model.legs],
    }
    folder.mkdir()
    (folder / WEIGHTS).write_bytes(weights)
    (folder / DESCRIPTION).write_text(json.dumps(description, indent=1), "utf-8")


def find(location: Location) -> Path | None:
    """The folder of the exported model at `location`, plain or packed for MLflow."""
    folder = Path(os.fspath(location)).expanduser()
    places = (folder, folder / INSIDE_MLFLOW)
    return next((place for place in places if (place / DESCRIPTION).is_file()), None)


def read(folder: Path, hardware: Hardware) -> Bridge:
    try:
        description = json.loads((folder / DESCRIPTION).read_bytes())
        if description["sbridge_model"] > FORMAT:
            raise InputError(f"{folder} was exported by a newer sbridge. Upgrade this one.")
        weights = (folder / WEIGHTS).read_bytes()
        if digest(weights) != description["digest"]:
            raise ValueError(f"{WEIGHTS} does not match its digest")
        tensors, legs = load(weights), []
        for index, header in enumerate(description["legs"]):
            prefix = f"{index}/"
            own = {k.removeprefix(prefix): x for k, x in tensors.items() if k.startswith(prefix)}
            legs.append(Leg(header, own, hardware))
        return Bridge(legs, timeline_in(description))
    except SbridgeError:
        raise
    except (OSError, ValueError, LookupError, TypeError, RuntimeError, zlib.error) as error:
        cause = " ".join(f"{type(error).__name__}: {error}".split())[:200]
        raise InputError(
            f"{folder} is not a whole exported model ({cause}). Copy or export it again."
        ) from None


def _header(bridge: Bridge) -> dict[str, Any]:
    inputs = {
        end: {**facts, "name": f"the {end}", "path": None}
        for end, facts in bridge.problem.inputs.items()
    }
    return bridge.problem.to_header() | {"inputs": inputs, "selection": bridge.header["selection"]}
