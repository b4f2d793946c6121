"""Real and predicted rows at each time, placed on a layout of the user's, such as a UMAP."""

from typing import NamedTuple

import numpy as np

from sbridge.core.randomness import numpy_stream
from sbridge.data.cells import Cells
from sbridge.data.containers import open_source
from sbridge.data.dataset import Dataset
from sbridge.data.names import locate
from sbridge.data.rows import Rows
from sbridge.errors import InputError
from sbridge.evaluation.fates import labels_of
from sbridge.evaluation.nearest import Nearest, some, weights_of
from sbridge.evaluation.samples import Given
from sbridge.evaluation.ways import end_names
from sbridge.model.bridge import Bridge
from sbridge.model.leg import Request
from sbridge.model.placing import Placed

REAL_ROWS, MOVED_ROWS, MOST_TIMES = 3000, 1500, 10


class Scene(NamedTuple):
    """One time: the places (n, 2) and labels of real rows, and of predicted ones if it has any."""

    title: str
    real: tuple[np.ndarray, np.ndarray]
    predicted: tuple[np.ndarray, np.ndarray] | None


def scenes(model: Bridge, given: Given, basis: str, column: str | None) -> list[Scene]:
    """The first time's rows go on to each later one, as many times as they grow.

    A result keeps the label that it started with, and is put amid the real rows nearest to it.
    """
    rng, found = numpy_stream("layout"), _moments(model, given)
    real = [some(data, np.sort(rng.permutation(data.rows)[:REAL_ROWS])) for *_, data in found]
    drawn = [(_places(data, basis), _labels(data, column)) for data in real]
    places, nearest = (
        np.concatenate([x for x, _ in drawn]),
        Nearest(model.problem.frame, real, "target"),
    )
    chosen = np.sort(rng.permutation(real[0].rows)[:MOVED_ROWS])
    start, shown = some(real[0], chosen), [Scene(found[0][0], drawn[0], None)]
    for (title, time, _), own in zip(found[1:], drawn[1:], strict=True):
        paths = model.journeys(Placed(start, np.zeros(start.rows, int)), Request(times=[time]))
        ends, growth = (np.concatenate(each, 1)[0] for each in zip(*paths, strict=True))
        kept = Rows(np.arange(start.rows), weight=growth * weights_of(start)).resampled(rng).values
        around = places[nearest(Rows(ends[kept]))]
        middle = np.median(around, 1)
        blur = np.median(abs(around - middle[:, None]), 1) * rng.standard_normal(middle.shape)
        shown.append(Scene(title, own, (middle + blur, drawn[0][1][chosen][kept])))
    return shown


def _moments(model: Bridge, given: Given) -> list[tuple[str, float, Dataset]]:
    """The title, time and rows of each time that the data have on the model's way."""
    timeline, inputs = model.timeline, model.problem.inputs
    if "source" not in inputs:
        raise InputError("--basis needs rows at both ends, and this model starts from noise.")
    first, last = (given.input(model, end) for end in ("source", "target"))
    if not timeline.by or not (first is last or (isinstance(first, str) and first == last)):
        ends = zip(end_names(model, given), (0.0, 1.0), ("source", "target"), strict=True)
        return [(name, time, given.open(model, end)) for name, time, end in ends]
    selection = given.selection(model)
    source = open_source(
        first,
        "the source",
        selection.model_copy(update={"rep": selection.rep or model.problem.schema.rep}),
    )
    times = {timeline.find(value): value for value in source.column(timeline.by).present()}
    if timeline.times[0] not in times or not model.problem.sampler.has_path:
        times = dict(zip(timeline.times, timeline.labels, strict=True))
    order = np.sort([time for time in times if time == time])
    order = order[np.unique(np.linspace(0, len(order) - 1, MOST_TIMES).round().astype(int))]
    opened = Given(source, None, given.conditions, given.options)
    return [
        (
            f"{timeline.by} {times[time]}{'' if time in timeline.times else ' (held out)'}",
            time,
            opened.open(model, "source", times[time]),
        )
        for time in order.tolist()
    ]


def _places(data: Dataset, basis: str) -> np.ndarray:
    source = data.source
    if isinstance(source, Cells):
        keys = list(source.cells.obsm)
        name = f"X_{basis}" if f"X_{basis}" in keys and basis not in keys else basis
        key = keys[locate([name], keys, source.name, "embedding")[0]]
        x = np.asarray(source.held.matrix(f"obsm/{key}")[:])
    else:
        x = np.column_stack([source.column(name.strip()).numbers() for name in basis.split(",")])
    if x.ndim != 2 or x.shape[1] < 2 or x.dtype.kind not in "iuf":
        raise InputError(f"--basis {basis} must name an embedding, or two columns as in x,y.")
    return x[data.indices(), :2].astype(float)


def _labels(data: Dataset, column: str | None) -> np.ndarray:
    names, codes = labels_of(data, column) if column else (np.array([""]), np.zeros(data.rows, int))
    return np.asarray(names[codes])
