"""The two directions. Each runs on its own clock from 0 to 1, and only this module mirrors it."""

from enum import StrEnum


class Direction(StrEnum):
    FORWARD = "forward"
    BACKWARD = "backward"

    @property
    def opposite(self) -> Direction:
        return self.order(Direction.BACKWARD, Direction.FORWARD)[0]

    @property
    def ends(self) -> tuple[str, str]:
        """The names of the end that it leaves and the end that it reaches."""
        return self.order("source", "target")

    def order[T](self, at_source: T, at_target: T) -> tuple[T, T]:
        """The two as (start, finish). Applied to (start, finish), it gives them back."""
        return (at_source, at_target) if self is Direction.FORWARD else (at_target, at_source)

    def clock(self, t: float) -> float:
        """Source-to-target time on this direction's clock, or the other way round."""
        return self.order(t, 1 - t)[0]
