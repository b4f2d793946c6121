"""Pictures of a bridge: a projection for vectors, a grid for images.

Figures are built without pyplot, so they need no display and leave no global state behind.
"""

import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure

from sbridge.data.selection import is_spatial
from sbridge.spaces.stored import frame_from_json

COLOURS = {"source": "#2a6fb0", "target": "#d9731a", "forward": "#1c8f6e", "backward": "#8e5bb5"}
FAINT, INK = "#d3d7dd", "#454b54"
CLOCK = LinearSegmentedColormap.from_list(
    "clock", [COLOURS["source"], "#9a9a9a", COLOURS["target"]]
)
ENDS = {"forward": ("source", "target"), "backward": ("target", "source")}
MOST_POINTS, MOST_IMAGES = 2000, 10

Arrays = Mapping[str, np.ndarray]


@dataclass(frozen=True)
class Plane:
    """The plane in which vectors are drawn: their first two principal components.

    Rows of two values are drawn as they are, and rows of one against a little jitter.
    """

    centre: np.ndarray
    axes: np.ndarray  # (d, 2)
    names: tuple[str, str]

    @classmethod
    def through(cls, source: np.ndarray, target: np.ndarray, scale: Any = 1.0) -> Plane:
        """`scale`, a number or one a column, makes columns in unlike units comparable."""
        rows = np.concatenate([_flat(source[:MOST_POINTS]), _flat(target[:MOST_POINTS])])
        d = rows.shape[1]
        if d <= 2:
            return cls(np.zeros(d), np.eye(d, 2), ("", ""))
        centre, scale = rows.mean(0), np.broadcast_to(scale, source.shape[1:]).ravel()
        _, spreads, axes = np.linalg.svd((rows - centre) / scale, full_matrices=False)
        axes = axes[:2] * np.sign(axes[:2].sum(1, keepdims=True) + 1e-12)
        shares = (spreads / (spreads[0] or 1)) ** 2
        shares /= shares.sum() or 1
        names = f"component 1 ({shares[0]:.0%})", f"component 2 ({shares[1]:.0%})"
        return cls(centre, (axes / scale).T, names)

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        points = (_flat(rows[:MOST_POINTS]) - self.centre) @ self.axes
        if len(self.centre) == 1:
            points[:, 1] = np.random.default_rng(0).uniform(size=len(points))
        return points


def png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=130, facecolor="white")
    return buffer.getvalue()


def preview(arrays: Arrays, header: Mapping[str, Any], title: str | None = None) -> Figure:
    """Start, translation and goal side by side, for each direction that `arrays` holds.

    `arrays` has source, target, and forward or backward; `header` is the run's.
    """
    directions = [name for name in ENDS if name in arrays]
    if is_images(header):
        rows = {}
        for name in directions:
            rows[ENDS[name][0]], rows[name] = arrays[ENDS[name][0]], arrays[name]
        for end in ("source", "target"):
            rows.setdefault(end, arrays[end])
        figure = image_grid(rows, _brightness(arrays))
    else:
        figure = _scatters(arrays, directions, plane_of(arrays, header))
    if title:
        figure.suptitle(title, color=INK, parse_math=False)
    return figure


def trajectories(
    paths: np.ndarray,
    arrays: Arrays,
    header: Mapping[str, Any],
    clock: tuple[str, float, float] = ("time", 0.0, 1.0),
) -> Figure:
    """Paths (times, n, ...), equally spaced on a named clock: lines, or a strip for images."""
    times = np.linspace(*clock[1:], len(paths))
    if is_images(header):
        picked = np.unique(np.linspace(0, len(paths) - 1, 9).round().astype(int))
        strips = {" " * row: paths[picked, row] for row in range(min(paths.shape[1], 5))}
        return image_grid(strips, _brightness(arrays), [f"t = {times[i]:.2g}" for i in picked])
    plane = plane_of(arrays, header)
    figure = Figure(figsize=(10.5, 5.2), layout="constrained")
    panel = figure.subplots()
    points = np.stack([plane(rows) for rows in paths])
    if len(plane.centre) == 1:
        points[..., 1] = times[:, None]
    else:
        for end in ("source", "target"):
            _dots(panel, plane(arrays[end]), COLOURS[end], alpha=0.18)
    steps = np.stack([points[:-1], points[1:]], axis=2).reshape(-1, 2, 2)
    lines = LineCollection(list(steps), cmap=CLOCK, linewidths=0.9, alpha=0.8, clim=clock[1:])
    lines.set_array(np.repeat((times[:-1] + times[1:]) / 2, points.shape[1]))
    panel.add_collection(lines)
    for end, at in (("source", points[0]), ("target", points[-1])):
        panel.scatter(
            at[:, 0], at[:, 1], 16, color=COLOURS[end], edgecolors="white", linewidths=0.5, zorder=3
        )
    tidy(panel)
    panel.set(xlabel=plane.names[0], ylabel=plane.names[1])
    bar = figure.colorbar(lines, shrink=0.6, pad=0.01).ax
    bar.set_ylabel(clock[0], parse_math=False)
    bar.tick_params(labelsize=8)
    return figure


