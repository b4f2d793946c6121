"""The frame: each end centred on its own mean and scaled to a spread near 1.

Moving one end only adds a constant drift to the bridge, so centring loses nothing, and it keeps
float32 exact for data of any offset. Networks and cached couplings live in the frame.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from sbridge.data.rows import Rows
from sbridge.spaces.space import Affine

Map = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Frame:
    """`unit` is the frame's unit in the units that sigma is given in."""

    source: Affine
    target: Affine
    condition: Affine
    unit: float

    def end(self, name: str) -> Affine:
        return {"source": self.source, "target": self.target}[name]

    def enter(self, end: str, rows: Rows) -> Rows:
        return _mapped(rows, self.end(end).enter, self.condition.enter)

    def leave(self, end: str, rows: Rows) -> Rows:
        return _mapped(rows, self.end(end).leave, self.condition.leave)

    def scored(self, x: np.ndarray) -> np.ndarray:
        """Values of either end in sigma's units, where distances between rows are taken."""
        return x / (self.target.scale / self.unit)

    def between(self, a: float, b: float) -> Affine:
        """The scaling of a path whose mean is a x0 + b x1."""
        source, target = self.source, self.target
        return Affine(a * source.mean + b * target.mean, a * source.scale + b * target.scale)

    def to_json(self) -> dict[str, Any]:
        parts = {name: getattr(self, name) for name in ("source", "target", "condition")}
        listed = {k: {"mean": v.mean.tolist(), "scale": v.scale.tolist()} for k, v in parts.items()}
        return {**listed, "unit": self.unit}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        source, target, condition = (
            Affine(np.array(stored[name]["mean"]), np.array(stored[name]["scale"]))
            for name in ("source", "target", "condition")
        )
        return cls(source, target, condition, stored["unit"])


def _mapped(rows: Rows, values: Map, condition: Map) -> Rows:
    given = None if rows.condition is None else condition(rows.condition)
    return replace(rows, values=values(rows.values), condition=given)
