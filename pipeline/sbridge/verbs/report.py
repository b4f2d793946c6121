"""One HTML page that shows what a run learned, how well, and at what cost."""

import logging
import os
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

import numpy as np

from sbridge.data.files import publishing, refuse_existing
from sbridge.errors import InputError
from sbridge.evaluation import samples
from sbridge.evaluation.evaluate import evaluate
from sbridge.model.bridge import Bridge
from sbridge.model.leg import Request
from sbridge.model.loading import load
from sbridge.reporting import charts, pictures, tables
from sbridge.reporting.page import Section, render
from sbridge.settings import flatten
from sbridge.storage.run import Location, Run
from sbridge.tracking.mirror import log_file
from sbridge.verbs.status import status

log = logging.getLogger(__name__)
POINTS, PATHS, STOPS = 1500, 40, 33


def report(
    model: Bridge | Location,
    source: Any = None,
    target: Any = None,
    *,
    out: Location | None = None,
    mlflow: str | None = None,
    **options: Any,
) -> str:
    """Write a run's report to `out`, by default NAME-report.html, and return where it is.

    The page is also logged to the run's MLflow run. Other arguments are those of `evaluate`.
    """
    model = model if isinstance(model, Bridge) else load(model)
    if model.run is None:
        raise InputError("A report needs the run's records, which an export lacks. Give the run.")
    name = model.run.location.rstrip("/").rpartition("/")[2]
    out = os.fspath(out or f"{name}-report.html")
    refuse_existing(out)
    page = _page(model, model.run, name, evaluate(model, source, target, **options))
    with publishing(out, folder=False) as path:
        path.write_text(page, "utf-8")
        if log_file(model.legs[0].run or model.run, mlflow, path):
            log.info("The report is also in MLflow.")
    return out


def _page(model: Bridge, run: Run, name: str, evaluation: dict[str, Any]) -> str:
    facts, problem = status(run.location), model.problem
    scores = [tables.score_table(each) for each in evaluation["comparisons"]]
    text = f"On {evaluation['scored']}. {tables.legend(evaluation)}"
    titles = [each and f" ({each})" for each in model.timeline.names()]
    shown: list[Section] = []
    learning: list[Section] = []
    for leg, title in zip(model.legs, titles, strict=True):
        shown += _pictures(leg, title)
        records = (leg.run or run).records()
        learning += [
            Section(
                f"Convergence{title}",
                "Each round is scored on a few held-out rows, and the "
                "last on more, in the data's units.",
                charts.convergence(records),
            ),
            Section(
                f"Where the time went{title}",
                "The trainer's time. It waits when the "
                "simulators have not yet made the pairs it needs.",
                seconds=charts.seconds(records),
            ),
        ]
    sections = [shown[0], Section("Scores", text, tables=scores)]
    if facts["warnings"]:
        sections.insert(0, Section("Warnings", " ".join(facts["warnings"])))
    if found := evaluation["transitions"]:
        text = "Each translated row takes the labels of the real target rows nearest to it."
        sections.append(Section("Transitions", text, tables=[tables.transition_table(found)]))
    ends = [model.legs[0].problem.inputs.get("source"), model.legs[-1].problem.inputs["target"]]
    started = datetime.fromtimestamp(run.header["created"] / 1000, UTC)
    summary = {
        "method": facts["method"],
        "sigma": f"{model.sigma:.3g}",
        "state": facts["state"],
        "rounds": f"{facts['rounds_done']} of {facts['rounds_total']}",
        "rows": " to ".join(f"{end['rows']:,}" for end in ends if end),
        "values a row": " × ".join(map(str, problem.schema.shape)),
        "started": f"{started:%Y-%m-%d %H:%M} UTC",
    }
    subtitle = " → ".join(end["name"] if end else "Gaussian noise" for end in ends)
    settings = {k: v for k, v in flatten(model.header["recipe"]).items() if v is not None}
    return render(name, subtitle, summary, [*sections, *shown[1:], *learning], settings)


def _pictures(bridge: Bridge, title: str) -> Iterator[Section]:
    """Held-out rows come first, and training rows fill the picture out."""
    header, problem, move = bridge.header, bridge.problem, bridge.leg.move
    images = pictures.is_images(header)
    n = samples.most_rows(problem, pictures.MOST_IMAGES if images else POINTS)
    rows = {end: each.filled(n) for end, each in samples.from_run(bridge, n, 0).items()}
    arrays = {end: each.values for end, each in rows.items()}
    arrays["forward"] = move(rows["source"], Request())[0, 0]
    if problem.recipe.train.reverse and "source" in problem.inputs:
        arrays["backward"] = move(rows["target"], Request(reverse=True))[0, 0]
    text = (
        "Each translation lies under its input."
        if images
        else (
            "The middle panel should look like the right one. Held-out and training rows are drawn."
        )
    )
    yield Section(f"Source, translated and target{title}", text, pictures.preview(arrays, header))
    if problem.sampler.has_path:
        request = Request(times=np.linspace(0, 1, STOPS).tolist())
        paths = move(rows["source"][: 5 if images else PATHS], request)[0]
        text = "One draw of the path of each of a few source rows."
        yield Section(f"Trajectories{title}", text, pictures.trajectories(paths, arrays, header))
    if not images:
        text = "The outline should match the target."
        if problem.schema.width > charts.MOST_FEATURES:
            text += f" These are the {charts.MOST_FEATURES} features in which the ends differ most."
        yield Section(f"Features{title}", text, charts.features(arrays, problem.schema.columns))
