"""The default sigma for vectors, in the frame's unit."""

from sbridge.spaces.frame import Frame

MOST, LEAST = 0.3, 0.05
SPACINGS = 0.35  # of the distance from a row to its neighbour, a coordinate
SMOOTH, MISMATCHES = 0.03, 5.0  # the mismatch that a smooth map removes; noise for each more
OF_FINEST = 0.4  # of the narrowest column's spread, which so keeps a correlation over 0.9


def least_noise(frame: Frame, width: int, rows: int) -> float:
    """As little as the rows can support.

    They cannot show a finer map than their spacing. And where clusters must split or merge, the
    map has edges, which a drift can follow only as sharply as the noise draws them.
    """
    wanted = max(SPACINGS * rows ** (-1 / width), MISMATCHES * (frame.mismatch - SMOOTH), LEAST)
    return min(wanted, MOST, max(OF_FINEST * frame.finest, LEAST / 2))