def image_grid(rows: Arrays, span: tuple[float, float], titles: Sequence[str] = ()) -> Figure:
    """One labelled row of images for each entry of `rows`, black to white over `span`."""
    across = min(MOST_IMAGES, *(len(images) for images in rows.values()))
    figure = Figure(figsize=(10.5, 0.6 + 10 / max(across, 6) * len(rows)), layout="constrained")
    panels = figure.subplots(len(rows), across, squeeze=False)
    for line, (name, images) in zip(panels, rows.items(), strict=True):
        for panel, image in zip(line, images, strict=False):
            shade = np.clip((image - span[0]) / ((span[1] - span[0]) or 1), 0, 1)
            shade = shade.reshape(-1, *shade.shape[-2:])
            shade = np.moveaxis(shade[:3], 0, -1) if len(shade) in (3, 4) else shade[0]
            panel.imshow(shade, cmap="gray", vmin=0, vmax=1, interpolation="nearest")
            panel.set(xticks=[], yticks=[], frame_on=False)
        line[0].set_ylabel(name, color=COLOURS.get(name, INK))
    for panel, title in zip(panels[0], titles, strict=False):
        panel.set_title(title, fontsize=9, color=INK)
    return figure


def is_images(header: Mapping[str, Any]) -> bool:
    """Whether rows are (channels, height, width), with few enough channels to draw."""
    shape = header.get("schema", {}).get("shape", ())
    return is_spatial(shape) and shape[0] <= 4


def plane_of(arrays: Arrays, header: Mapping[str, Any]) -> Plane:
    scale = frame_from_json(header["frame"]).spreads() if "frame" in header else 1.0
    return Plane.through(arrays["source"], arrays["target"], scale)


def tidy(panel: Axes) -> None:
    panel.spines[["top", "right"]].set_visible(False)
    panel.spines[["left", "bottom"]].set_color(FAINT)
    panel.tick_params(colors=INK, color=FAINT, labelsize=8)
    for label in (panel.xaxis.label, panel.yaxis.label):
        label.set(color=INK, fontsize=9)


def _scatters(arrays: Arrays, directions: Sequence[str], plane: Plane) -> Figure:
    points = {name: plane(arrays[name]) for name in ("source", "target", *directions)}
    figure = Figure(figsize=(10.5, 0.3 + 3.3 * len(directions)), layout="constrained")
    panels = figure.subplots(len(directions), 3, sharex=True, sharey=True, squeeze=False)
    for line, direction in zip(panels, directions, strict=True):
        start, goal = ENDS[direction]
        titles = start, f"{start} translated to {goal}", goal
        for panel, name, title in zip(line, (start, direction, goal), titles, strict=True):
            for end in ("source", "target"):
                if end != name:
                    _dots(panel, points[end], FAINT, alpha=0.5)
            _dots(panel, points[name], COLOURS[name], alpha=0.6)
            panel.set_title(title, fontsize=10, color=COLOURS[name], fontweight="bold")
            tidy(panel)
        line[0].set_ylabel(plane.names[1])
    for panel in panels[-1]:
        panel.set_xlabel(plane.names[0])
    return figure


def _dots(panel: Axes, points: np.ndarray, colour: str, alpha: float) -> None:
    size = np.clip(6000 / len(points), 5, 22)
    panel.scatter(points[:, 0], points[:, 1], size, color=colour, alpha=alpha, linewidths=0)


def _brightness(arrays: Arrays) -> tuple[float, float]:
    real = arrays["source"], arrays["target"]
    return float(min(a.min() for a in real)), float(max(a.max() for a in real))


def _flat(rows: np.ndarray) -> np.ndarray:
    return np.asarray(rows, dtype=np.float64).reshape(len(rows), -1)
