"""Real rows above predicted ones at each time, on the user's own layout."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from sbridge.reporting.pictures import FAINT, INK

Dots = tuple[np.ndarray, np.ndarray]  # places (n, 2) and labels
ACROSS = 5
PALETTE = colormaps["tab20"]([*range(0, 14, 2), 16, 18, *range(1, 14, 2), 17, 19])  # but for greys
OTHER = (0.45, 0.45, 0.45, 1.0)


def on_layout(scenes: Sequence[tuple[str, Dots, Dots | None]]) -> Figure:
    """The commonest labels get a colour each."""
    every = np.concatenate([real[0] for _, real, _ in scenes])
    counts = Counter(label for _, real, _ in scenes for label in real[1].tolist())
    common = sorted(label for label, _ in counts.most_common(len(PALETTE)))
    colours = dict(zip(common, PALETTE, strict=False))
    bands = math.ceil(len(scenes) / ACROSS)
    across = math.ceil(len(scenes) / bands)
    figure = Figure(figsize=(10.5, 0.8 + 2 * bands * min(10 / across, 3.4)), layout="constrained")
    panels = figure.subplots(2 * bands, across, sharex=True, sharey=True, squeeze=False)
    for panel in panels.flat:
        panel.set_axis_off()
    for index, (title, *both) in enumerate(scenes):
        band, place = divmod(index, across)
        for line, (kind, dots) in enumerate(zip(("real", "predicted"), both, strict=True)):
            if dots is not None:
                panel, size = panels[2 * band + line, place], np.clip(5000 / len(dots[0]), 3, 18)
                panel.scatter(*every.T, 3, color=FAINT, alpha=0.4, linewidths=0)
                shades = [colours.get(label, OTHER) for label in dots[1].tolist()]
                panel.scatter(*dots[0].T, size, color=shades, alpha=0.8, linewidths=0)
                panel.set_title(f"{title}: {kind}", fontsize=9, color=INK, parse_math=False)
    if common != [""]:
        named = [*colours.items(), *[("others", OTHER)] * (len(counts) > len(colours))]
        marks = [Line2D([], [], color=colour, marker="o", linestyle="") for _, colour in named]
        names = [f" {name[:28]}" for name, _ in named]  # a leading underscore would hide one
        legend = figure.legend(marks, names, loc="outside lower center", ncols=5, frameon=False)
        for text in legend.get_texts():
            text.set(fontsize=8, parse_math=False)
    return figure
