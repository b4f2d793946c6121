"""Settings for fits that are over in a second or two."""

# Enough to exercise every step of a fit, and to learn nothing.
TINY = {
    "train.steps": 2,
    "train.batch": 64,
    "network.width": 8,
    "network.depth": 1,
    "sampler.steps": 3,
}

# Enough to learn a problem of one or two dimensions.
SMALL = {
    "rounds": 4,
    "train.steps": 75,
    "train.batch": 2048,
    "network.width": 16,
    "network.depth": 1,
    "coupling.shard": 32768,
    "coupling.shards": 1,
    "precision": "float32",
}
FORWARD_ONLY = SMALL | {"train.reverse": False}
MIXTURE = FORWARD_ONLY | {"network.kind": "mixture", "network.depth": None}


def with_blocks(method, settings, block=256):
    """With small blocks, if the fit solves optimal transport."""
    transports = method in ("bm2", "imf", "alpha-dsbm", "sf2m", "ot-cfm", "feedback")
    idle = settings.get("coupling.start") == "independent" and settings.get("coupling.anchor") == 0
    return settings | {"coupling.block": block} if transports and not idle else settings
