"""The one record for rows, in the data's units or in the bridged space."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np


@dataclass(frozen=True)
class Rows:
    """Values (n, *shape), with each row's condition (n, k) and weight (n,) if it has them."""

    values: np.ndarray
    condition: np.ndarray | None = None
    weight: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, which: np.ndarray | slice) -> Self:
        return self.from_arrays({name: x[which] for name, x in self.arrays().items()})

    def holding(self, values: np.ndarray) -> Self:
        """The same rows with other values."""
        return replace(self, values=values)

    def resampled(self, rng: np.random.Generator, n: int | None = None) -> Self:
        """Weighted rows as n unweighted ones, each as often as its weight asks to within one."""
        if self.weight is None:
            return self
        n, sums = n or len(self), self.weight.cumsum(dtype=np.float64)
        chosen = np.searchsorted(sums, (np.arange(n) + rng.random()) * (sums[-1] / n), "right")
        return replace(self, weight=None)[rng.permutation(chosen.clip(max=len(self) - 1))]

    def arrays(self) -> dict[str, np.ndarray]:
        """Under the names that a run stores them by."""
        named = {"x": self.values, "condition": self.condition, "weight": self.weight}
        return {name: x for name, x in named.items() if x is not None}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        return cls(arrays["x"], arrays.get("condition"), arrays.get("weight"))

    @classmethod
    def join(cls, parts: Iterable[Rows]) -> Self:
        every = [part.arrays() for part in parts]
        return cls.from_arrays({k: np.concatenate([each[k] for each in every]) for k in every[0]})


def noise_like(rows: Rows, rng: np.random.Generator) -> Rows:
    return rows.holding(rng.standard_normal(rows.values.shape, np.float32))
