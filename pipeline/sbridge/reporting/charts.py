"""Charts for the report: distributions by feature, convergence by round, and time."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from sbridge.reporting.pictures import COLOURS, FAINT, INK, Arrays, tidy

MOST_FEATURES = 12
PANELS = {
    "loss": "Loss",
    "distance": "Held-out energy distance",
    "cost": "Transport cost",
    "coupling_change": "Change in the coupling",
}
# A distance to the target judges the forward direction, and takes its colour.
LINES = {"forward": "forward", "target": "forward", "backward": "backward", "source": "backward"}

Records = Sequence[Mapping[str, Any]]


def features(arrays: Arrays, names: Sequence[str] | None) -> Figure:
    """Histograms of the features in which the two ends differ most."""
    moved = "forward" if "forward" in arrays else "backward"
    rows = {
        name: np.asarray(arrays[name], np.float64).reshape(len(arrays[name]), -1)
        for name in ("source", "target", moved)
    }
    levels = np.linspace(0.02, 0.98, 25)
    source, target = (np.quantile(rows[end], levels, axis=0) for end in ("source", "target"))
    spread = np.concatenate([source, target]).std(0)
    gaps = np.abs(source - target).mean(0) / np.where(spread > 0, spread, 1)
    chosen = np.sort(np.argsort(-gaps, kind="stable")[:MOST_FEATURES])
    across = min(4, len(chosen))
    down = math.ceil(len(chosen) / across)
    figure = Figure(figsize=(10.5, 0.6 + 2.0 * down), layout="constrained")
    for position, column in enumerate(chosen):
        panel = figure.add_subplot(down, across, position + 1)
        pooled = np.concatenate([values[:, column] for values in rows.values()])
        low, high = np.quantile(pooled, [0.002, 0.998])
        if not high - low > 1e-12 * max(abs(low), abs(high)):
            low, high = low - max(0.5, abs(low) / 100), high + max(0.5, abs(high) / 100)
        edges = np.linspace(low, high, int(np.clip(math.sqrt(len(pooled) / 2), 8, 40)))
        for name, values in rows.items():
            shares = np.histogram(values[:, column], edges)[0] / len(values)
            if name == moved:
                panel.stairs(shares, edges, color=COLOURS[name], linewidth=1.6, label="translated")
            else:
                panel.stairs(shares, edges, color=COLOURS[name], fill=True, alpha=0.3, label=name)
        title = names[column][:32] if names else f"feature {column}"
        panel.set_title(title, fontsize=9, color=INK, parse_math=False)
        tidy(panel)
        panel.set_yticks([])
        panel.spines["left"].set_visible(False)
        panel.xaxis.set_major_locator(MaxNLocator(4))
    handles, labels = figure.axes[0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside upper center", ncols=3, frameon=False, fontsize=9)
    return figure


def convergence(records: Records) -> Figure:
    """Each family of metrics against the round."""
    series: dict[str, dict[str, list[tuple[int, float]]]] = defaultdict(lambda: defaultdict(list))
    for record in records:
        for name, value in record.get("metrics", {}).items():
            family, _, line = name.partition("/")
            if family in PANELS and value is not None:
                series[family][line].append((record["version"], value))
    shown = [family for family in PANELS if family in series]
    figure = Figure(figsize=(10.5, 2.7), layout="constrained")
    for position, family in enumerate(shown):
        panel = figure.add_subplot(1, len(shown), position + 1)
        for line, points in series[family].items():
            colour = COLOURS.get(LINES.get(line, ""), INK)
            marker = "o" if len(points) <= 20 else None
            panel.plot(*zip(*points, strict=True), color=colour, marker=marker, ms=3, label=line)
        if any(series[family]):
            panel.legend(frameon=False, fontsize=8)
        panel.set_title(PANELS[family], fontsize=9, color=INK)
        panel.set_xlabel("round")
        panel.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
        panel.grid(axis="y", color=FAINT, linewidth=0.5)
        tidy(panel)
    return figure


def seconds(records: Records) -> dict[str, float]:
    """Seconds by activity over all rounds, longest first."""
    totals: dict[str, float] = defaultdict(float)
    for record in records:
        for name, value in record.get("metrics", {}).items():
            if name.startswith("seconds/"):
                totals[name.removeprefix("seconds/")] += value
    return dict(sorted(totals.items(), key=lambda entry: -entry[1]))
