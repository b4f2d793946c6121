"""A frame as JSON. Format 1 has only means, scales and the unit, and reads as any other."""

import base64
import zlib
from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any

import numpy as np

from sbridge.spaces.curve import Curve
from sbridge.spaces.frame import Frame
from sbridge.spaces.implications import Implications
from sbridge.spaces.rules import Rules
from sbridge.spaces.space import Space
from sbridge.spaces.support import Support

SPACES, BOUNDS = ("source", "target", "condition"), ("low", "high")
CURVE = [each.name for each in fields(Curve)]
LONGEST_LISTED = 64


def frame_to_json(frame: Frame) -> dict[str, Any]:
    stored: dict[str, Any] = {"unit": frame.unit}
    for name in SPACES:
        space = getattr(frame, name)
        stored[name] = {"mean": packed(space.mean), "scale": packed(space.scale)}
        stored[name] |= {"curves": _joined(space.curves), "knee": space.knee}
        if space.links is not None:
            stored[name]["links"] = packed(space.links)
    for end, support in frame.supports.items():
        bounds = {name: packed(getattr(support, name)) for name in BOUNDS}
        stored[end]["support"] = bounds | {
            "grid": packed(support.grid),
            "piled": _joined(support.piled),
        }
        if support.rules is not None:
            *plain, implications = support.rules
            stored[end]["support"]["rules"] = list(map(packed, (*plain, *(implications or ()))))
    if frame.basis is not None:
        stored |= {"basis": packed(frame.basis), "remainders": list(frame.remainders)}
        stored["shallow"] = frame.shallow
    return stored


def frame_from_json(stored: Mapping[str, Any]) -> Frame:
    source, target, condition = (
        Space(
            unpacked(each["mean"]),
            unpacked(each["scale"]),
            _curves(each.get("curves")),
            each.get("knee", 0.0),
            unpacked(each["links"]) if "links" in each else None,
        )
        for each in map(stored.__getitem__, SPACES)
    )
    supports = {end: _support(each) for end in SPACES if (each := stored[end].get("support"))}
    frame = Frame(source, target, condition, stored["unit"], supports)
    if "basis" not in stored:
        return frame
    basis, remainders = unpacked(stored["basis"]), tuple(stored["remainders"])
    return replace(frame, basis=basis, remainders=remainders, shallow=stored.get("shallow", False))


def _support(stored: Mapping[str, Any]) -> Support:
    low, high = (unpacked(stored[name]) for name in BOUNDS)
    grid = unpacked(stored["grid" if "grid" in stored else "whole"]).astype(float)
    rules = _rules(*map(unpacked, stored["rules"])) if "rules" in stored else None
    return Support(low, high, grid, _curves(stored["piled"]), rules)


def _rules(
    weights: np.ndarray,
    totals: np.ndarray,
    spreads: np.ndarray,
    orders: np.ndarray,
    *implied: np.ndarray,
) -> Rules:
    pairs = orders.reshape(-1, 2).astype(int)  # an empty list has neither shape nor type
    return Rules(weights, totals, spreads, pairs, Implications(*implied) if implied else None)


def packed(x: np.ndarray) -> Any:
    """A list if it is short and finite, and else its little-endian bytes, deflated, in base64."""
    if x.size <= LONGEST_LISTED and np.isfinite(x).all():
        return x.tolist()
    x = x.astype(x.dtype.newbyteorder("<"))
    text = base64.b64encode(zlib.compress(x.tobytes(), 1)).decode()
    return {"dtype": x.dtype.str, "shape": list(x.shape), "zlib": text}


def unpacked(stored: Any) -> np.ndarray:
    if not isinstance(stored, Mapping):
        return np.array(stored)
    content = zlib.decompress(base64.b64decode(stored["zlib"]))
    return np.frombuffer(content, stored["dtype"]).reshape(stored["shape"])


def _joined(curves: Mapping[int, Curve]) -> dict[str, Any] | None:
    """Each of the curves' arrays end to end, with the lengths that part them again."""
    if not curves:
        return None
    parts = {name: [getattr(curve, name) for curve in curves.values()] for name in CURVE}
    return {"columns": packed(np.array(list(curves)))} | {
        name: [packed(np.concatenate(each)), packed(np.array([len(x) for x in each]))]
        for name, each in parts.items()
    }


def _curves(stored: Mapping[str, Any] | None) -> dict[int, Curve]:
    if stored is None:
        return {}
    parts = (
        np.split(unpacked(joined), unpacked(lengths).cumsum()[:-1])
        for joined, lengths in map(stored.__getitem__, CURVE)
    )
    return dict(
        zip(unpacked(stored["columns"]).tolist(), map(Curve, *parts, strict=True), strict=True)
    )
