"""The default sigma for vectors, in the frame's unit."""

from sbridge.spaces.frame import Frame

MOST, LEAST = 0.3, 0.05
SPACINGS = 0.35  # of the distance from a row to its neighbour, a coordinate
OF_FINEST = 0.4  # of the narrowest column's spread, which so keeps a correlation over 0.9


def least_noise(frame: Frame, width: int, rows: int) -> float:
    """As little as the rows can support: they cannot show a finer map than their spacing."""
    spacing = rows ** (-1 / width)
    return min(max(SPACINGS * spacing, LEAST), MOST, max(OF_FINEST * frame.finest, LEAST / 2))
