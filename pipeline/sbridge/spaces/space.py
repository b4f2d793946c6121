"""A space: the map between one end's values and those that are bridged."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np


class Space(ABC):
    """It is fitted once and stored with the model. Nothing outside assumes that it is affine."""

    @abstractmethod
    def enter(self, x: np.ndarray) -> np.ndarray:
        """Rows in the data's units, as float32 with a spread near 1."""

    @abstractmethod
    def leave(self, y: np.ndarray) -> np.ndarray:
        """Bridged rows in the data's units."""


@dataclass(frozen=True)
class Affine(Space):
    """x = mean + scale y. Both broadcast against a row."""

    mean: np.ndarray
    scale: np.ndarray

    def enter(self, x: np.ndarray) -> np.ndarray:
        return ((x - self.mean) / self.scale).astype(np.float32)

    def leave(self, y: np.ndarray) -> np.ndarray:
        return self.mean + self.scale * y
