"""Arrays as a safetensors file.

The library's own writer holds Python's lock for a second a checkpoint, which would stop training.
"""

import json
from collections.abc import Mapping

import numpy as np


def encode(arrays: Mapping[str, np.ndarray]) -> memoryview:
    """Wider types come first, so that every array is aligned."""
    entries, size = {}, 0
    for name in sorted(arrays, key=lambda name: (-arrays[name].itemsize, name)):
        array = arrays[name]
        kind = "BOOL" if array.dtype == bool else f"{array.dtype.kind.upper()}{8 * array.itemsize}"
        span = [size, size := size + array.nbytes]
        entries[name] = {"dtype": kind, "shape": array.shape, "data_offsets": span}
    header = json.dumps(entries, separators=(",", ":"), ensure_ascii=False).encode()
    header += b" " * (-len(header) % 8)
    header = len(header).to_bytes(8, "little") + header
    content, start = np.empty(len(header) + size, np.uint8), len(header)
    content.data[:start] = header
    for array in map(arrays.__getitem__, entries):
        np.ndarray(array.shape, array.dtype.newbyteorder("<"), content, start)[...] = array
        start += array.nbytes
    return content.data
